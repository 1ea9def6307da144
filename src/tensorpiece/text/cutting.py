"""Skips the part of a long text that truncation will drop, where that provably changes no kept token.

A text is cut blindly and tokenized. The cut can spoil only the words near it: the one that it split, and
those within reach of an added token that it split. If enough words lie between the cut and the tokens
to keep, those tokens stand. Otherwise the text is cut again, further out.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.rows import Rows, lengths_of, row_sums, spans, take
from tensorpiece.spec import AddedToken, Spec
from tensorpiece.text.pipeline import Pipeline
from tensorpiece.text.tokens import Tokenize

_BYTES_PER_TOKEN = 6
_GROWTH = 4
_COST_IN_BYTES = 6000  # Proving a batch's cuts takes as long as tokenizing this much.
_WIDEST_WINDOW = 2**29  # No text may be twice as long, so this one cuts nothing.
# The split word, the remains of a split character or cluster, and the neighbour of a `single_word` token.
_SPOILED_WORDS = 8


class Need(NamedTuple):
    """What truncation must know of each text."""

    budget: tf.Tensor  # No more tokens than this are kept.
    side: str  # The side that is dropped.
    # The batch is first texts and then second texts, and the longer of a pair gets a spare token.
    compares_pairs: bool


class Progress(NamedTuple):
    tokens: Rows
    windows: tf.Tensor  # For each text, the bytes to try next, or 0 if its tokens stand. Empty if all do.

    def is_unfinished(self) -> tf.Tensor:
        return tf.reduce_max(self.windows) > 0


class Cutter:
    def __init__(self, spec: Spec, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._opens_word = np.array(spec.opens_word)
        raw = [token for token in spec.added_tokens if not token.normalized]
        normalized = [token for token in spec.added_tokens if token.normalized]
        # Each character of normalized text makes at most one word.
        self._margin = _SPOILED_WORDS + max((len(token.pattern) for token in normalized), default=0)
        self._margin += max((pipeline.most_characters(token.pattern) for token in raw), default=0)
        # Matches that can overlap make a chain, which a cut on the left could shift from end to end.
        self._matches_can_chain = _can_overlap(raw) or _can_overlap(normalized)
        strips = any(token.lstrip or token.rstrip for token in spec.added_tokens)
        strips_tokens = strips and any(token.pattern.isspace() for token in normalized)
        self.reach_is_bounded = not (strips_tokens or pipeline.marks_change_matches)

    def is_worthwhile(self, sizes: tf.Tensor, need: Need) -> tf.Tensor:
        longest_uncut = tf.cast(2 * self._first_window(need), sizes.dtype)
        return tf.reduce_sum(tf.maximum(sizes - longest_uncut, 0)) > _COST_IN_BYTES

    def first_attempt(self, tokenize: Tokenize, texts: tf.Tensor, need: Need, most_bytes: int) -> Progress:
        """Tokenizes the cut texts, unless they have more than `most_bytes` in all."""
        sizes, window = tf.strings.length(texts), self._first_window(need)
        is_cut = sizes > 2 * window
        lengths = tf.where(is_cut, window, sizes)
        fits = tf.reduce_sum(lengths) <= most_bytes
        parts = _parts(texts, tf.where(fits, lengths, 0), need)
        tokens = tokenize(parts)
        doubtful = self._may_chain(parts, is_cut, need) | self._unproven(tokens, is_cut, need)
        return Progress(tokens, tf.where(fits, tf.where(doubtful, _grown(window), 0), window))

    def finish(self, tokenize: Tokenize, texts: tf.Tensor, need: Need, progress: Progress) -> Rows:
        """Rows that truncate exactly as those of the whole texts would."""
        sizes = tf.strings.length(texts)

        def attempt(progress: Progress, is_cut: tf.Tensor) -> tuple[Progress, tf.Tensor]:
            window, pending = tf.reduce_max(progress.windows), progress.windows > 0
            cut_now = pending & (sizes > 2 * window)
            parts = _parts(texts, tf.where(cut_now, window, tf.where(pending, sizes, 0)), need)
            tokens, is_cut = _choose(pending, tokenize(parts), progress.tokens), tf.where(pending, cut_now, is_cut)
            doubtful = self._may_chain(parts, cut_now, need) | self._unproven(tokens, is_cut, need)
            return Progress(tokens, tf.where(doubtful, _grown(window), 0)), is_cut

        state = (progress, sizes > 2 * self._first_window(need))
        any_length = tf.nest.map_structure(lambda values: tf.TensorShape([None, *values.shape[1:]]), state)
        return tf.while_loop(lambda progress, _: progress.is_unfinished(), attempt, state, any_length)[0].tokens

    def _may_chain(self, parts: tf.Tensor, is_cut: tf.Tensor, need: Need) -> tf.Tensor:
        if need.side == "left" and self._matches_can_chain:
            return is_cut & self._pipeline.may_have_added_tokens(parts)
        return tf.zeros_like(is_cut)

    def _first_window(self, need: Need) -> tf.Tensor:
        return (tf.minimum(need.budget, _WIDEST_WINDOW // 8) + self._margin) * _BYTES_PER_TOKEN

    def _unproven(self, tokens: Rows, is_cut: tf.Tensor, need: Need) -> tf.Tensor:
        counts = lengths_of(tokens.splits)
        wanted = tf.minimum(counts, need.budget)
        if need.compares_pairs:
            # A cut text must prove itself the longer one, which it can't while the other is cut too.
            others = tf.roll(tf.where(is_cut, tf.int32.max, counts), tf.size(counts) // 2, 0)
            wanted = tf.where(need.budget % 2 > 0, tf.minimum(counts, tf.maximum(others, need.budget)), wanted)
        starts = tokens.splits[:-1] if need.side == "left" else tokens.splits[:-1] + wanted
        spare, splits = spans(starts, tf.where(is_cut, counts - wanted, 0))
        spare_words = row_sums(take(self._opens_word, take(tokens.fields["ids"], spare)), splits)
        return is_cut & (spare_words <= self._margin)


def _parts(texts: tf.Tensor, lengths: tf.Tensor, need: Need) -> tf.Tensor:
    starts = tf.strings.length(texts) - lengths if need.side == "left" else tf.zeros_like(lengths)
    return tf.strings.substr(texts, starts, lengths)


def _grown(window: tf.Tensor) -> tf.Tensor:
    return tf.minimum(window, _WIDEST_WINDOW // _GROWTH) * _GROWTH


def _can_overlap(tokens: list[AddedToken]) -> bool:
    beginnings = {token.pattern[:end] for token in tokens for end in range(1, len(token.pattern))}
    return any(token.pattern[start:] in beginnings for token in tokens for start in range(1, len(token.pattern)))


def _choose(condition: tf.Tensor, if_true: Rows, if_false: Rows) -> Rows:
    starts = tf.where(condition, if_true.splits[:-1], if_false.splits[:-1] + if_true.splits[-1])
    indices, splits = spans(starts, tf.where(condition, lengths_of(if_true.splits), lengths_of(if_false.splits)))
    fields = {
        name: take(tf.concat([values, if_false.fields[name]], 0), indices) for name, values in if_true.fields.items()
    }
    return Rows(fields, splits)
