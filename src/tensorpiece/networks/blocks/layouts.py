"""Ways to hold a batch's tokens. Blocks see flat `[tokens, width]` states in all of them: only attention needs rows."""

import functools
import itertools
from typing import NamedTuple

import tensorflow as tf
from keras import ops

from tensorpiece.common.converting import is_converting
from tensorpiece.networks.tensors import Tensor, split

# `Packed` sorts rows by length and deals them into this many groups, each as wide as its longest row.
GROUPS = 4


def _sizes(in_an_octave: int, start: int, stop: int) -> list[int]:
    """With 2 in an octave, from `2**3` to `2**5`, they are `8 12 16 24`."""
    return [2**power + 2**power * step // in_an_octave for power in range(start, stop) for step in range(in_an_octave)]


# oneDNN keeps about 0.65 MB for each shape of a product, in each thread. So `Packed` rounds its shapes up to these.
# What is added to many tokens or to a wide group costs more, so those get finer steps.
_TOKEN_COUNTS = _sizes(8, 0, 10) + _sizes(16, 10, 31)
_GROUP_ROWS = _sizes(2, 0, 31)
_GROUP_WIDTHS = _sizes(2, 1, 6) + _sizes(8, 6, 31)


class Group(NamedTuple):
    """Rows that attention computes together."""

    is_seen: Tensor  # `[rows, 1, queries or 1, keys]`: False for padding, and for the keys of another text.
    distances: Tensor  # `[queries, keys]`: each key's column less each query's.


def _distances(query_columns: Tensor, key_count: Tensor) -> Tensor:
    return ops.arange(key_count, dtype="int32") - ops.expand_dims(query_columns, 1)


def key_mask(is_real: Tensor) -> Tensor:
    """`[rows, keys]` -> `[rows, 1, 1, keys]`."""
    return ops.expand_dims(ops.expand_dims(is_real, 1), 1)


class Padded:
    """Every position of a `[rows, length]` batch. No shape depends on a value, as XLA and JAX need.

    With `text_ids`, a row holds several texts end to end, and each token sees only those with its own text's id.
    """

    def __init__(self, is_real: Tensor, text_ids: Tensor | None = None) -> None:
        self.is_real = is_real
        self._rows, self._length = ops.shape(is_real)
        is_seen = key_mask(is_real)
        if text_ids is not None:
            is_seen = ops.logical_and(is_seen, ops.equal(key_mask(text_ids), text_ids[:, None, :, None]))
        self.groups = [Group(is_seen, _distances(ops.arange(self._length, dtype="int32"), self._length))]

    def flatten(self, values: Tensor) -> Tensor:
        """`[rows, length, ...]` -> `[tokens, ...]`."""
        return ops.reshape(values, (-1, *values.shape[2:]))

    def unflatten(self, states: Tensor) -> Tensor:
        """`[tokens, width]` -> `[rows, length, width]`, with zeros at padding."""
        states = ops.reshape(states, (self._rows, self._length, states.shape[-1]))
        return ops.where(ops.expand_dims(self.is_real, -1), states, ops.zeros((), states.dtype))

    def to_heads(self, projected: Tensor, counts: tuple[int, ...]) -> list[list[Tensor]]:
        """`[tokens, sum(counts), size]` -> for each group, a `[rows, count, length, size]` for each of `counts`."""
        by_row = ops.reshape(projected, (self._rows, self._length, *projected.shape[1:]))
        return [split(ops.transpose(by_row, (0, 2, 1, 3)), list(counts), axis=1)]

    def from_heads(self, attended: list[Tensor], heads: int, size: int) -> Tensor:
        """Each group's `[rows, heads, length, size]` -> `[tokens, heads * size]`."""
        return ops.reshape(ops.transpose(attended[0], (0, 2, 1, 3)), (-1, heads * size))


class Continued(Padded):
    """`length` new tokens in each row, from the column `index` on. They also see the keys that a cache holds."""

    def __init__(self, is_real_key: Tensor, index: Tensor, length: int | Tensor) -> None:
        self._rows, key_count = ops.shape(is_real_key)
        self._length = length
        self.groups = [Group(key_mask(is_real_key), _distances(index + tf.range(length), key_count))]


class _Slots(NamedTuple):
    """One group of `Packed` as a `[rows, width]` rectangle of slots."""

    width: tf.Tensor
    tokens: tf.Tensor  # `[rows, width]`: the flat token in each slot. An empty slot has token 0.
    held: tf.Tensor  # The numbers of the slots that aren't empty, counted row by row.


class Packed:
    """Only the tokens from each row's first real one to its last, with the longest rows first.

    With two groups, rows of `1 5 2 4` tokens are held as `5 4 2 1`, in 12 flat places. Attention sees two rectangles
    of slots, in which each number is a flat token:

        0 1 2 3 4        9 10
        5 6 7 8 .       11  .

    It uses only ops that TFLite has too.
    """

    def __init__(self, is_real: tf.Tensor) -> None:
        self.is_real = is_real
        rows = tf.shape(is_real)[0]
        length = tf.shape(is_real)[1]
        # Empty rows fill the last group, so that no tensor is empty. One more column stands for "no token".
        self._group_rows = _rounded_up(tf.maximum(rows + GROUPS - 1, GROUPS) // GROUPS, _GROUP_ROWS)
        all_rows = self._group_rows * GROUPS
        real = tf.pad(tf.cast(is_real, tf.int32), [[0, all_rows - rows], [0, 1]])
        starts = tf.argmax(real, 1, tf.int32)
        ends = tf.reduce_max(real * tf.range(1, length + 2), 1)
        lengths, order = tf.math.top_k(ends - starts, all_rows)
        # For each sorted row: its first token's place in the flattened `real`, and among the flat tokens.
        origins = order * (length + 1) + tf.gather(starts, order)
        firsts = tf.cumsum(lengths, exclusive=True)

        self.groups: list[Group] = []
        self._slots: list[_Slots] = []
        sources = []
        for number in range(GROUPS):
            own = slice(number * self._group_rows, (number + 1) * self._group_rows)
            slots, is_held = _slots_of(lengths[own], firsts[own])
            columns = tf.range(slots.width)
            places = tf.where(is_held, _column(origins[own]) + columns, length)
            is_seen = key_mask(tf.gather(tf.reshape(real, [-1]), places) > 0)
            self.groups.append(Group(is_seen, _distances(columns, slots.width)))
            self._slots.append(slots)
            sources.append(tf.gather(tf.reshape(places, [-1]), slots.held))
        # Nothing reads the tokens that fill up the count. One of them keeps a batch of empty rows from being empty.
        token_count = tf.reduce_sum(lengths)
        self._fillers = _rounded_up(token_count + 1, _TOKEN_COUNTS) - token_count
        self._sources = tf.concat([*sources, tf.fill([self._fillers], length)], 0)
        ranks = tf.math.top_k(-order, all_rows).indices[:rows]
        self._places = _column(tf.gather(firsts, ranks) - starts[:rows]) + tf.range(length)
        # All layers share the index arrays.
        self._into_heads = functools.cache(self._indices_into_heads)
        self._out_of_heads = functools.cache(self._indices_out_of_heads)

    def flatten(self, values: tf.Tensor) -> tf.Tensor:
        inner = values.shape[2:].as_list()
        padded = tf.pad(values, [[0, 1], [0, 1], *[[0, 0]] * len(inner)])
        return tf.gather(tf.reshape(padded, [-1, *inner]), self._sources)

    def unflatten(self, states: tf.Tensor) -> tf.Tensor:
        with_zeros = tf.pad(states, [[1, 0], [0, 0]])
        return tf.gather(with_zeros, tf.where(self.is_real, self._places + 1, 0))

    def to_heads(self, projected: tf.Tensor, counts: tuple[int, ...]) -> list[list[tf.Tensor]]:
        vectors = tf.reshape(projected, [-1, projected.shape[-1]])
        return [[tf.gather(vectors, indices) for indices in group] for group in self._into_heads(counts)]

    def from_heads(self, attended: list[tf.Tensor], heads: int, size: int) -> tf.Tensor:
        vectors = tf.concat([tf.reshape(group, [-1, size]) for group in attended], 0)
        return tf.reshape(tf.gather(vectors, self._out_of_heads(heads)), [-1, heads * size])

    def _indices_into_heads(self, counts: tuple[int, ...]) -> list[list[tf.Tensor]]:
        """`[rows, count, width]` indices, each of one head of one token. So one gather also does a transpose's work."""
        bounds = [0, *itertools.accumulate(counts)]
        heads = [_column(tf.range(start, stop)) for start, stop in itertools.pairwise(bounds)]
        first_heads = [tf.expand_dims(slots.tokens, 1) * bounds[-1] for slots in self._slots]
        return [[first + own for own in heads] for first in first_heads]

    def _indices_out_of_heads(self, heads: int) -> tf.Tensor:
        """`[tokens, heads]`: where each head of each token lies, among all groups' `[rows, heads, width]` vectors."""
        indices = []
        vectors_before = tf.constant(0)
        for width, _, held in self._slots:
            first_heads = vectors_before + held // width * (heads * width) + held % width
            indices.append(_column(first_heads) + tf.range(heads) * width)
            vectors_before += self._group_rows * heads * width
        return tf.concat([*indices, tf.zeros([self._fillers, heads], tf.int32)], 0)


def _slots_of(lengths: tf.Tensor, firsts: tf.Tensor) -> tuple[_Slots, tf.Tensor]:
    """A group's slots, and whether each holds a token. The lengths `2 1` and firsts `9 11` hold the slots `0 1 2`."""
    width = _rounded_up(tf.maximum(lengths[0], 2), _GROUP_WIDTHS)  # Keras warns of a softmax over one score.
    is_held = tf.range(width) < _column(lengths)
    tokens = tf.where(is_held, _column(firsts) + tf.range(width), 0)
    held = tf.cast(tf.where(tf.reshape(is_held, [-1]))[:, 0], tf.int32)
    return _Slots(width, tokens, held), is_held


def _rounded_up(size: tf.Tensor, sizes: list[int]) -> tf.Tensor:
    if is_converting():  # ONNX Runtime and LiteRT keep nothing for a shape.
        return size
    return tf.reduce_min(tf.where(sizes >= size, sizes, sizes[-1]))


def _column(values: tf.Tensor) -> tf.Tensor:
    return tf.expand_dims(values, 1)  # TFLite lacks `values[:, None]`.


Layout = Padded | Packed
