"""Decides which tokens of each text are kept: one span, or a series of overlapping windows."""

import math
from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.graph import checked
from tensorpiece.common.rows import gather, row_ids, totals_before
from tensorpiece.tokenizer.sequence.padding import MOST_POSITIONS


class Span(NamedTuple):
    """For each row, a run of tokens."""

    starts: tf.Tensor
    lengths: tf.Tensor


def truncate(texts: list[Span], budget: tf.Tensor, strategy: str | bool, side: str) -> list[Span]:
    """Cuts one text or a pair to `budget` tokens in all."""
    kept = _kept_lengths([text.lengths for text in texts], budget, strategy)
    return [
        Span(text.starts + text.lengths - lengths if side == "left" else text.starts, lengths)
        for text, lengths in zip(texts, kept, strict=True)
    ]


def _kept_lengths(lengths: list[tf.Tensor], budget: tf.Tensor, strategy: str | bool) -> list[tf.Tensor]:
    if len(lengths) == 1 and strategy != "only_second":
        return [tf.minimum(lengths[0], budget)]
    first, second = lengths if len(lengths) == 2 else (lengths[0], tf.zeros_like(lengths[0]))
    if strategy == "longest_first":
        # The spare token of an odd budget goes to the longer text, and on a tie to the second.
        of_shorter = tf.minimum(tf.minimum(first, second), budget // 2)
        of_longer = tf.minimum(tf.maximum(first, second), budget - of_shorter)
        return [
            tf.where(first > second, of_longer, of_shorter),
            tf.where(first > second, of_shorter, of_longer),
        ]
    cut, whole = (first, second) if strategy == "only_first" else (second, first)
    whole = checked(
        tf.minimum(whole, budget),
        tf.reduce_all((cut + whole <= budget) | (whole < budget) | (budget < 1)),
        f"truncation={strategy!r} can't reach max_length: the other text alone fills it. "
        "Raise max_length, or use truncation='longest_first'.",
    )
    cut = tf.minimum(cut, budget - whole)
    return ([cut, whole] if strategy == "only_first" else [whole, cut])[: len(lengths)]


class Overflow(NamedTuple):
    texts: list[Span]
    numbers: list[tf.Tensor]  # Which of its text's windows each row has.
    samples: tf.Tensor


def windows(texts: list[Span], kept: list[Span], stride: int, side: str) -> Overflow:
    """Every combination of the texts' windows, in the reference's order. `kept` has the first ones."""
    counts = [_window_counts(text.lengths, first.lengths, stride) for text, first in zip(texts, kept, strict=True)]
    rows = math.prod(tf.cast(each, tf.int64) for each in counts)
    widths = tf.cast(sum(first.lengths for first in kept), tf.int64) + 1
    rows = checked(
        rows,
        tf.reduce_sum(tf.minimum(rows, MOST_POSITIONS) * widths) <= MOST_POSITIONS,
        f"The windows would hold over {MOST_POSITIONS} tokens. Lower stride, or truncate only one text.",
    )
    splits = totals_before(tf.cast(rows, tf.int32))
    samples = row_ids(splits)
    numbers = [tf.range(splits[-1]) - gather(splits, samples)]
    if len(texts) == 2:
        numbers = _pair_numbers(numbers[0], gather(counts[0], samples), gather(counts[1], samples))

    spans = []
    for text, first, number in zip(texts, kept, numbers, strict=True):
        whole = gather(text.lengths, samples)
        size = gather(first.lengths, samples)
        skipped = number * tf.maximum(size - stride, 0)
        # A text that keeps nothing overflows whole, into one more row.
        lengths = tf.where(size > 0, tf.minimum(size, whole - skipped), number * whole)
        offsets = whole - skipped - lengths if side == "left" else skipped
        spans.append(Span(gather(text.starts, samples) + offsets, lengths))
    return Overflow(spans, numbers, samples)


def _window_counts(lengths: tf.Tensor, kept: tf.Tensor, stride: int) -> tf.Tensor:
    step = checked(
        tf.maximum(kept - stride, 1),
        tf.reduce_all((kept >= lengths) | (kept > stride) | (kept < 1)),
        f"stride={stride} must be less than the tokens that each window keeps of a text. "
        "Lower stride, or raise max_length.",
    )
    return 1 + tf.where(kept > 0, (lengths - kept + step - 1) // step, tf.minimum(lengths, 1))


def _pair_numbers(row: tf.Tensor, first_count: tf.Tensor, second_count: tf.Tensor) -> list[tf.Tensor]:
    """Both first windows; each later one of the first text with all of the second; then the rest."""
    crossed = (first_count - 1) * second_count
    is_crossed = (row > 0) & (row <= crossed)
    return [
        tf.where(is_crossed, (row - 1) // second_count + 1, 0),
        tf.where(is_crossed, (row - 1) % second_count, tf.maximum(row - crossed, 0)),
    ]
