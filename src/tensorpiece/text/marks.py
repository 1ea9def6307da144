"""The two steps of normalization that look at neighbouring characters. Both concern combining marks.

They work on single code points, which is slow, so each has a `hint`: a pattern that a text must
contain for the step to matter. `raw_hint` also holds before invalid UTF-8 has been repaired.
"""

from collections.abc import Iterable
from typing import NamedTuple

import tensorflow as tf

from tensorpiece.kernels import patterns
from tensorpiece.kernels.character_table import CharacterTable
from tensorpiece.rows import join_rows, previous, row_ids, slices, take, totals_before, true_indices
from tensorpiece.spec import Clusters, MarkOrder, Ranges, from_ranges, to_ranges
from tensorpiece.text.tokens import Rewritten

_LONGEST_CLUSTER = 5


class _Characters(NamedTuple):
    codes: tf.Tensor
    strings: tf.Tensor
    starts: tf.Tensor  # Byte positions, each within its text.
    rows: tf.Tensor


class MarkSorter:
    """Sorts each run of marks by class, as NFD does. That shows only in marks that outlive accent stripping."""

    def __init__(self, order: MarkOrder, normalization: dict[int, str]) -> None:
        self._decomposition = CharacterTable(order.decomposition.table())
        self._classes = {ord(mark): rank for mark, rank in order.classes.items()}
        outcomes = {
            char: set(char.translate(normalization)) & order.classes.keys()
            for char in (*order.classes, *order.decomposition.replaced)
        }
        self.surviving_marks = set().union(*outcomes.values())
        self.hint = self.raw_hint = _any_of_codes(ord(char) for char, marks in outcomes.items() if marks)

    def __call__(self, texts: tf.Tensor) -> Rewritten:
        decomposed = Rewritten(*self._decomposition.apply_with_sources(texts))
        chars = _decode(decomposed.texts)
        opens_text = tf.equal(chars.starts, 0)
        ranks = _look_up(self._classes, chars.codes, 0)
        runs = tf.cumsum(tf.cast(opens_text | tf.equal(ranks, 0), tf.int64))
        order = tf.argsort(runs * 256 + tf.cast(ranks, tf.int64), stable=True)
        # In the reference marks move, and the source positions stay in their order.
        sources = take(decomposed.sources, take(decomposed.splits, chars.rows) + chars.starts)
        opens_source = opens_text | tf.not_equal(sources, previous(sources))
        sources_seen = tf.cumsum(tf.cast(take(opens_source, order), tf.int32))
        sources = take(sources, take(true_indices(opens_source), sources_seen - 1))
        return _join(take(chars.strings, order), sources, chars.rows, tf.size(texts))


class ClusterComposer:
    """Reduces each short grapheme cluster that the normalizer knows to the one character it stands for."""

    def __init__(self, clusters: Clusters, normalization: dict[int, str]) -> None:
        self._clusters = clusters
        self._mapped = to_ranges(normalization)
        self._composed = ["", *clusters.composed.values()]
        self._numbers = {_key(*map(ord, key)): number for number, key in enumerate(clusters.composed, 1)}
        bases = {code for code in normalization if code < 0x10000} - set(from_ranges(clusters.controls))
        first, second = (_any_of_codes({ord(key[i]) for key in clusters.composed}) for i in (0, 1))
        self.hint = rf"{_any_of_codes(bases)}{patterns.any_of(clusters.extenders)}|{first}{second}|\r\n"
        self.raw_hint = rf"{patterns.any_of(clusters.extenders)}|{second}|\r\n"

    def __call__(self, texts: tf.Tensor) -> Rewritten:
        chars = _decode(texts)
        codes, count = chars.codes, tf.size(chars.codes)
        is_control = _within(self._clusters.controls, codes)
        joins = _within(self._clusters.extenders, codes) & ~previous(is_control)
        joins |= previous(_within(self._clusters.prefixes, codes)) & ~is_control
        joins |= tf.equal(previous(codes), ord("\r")) & tf.equal(codes, ord("\n"))
        joins &= chars.starts > 0
        clusters = tf.cumsum(tf.cast(~joins, tf.int32)) - 1
        sizes = tf.math.unsorted_segment_sum(tf.strings.length(chars.strings), clusters, count)
        opens_short = ~joins & (take(sizes, clusters) <= _LONGEST_CLUSTER)

        marks = tf.pad(tf.where(joins, codes, 0), [[0, 2]])
        second, third = marks[1:-1], marks[2:]
        of_two = _look_up(self._numbers, _key(codes, second), 0)
        of_three = _look_up(self._numbers, _key(codes, second, third), 0)
        numbers = tf.where(opens_short, tf.where(of_two > 0, of_two, of_three), 0)
        strings = tf.where(numbers > 0, take(self._composed, numbers), chars.strings)
        swallows_marks = (numbers > 0) | (opens_short & _within(self._mapped, codes))
        is_swallowed = joins & take(swallows_marks, take(true_indices(~joins), clusters))
        return _join(tf.where(is_swallowed, b"", strings), chars.starts, chars.rows, tf.size(texts))


def _any_of_codes(codes: Iterable[int]) -> str:
    return patterns.any_of(to_ranges(codes))


def _key(first: int | tf.Tensor, second: int | tf.Tensor, third: int | tf.Tensor = 0) -> int | tf.Tensor:
    return first * 2**42 + second * 2**21 + third


def _within(ranges: Ranges, codes: tf.Tensor) -> tf.Tensor:
    bounds = tf.constant([-2, -1, *(bound for first, last in ranges for bound in (first, last + 1))], tf.int64)
    return tf.equal(tf.searchsorted(bounds, codes, side="right") % 2, 1)


def _look_up(table: dict[int, int], keys: tf.Tensor, default: int) -> tf.Tensor:
    known = tf.constant([*sorted(table), 2**63 - 1], tf.int64)
    positions = tf.searchsorted(known, keys)
    values = take([*(table[key] for key in sorted(table)), default], positions)
    return tf.where(tf.equal(take(known, positions), keys), values, default)


def _decode(texts: tf.Tensor) -> _Characters:
    splits, codes, starts = tf.raw_ops.UnicodeDecodeWithOffsets(input=texts, input_encoding="UTF-8")
    rows, starts = row_ids(tf.cast(splits, tf.int32)), tf.cast(starts, tf.int32)
    # Slices, since UnicodeEncode would replace noncharacters such as U+FFFF.
    text_starts = totals_before(tf.strings.length(texts))
    bounds = tf.concat([take(text_starts, rows) + starts, text_starts[-1:]], 0)
    strings = slices(tf.strings.reduce_join(texts), bounds[:-1], bounds[1:])
    return _Characters(tf.cast(codes, tf.int64), strings, starts, rows)


def _join(strings: tf.Tensor, sources: tf.Tensor, rows: tf.Tensor, row_count: tf.Tensor) -> Rewritten:
    string_starts = totals_before(tf.strings.length(strings))
    splits = tf.searchsorted(rows, tf.range(row_count + 1))
    byte_sources = take(sources, row_ids(string_starts))
    return Rewritten(join_rows(strings, splits), byte_sources, take(string_starts, splits))
