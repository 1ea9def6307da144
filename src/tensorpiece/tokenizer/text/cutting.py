"""Skips the part of a long text that truncation will drop, where that provably changes no kept token.

A text is cut blindly and tokenized. The cut can spoil only the words near it: the one that it split, and
those within reach of an added token that it split. If enough words lie between the cut and the tokens
to keep, those tokens stand. Otherwise the text is cut again, further out.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import branch, constant, loop
from tensorpiece.common.rows import Rows, gather, lengths_of, row_sums, spans
from tensorpiece.tokenizer.text.reach import Reach
from tensorpiece.tokenizer.text.tokens import Tokenize

_BYTES_PER_TOKEN = 6
_GROWTH = 4
_COST_IN_BYTES = 6000  # Proving a batch's cuts takes as long as tokenizing this much.
_LONGEST_PART = 2**29  # No text may be twice as long, so this one cuts nothing.


class Truncation(NamedTuple):
    """What truncation must know of each text."""

    budget: tf.Tensor  # No more tokens than this are kept.
    side: str  # The side that is dropped.
    # The batch is first texts and then second texts, and the longer of a pair gets a spare token.
    compares_pairs: bool


class Progress(NamedTuple):
    tokens: Rows
    lengths: tf.Tensor  # For each text, the bytes to try next, or 0 if its tokens stand. Empty if all do.

    def is_unfinished(self) -> tf.Tensor:
        return tf.reduce_max(self.lengths) > 0


class Cutter:
    def __init__(self, reach: Reach, opens_word: np.ndarray | None) -> None:
        """`opens_word` is by id. Without it, tokens must have that field."""
        self._reach = reach
        self._margin = reach.words
        self._opens_word = None if opens_word is None else constant(opens_word)

    def is_worthwhile(self, sizes: tf.Tensor, truncation: Truncation) -> tf.Tensor:
        longest_uncut = tf.cast(2 * self._first_length(truncation), sizes.dtype)
        return tf.reduce_sum(tf.maximum(sizes - longest_uncut, 0)) > _COST_IN_BYTES

    def first_attempt(self, tokenize: Tokenize, texts: tf.Tensor, truncation: Truncation, most_bytes: int) -> Progress:
        """Cuts the texts if that pays, and tokenizes them unless they still have more than `most_bytes` in all."""
        sizes = tf.strings.length(texts)
        length = self._first_length(truncation)
        needs_cuts = self.is_worthwhile(sizes, truncation) | (tf.reduce_sum(sizes) > most_bytes)

        def plan() -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            is_cut = sizes > 2 * length
            lengths = tf.where(is_cut, length, sizes)
            return is_cut, lengths, tf.reduce_sum(lengths) <= most_bytes

        def cut() -> tf.Tensor:
            _, lengths, fits = plan()
            return _parts(texts, tf.where(fits, lengths, 0), truncation)

        def next_lengths() -> tf.Tensor:
            is_cut, _, fits = plan()
            doubtful = is_cut & self._reach.is_in_doubt(parts, truncation.side)
            doubtful |= self._unproven(tokens, is_cut, truncation)
            return tf.where(fits, tf.where(doubtful, _grown(length), 0), length)

        parts = tf.cond(needs_cuts, cut, lambda: texts)
        tokens = tokenize(parts)
        return Progress(tokens, branch(needs_cuts, next_lengths, lambda: tf.zeros([0], tf.int32)))

    def finish(self, tokenize: Tokenize, texts: tf.Tensor, truncation: Truncation, progress: Progress) -> Rows:
        """Rows that truncate exactly as those of the whole texts would."""
        sizes = tf.strings.length(texts)

        def attempt(state: tuple[Progress, tf.Tensor]) -> tuple[Progress, tf.Tensor]:
            progress, is_cut = state
            length = tf.reduce_max(progress.lengths)
            pending = progress.lengths > 0
            cut_now = pending & (sizes > 2 * length)
            parts = _parts(texts, tf.where(cut_now, length, tf.where(pending, sizes, 0)), truncation)
            tokens = _choose(pending, tokenize(parts), progress.tokens)
            is_cut = tf.where(pending, cut_now, is_cut)
            doubtful = cut_now & self._reach.is_in_doubt(parts, truncation.side)
            doubtful |= self._unproven(tokens, is_cut, truncation)
            return Progress(tokens, tf.where(doubtful, _grown(length), 0)), is_cut

        is_cut = sizes > 2 * self._first_length(truncation)
        progress, _ = loop(lambda state: state[0].is_unfinished(), attempt, (progress, is_cut))
        return progress.tokens

    def _first_length(self, truncation: Truncation) -> tf.Tensor:
        return (tf.minimum(truncation.budget, _LONGEST_PART // 8) + self._margin) * _BYTES_PER_TOKEN

    def _unproven(self, tokens: Rows, is_cut: tf.Tensor, truncation: Truncation) -> tf.Tensor:
        counts = lengths_of(tokens.splits)
        wanted = tf.minimum(counts, truncation.budget)
        if truncation.compares_pairs:
            # To know which text of a pair is longer, one of them must be tokenized whole.
            others = tf.roll(tf.where(is_cut, tf.int32.max, counts), tf.size(counts) // 2, 0)
            wanted = tf.where(
                truncation.budget % 2 > 0, tf.minimum(counts, tf.maximum(others, truncation.budget)), wanted
            )
        starts = tokens.splits[:-1] if truncation.side == "left" else tokens.splits[:-1] + wanted
        spare, splits = spans(starts, tf.where(is_cut, counts - wanted, 0))
        if self._opens_word is None:
            spare_words = row_sums(gather(tokens.fields["opens_word"], spare) > 0, splits)
        else:
            spare_words = row_sums(gather(self._opens_word, gather(tokens.fields["ids"], spare)), splits)
        return is_cut & (spare_words <= self._margin)


def _parts(texts: tf.Tensor, lengths: tf.Tensor, truncation: Truncation) -> tf.Tensor:
    starts = tf.strings.length(texts) - lengths if truncation.side == "left" else tf.zeros_like(lengths)
    return tf.strings.substr(texts, starts, lengths)


def _grown(length: tf.Tensor) -> tf.Tensor:
    return tf.minimum(length, _LONGEST_PART // _GROWTH) * _GROWTH


def _choose(condition: tf.Tensor, if_true: Rows, if_false: Rows) -> Rows:
    starts = tf.where(condition, if_true.splits[:-1], if_false.splits[:-1] + if_true.splits[-1])
    indices, splits = spans(starts, tf.where(condition, lengths_of(if_true.splits), lengths_of(if_false.splits)))
    fields = {
        name: gather(tf.concat([values, if_false.fields[name]], 0), indices) for name, values in if_true.fields.items()
    }
    return Rows(fields, splits)
