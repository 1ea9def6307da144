"""Skips the part of a long text that truncation will drop, where that provably changes no kept token.

A text is cut blindly and tokenized. The cut can spoil only the words near it: the one that it split, and
those within reach of an added token that it split. If enough words lie between the cut and the tokens
to keep, those tokens stand. Otherwise the text is cut again, further out.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.graph import branch, constant
from tensorpiece.rows import Rows, lengths_of, spans, take, totals_before
from tensorpiece.spec import AddedToken, Spec
from tensorpiece.text.pipeline import Pipeline
from tensorpiece.text.tokens import Tokenize

_BYTES_PER_TOKEN = 6
_GROWTH = 4
_WIDEST_WINDOW = 2**29  # No text may be twice as long, so this one cuts nothing.
# The split word, the remains of a split character or cluster, and the neighbour of a `single_word` token.
_SPOILED_WORDS = 8


class Need(NamedTuple):
    """What truncation must know of each text."""

    budget: tf.Tensor  # No more tokens than this are kept.
    side: str  # The side that is dropped.
    # The batch is first texts and then second texts, and the longer of a pair gets a spare token.
    compares_pairs: bool


class Cutter:
    def __init__(self, spec: Spec, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._opens_word = constant(np.array(spec.opens_word, np.int32))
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

    def has_long_text(self, sizes: tf.Tensor, need: Need) -> tf.Tensor:
        return tf.reduce_max(sizes) > 2 * self._first_window(need)

    def tokenize_enough(self, tokenize: Tokenize, texts: tf.Tensor, need: Need) -> Rows:
        """Rows that truncate exactly as those of the whole texts would."""
        sizes = tf.strings.length(texts)

        def attempt(window: tf.Tensor, pending: tf.Tensor) -> tuple[Rows, tf.Tensor, tf.Tensor]:
            is_cut = pending & (sizes > 2 * window)
            lengths = tf.where(is_cut, window, tf.where(pending, sizes, 0))
            starts = sizes - lengths if need.side == "left" else tf.zeros_like(sizes)
            parts = tf.strings.substr(texts, starts, lengths)
            may_chain = tf.zeros_like(is_cut)
            if need.side == "left" and self._matches_can_chain:
                may_chain = is_cut & self._pipeline.may_have_added_tokens(parts)
            return tokenize(parts), is_cut, may_chain

        def retry(window: tf.Tensor, pending: tf.Tensor, tokens: Rows, is_cut: tf.Tensor) -> tuple[tf.Tensor, ...]:
            window = tf.minimum(window, _WIDEST_WINDOW // _GROWTH) * _GROWTH
            again, cut_again, may_chain = attempt(window, pending)
            tokens, is_cut = _choose(pending, again, tokens), tf.where(pending, cut_again, is_cut)
            return window, may_chain | self._unproven(tokens, is_cut, need), tokens, is_cut

        window = self._first_window(need)
        tokens, is_cut, may_chain = attempt(window, tf.ones_like(sizes, tf.bool))
        state = (window, may_chain | self._unproven(tokens, is_cut, need), tokens, is_cut)
        any_length = tf.nest.map_structure(lambda x: tf.TensorShape([None, *x.shape[1:]][: x.shape.rank]), state)

        def retries() -> Rows:
            return tf.while_loop(lambda _, pending, *rest: tf.reduce_any(pending), retry, state, any_length)[2]

        return branch(tf.reduce_any(state[1]), retries, lambda: tokens)

    def _first_window(self, need: Need) -> tf.Tensor:
        return (tf.minimum(need.budget, _WIDEST_WINDOW // 8) + self._margin) * _BYTES_PER_TOKEN

    def _unproven(self, tokens: Rows, is_cut: tf.Tensor, need: Need) -> tf.Tensor:
        counts = lengths_of(tokens.splits)
        wanted = tf.minimum(counts, need.budget)
        if need.compares_pairs:
            # A cut text must prove itself the longer one, which it can't while the other is cut too.
            others = tf.roll(tf.where(is_cut, tf.int32.max, counts), tf.size(counts) // 2, 0)
            wanted = tf.where(need.budget % 2 > 0, tf.minimum(counts, tf.maximum(others, need.budget)), wanted)
        starts, ends = tokens.splits[:-1], tokens.splits[1:]
        spare_starts, spare_ends = (starts, ends - wanted) if need.side == "left" else (starts + wanted, ends)
        words_before = totals_before(take(self._opens_word, tokens.fields["ids"]))
        return is_cut & (take(words_before, spare_ends) - take(words_before, spare_starts) <= self._margin)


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
