"""Normalized text to WordPiece tokens."""

import numpy as np
import tensorflow as tf

from tensorpiece.graph import branch, constant
from tensorpiece.kernels.longest_match import Matches, WordMatcher
from tensorpiece.kernels.wordpiece_alphabet import Alphabet
from tensorpiece.rows import Rows, row_ids, splice, take, totals_before, true_indices
from tensorpiece.spec import Spec, WordPiece
from tensorpiece.text.tokens import Request


class WordPieceModel:
    uses_all_cores = False

    def __init__(self, spec: Spec, model: WordPiece) -> None:
        alphabet = Alphabet(spec, model)
        self.table_after, tokens = alphabet.table_after, alphabet.vocabulary()
        self._unknown_id = spec.unknown_id
        self._limit = model.max_word_length
        # The reference's word limit counts characters, and the kernel's counts bytes. The first kernel gives
        # up on some words that the reference accepts, and those few go to the second.
        self._text_kernel = WordMatcher(tokens, spec.unknown_id, self._limit, split=True)
        self._word_kernel = WordMatcher(tokens, spec.unknown_id, 4 * self._limit, split=False)
        self._opens_word = constant(np.array(spec.opens_word, np.int32))

    def __call__(self, texts: tf.Tensor, request: Request) -> Rows:
        def tokens_of(pieces: Matches) -> Rows:
            fields = {"ids": pieces.indices, "first": pieces.starts, "last": pieces.ends - 1}
            if request.words:
                fields["opens_word"] = take(self._opens_word, pieces.indices)
            return Rows(request.pick(fields), pieces.splits)

        pieces = self._text_kernel(texts)
        has_long_word = tf.reduce_max(pieces.ends - pieces.starts) > self._limit
        usual = tokens_of(pieces)
        return branch(has_long_word, lambda: tokens_of(self._with_long_words(texts, pieces)), lambda: usual)

    def _with_long_words(self, texts: tf.Tensor, pieces: Matches) -> Matches:
        """Replaces each unknown token that is over the limit in bytes only by the pieces of its word."""
        sizes = pieces.ends - pieces.starts
        long = true_indices(sizes > self._limit)
        rows = tf.searchsorted(pieces.splits, long, side="right") - 1
        starts = take(totals_before(tf.strings.length(texts)), rows) + take(pieces.starts, long)
        words = tf.strings.substr(tf.strings.reduce_join(texts), starts, take(sizes, long))
        allowed = true_indices(tf.strings.length(words, "UTF8_CHAR") <= self._limit)
        again = self._word_kernel(take(words, allowed))
        any_known = tf.reduce_any(tf.not_equal(again.indices, self._unknown_id))
        return tf.cond(any_known, lambda: _spliced(pieces, take(long, allowed), again), lambda: pieces)


def _spliced(pieces: Matches, replaced: tf.Tensor, again: Matches) -> Matches:
    """Puts one row of `again` in the place of each `replaced` token."""
    word_starts = take(take(pieces.starts, replaced), row_ids(again.splits))
    old = {"indices": pieces.indices, "starts": pieces.starts, "ends": pieces.ends}
    new = {"indices": again.indices, "starts": word_starts + again.starts, "ends": word_starts + again.ends}
    fields, splits = splice(old, replaced, Rows(new, again.splits), tf.range(tf.size(replaced)))
    return Matches(splits=take(splits, pieces.splits), **fields)
