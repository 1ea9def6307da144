"""Two ways to hold a batch's tokens. The blocks see `[tokens, width]` in both: only attention needs rows."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from keras import ops

# Rows are sorted by length and dealt into this many groups, each as wide as its longest row.
GROUPS = 4


class Padded:
    """Every position of the batch, in shapes that don't depend on its values, as XLA and JAX need."""

    def __init__(self, is_real: Any, heads: int) -> None:
        self._is_real, self._heads = is_real, heads
        self._rows, self._length = ops.shape(is_real)
        self.masks = [is_real]

    def flatten(self, values: Any) -> Any:
        return ops.reshape(values, (-1,))

    def unflatten(self, states: Any) -> Any:
        states = ops.reshape(states, (self._rows, self._length, states.shape[-1]))
        return ops.where(ops.expand_dims(self._is_real, -1), states, ops.zeros((), states.dtype))

    def to_heads(self, projected: Any) -> list[Sequence[Any]]:
        """`[tokens, 3, heads, size]` -> each group's queries, keys and values as `[rows, heads, length, size]`."""
        by_row = ops.reshape(projected, (self._rows, self._length, *projected.shape[1:]))
        return [[ops.transpose(by_row[:, :, part], (0, 2, 1, 3)) for part in range(3)]]

    def from_heads(self, attended: list[Any]) -> Any:
        return ops.reshape(ops.transpose(attended[0], (0, 2, 1, 3)), (-1, self._heads * attended[0].shape[-1]))


class Packed:
    """Only the tokens from each row's first real one to its last, with the longest rows first.

    With two groups, rows of `1 5 2 4` tokens are held as `5 4 2 1`, in 12 places. Attention sees them as `[2, 5]` and
    `[2, 2]`. It uses only ops that TFLite has too.
    """

    def __init__(self, is_real: tf.Tensor, heads: int) -> None:
        self._is_real, self._heads = is_real, heads
        rows, length = tf.shape(is_real)[0], tf.shape(is_real)[1]
        # Empty rows fill the last group, so that no tensor is empty.
        size = tf.maximum(rows + GROUPS - 1, GROUPS) // GROUPS
        real = tf.pad(tf.cast(is_real, tf.int32), [[0, size * GROUPS - rows], [0, 1]])
        starts = tf.argmax(real, 1, tf.int32)
        lengths, order = tf.math.top_k(tf.reduce_max(real * tf.range(1, length + 2), 1) - starts, size * GROUPS)
        origins, firsts = order * (length + 1) + tf.gather(starts, order), tf.cumsum(lengths, exclusive=True)

        self.masks, self._into_heads, sources, out_of_heads, slots_before = [], [], [], [], tf.constant(0)
        for group in range(GROUPS):
            own = slice(group * size, (group + 1) * size)
            width = tf.maximum(lengths[group * size], 2)  # Keras warns of a softmax over one score.
            columns = tf.range(width)
            is_held = columns < _column(lengths[own])
            held = tf.cast(tf.where(tf.reshape(is_held, [-1]))[:, 0], tf.int32)
            places = tf.where(is_held, _column(origins[own]) + columns, length)  # That last column is never real.
            self.masks.append(tf.gather(tf.reshape(real, [-1]), places) > 0)
            sources.append(tf.gather(tf.reshape(places, [-1]), held))
            # Each index picks one head of one token, which does the work of a transpose too.
            tokens = tf.where(is_held, _column(firsts[own]) + columns, 0)
            self._into_heads.append(tf.expand_dims(tokens, 1) * (3 * heads) + _column(tf.range(heads)))
            first_heads = held // width * (heads * width) + held % width + slots_before
            out_of_heads.append(_column(first_heads) + tf.range(heads) * width)
            slots_before += size * heads * width
        # One more token, which nothing reads, keeps a batch of empty rows from being empty.
        self._sources = tf.concat([*sources, [length]], 0)
        self._out_of_heads = tf.concat([*out_of_heads, tf.zeros([1, heads], tf.int32)], 0)
        ranks = tf.math.top_k(-order, size * GROUPS).indices[:rows]
        self._places = _column(tf.gather(firsts, ranks) - starts[:rows]) + tf.range(length)

    def flatten(self, values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(tf.pad(values, [[0, 1], [0, 1]]), [-1]), self._sources)

    def unflatten(self, states: tf.Tensor) -> tf.Tensor:
        with_zeros = tf.pad(states, [[1, 0], [0, 0]])
        return tf.gather(with_zeros, tf.where(self._is_real, self._places + 1, 0))

    def to_heads(self, projected: tf.Tensor) -> list[Sequence[tf.Tensor]]:
        vectors = tf.reshape(projected, [-1, projected.shape[-1]])
        parts = tf.reshape(tf.range(3), [3, 1, 1, 1]) * self._heads
        return [tf.unstack(tf.gather(vectors, parts + indices), 3) for indices in self._into_heads]

    def from_heads(self, attended: list[tf.Tensor]) -> tf.Tensor:
        size = attended[0].shape[-1]
        vectors = tf.concat([tf.reshape(group, [-1, size]) for group in attended], 0)
        return tf.reshape(tf.gather(vectors, self._out_of_heads), [-1, self._heads * size])


def _column(values: tf.Tensor) -> tf.Tensor:
    return tf.expand_dims(values, 1)  # TFLite lacks `values[:, None]`.


Layout = Padded | Packed
