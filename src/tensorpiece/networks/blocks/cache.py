"""The keys and values that a decoder keeps between steps. They are plain tensors, so calls on threads never meet."""

from typing import NamedTuple

import tensorflow as tf
from keras import ops

from tensorpiece.common.internals import is_compiling


class KeyValues(NamedTuple):
    keys: tf.Tensor  # `[rows, key heads, length, head size]`
    values: tf.Tensor

    def update(self, new: "KeyValues", index: tf.Tensor) -> "KeyValues":
        """With `new` from the column `index` on. Under XLA the cache has room for them already. Otherwise it grows."""
        if is_compiling():
            return KeyValues(
                *(ops.slice_update(old, [0, 0, index, 0], part) for old, part in zip(self, new, strict=True))
            )
        return KeyValues(*(tf.concat([old, part], 2) for old, part in zip(self, new, strict=True)))

    def with_width(self, width: tf.Tensor) -> "KeyValues":
        return KeyValues(*(tf.pad(old, [[0, 0], [0, 0], [0, width - tf.shape(old)[2]], [0, 0]]) for old in self))


class Cache(NamedTuple):
    layers: tuple[KeyValues, ...]  # Self-attention's, for each layer.
    starts: tf.Tensor  # `[rows]`: the column of each row's first token. Prompts are padded on the left.
    memory: tuple[KeyValues, ...] = ()  # Cross-attention's, for each layer. They are made once.
    memory_mask: tuple[tf.Tensor, ...] = ()  # One `[rows, 1, 1, source length]` mask, if there is a memory.

    def reorder(self, rows: tf.Tensor) -> "Cache":
        """Makes each beam continue the one in `rows`. Beams of one text have the same start and memory."""
        return self._replace(layers=tf.nest.map_structure(lambda values: tf.gather(values, rows), self.layers))

    def select(self, rows: tf.Tensor) -> "Cache":
        """The cache of these rows, which may repeat."""
        return tf.nest.map_structure(lambda values: tf.gather(values, rows), self)
