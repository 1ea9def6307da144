"""BERT's splitting and WordPiece in one kernel."""

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import branch, constant
from tensorpiece.common.rows import Rows, gather, row_ids, splice, totals_before, true_indices
from tensorpiece.tokenizer.kernels.longest_match import Matches, WordMatcher
from tensorpiece.tokenizer.kernels.wordpiece_alphabet import KernelAlphabet
from tensorpiece.tokenizer.spec import Spec, from_ranges
from tensorpiece.tokenizer.text.normalizers.characters import Characters
from tensorpiece.tokenizer.text.pre_tokenizers.bert import BertPreTokenizer
from tensorpiece.tokenizer.text.steps import WordTokenizer
from tensorpiece.tokenizer.text.tokens import Wanted


class BertWords(WordTokenizer):
    ignores_unknown_marks = True

    def __init__(self, spec: Spec, splitting: BertPreTokenizer, unknown_id: int, prefix: str, limit: int) -> None:
        self.opens_word = spec.ids_where(lambda token: token == prefix or not token.startswith(prefix))
        alphabet = KernelAlphabet(spec.tokens, splitting.whitespace, splitting.punctuation, _spaced_out(spec))
        self.steps = []
        self.alphabet = alphabet.table_after
        tokens = alphabet.vocabulary(prefix, limit)
        self._unknown_id = unknown_id
        self._limit = limit
        # The reference's word limit counts characters, and the kernel's counts bytes. The first kernel gives
        # up on some words that the reference accepts, and those few go to the second.
        self._text_kernel = WordMatcher(tokens, unknown_id, self._limit, split=True)
        self._word_kernel = WordMatcher(tokens, unknown_id, 4 * self._limit, split=False)
        self._opens_word = constant(self.opens_word.astype(np.int32))

    def __call__(self, texts: tf.Tensor, wanted: Wanted) -> Rows:
        def tokens_of(pieces: Matches) -> Rows:
            fields = {"ids": pieces.indices, "first": pieces.starts, "last": pieces.ends - 1}
            if wanted.words:
                fields["opens_word"] = gather(self._opens_word, pieces.indices)
            return Rows(wanted.pick(fields), pieces.splits)

        pieces = self._text_kernel(texts)
        has_long_word = tf.reduce_max(pieces.ends - pieces.starts) > self._limit
        usual = tokens_of(pieces)
        return branch(has_long_word, lambda: tokens_of(self._with_long_words(texts, pieces)), lambda: usual)

    def _with_long_words(self, texts: tf.Tensor, pieces: Matches) -> Matches:
        """Replaces each unknown token that is over the limit in bytes only by the pieces of its word."""
        sizes = pieces.ends - pieces.starts
        long = true_indices(sizes > self._limit)
        rows = tf.searchsorted(pieces.splits, long, side="right") - 1
        starts = gather(totals_before(tf.strings.length(texts)), rows) + gather(pieces.starts, long)
        words = tf.strings.substr(tf.strings.reduce_join(texts), starts, gather(sizes, long))
        allowed = true_indices(tf.strings.length(words, "UTF8_CHAR") <= self._limit)
        again = self._word_kernel(gather(words, allowed))
        any_known = tf.reduce_any(tf.not_equal(again.indices, self._unknown_id))
        return tf.cond(any_known, lambda: _spliced(pieces, gather(long, allowed), again), lambda: pieces)


def _spaced_out(spec: Spec) -> set[int]:
    """The characters that normalized text only ever has between spaces."""
    match spec.normalizers:
        case [Characters(characters=characters)]:
            in_words = {ord(char) for text in characters.replaced.values() if text != f" {text[1:2]} " for char in text}
            return set(from_ranges(characters.spaced)) - in_words
    return set()


def _spliced(pieces: Matches, replaced: tf.Tensor, again: Matches) -> Matches:
    """Puts one row of `again` in the place of each `replaced` token."""
    word_starts = gather(gather(pieces.starts, replaced), row_ids(again.splits))
    old = {"indices": pieces.indices, "starts": pieces.starts, "ends": pieces.ends}
    new = {"indices": again.indices, "starts": word_starts + again.starts, "ends": word_starts + again.ends}
    fields, splits = splice(old, replaced, Rows(new, again.splits), tf.range(tf.size(replaced)))
    return Matches(splits=gather(splits, pieces.splits), **fields)
