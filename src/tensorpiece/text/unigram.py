"""Normalized text to SentencePiece Unigram tokens."""

import functools

import tensorflow as tf

from tensorpiece.graph import branch, traced
from tensorpiece.kernels.character_table import CharacterTable
from tensorpiece.kernels.sentencepiece import SentencePiece
from tensorpiece.rows import Rows, lengths_of, previous, row_ids, splice, take, totals_before, true_indices
from tensorpiece.spec import Spec, Unigram, from_ranges
from tensorpiece.text.tokens import TEXTS, Request
from tensorpiece.text.whole_words import WholeWords


class UnigramModel:
    uses_all_cores = True

    def __init__(self, spec: Spec, model: Unigram) -> None:
        self._kernel = SentencePiece(spec, model)
        self._unknown_id = spec.unknown_id
        self._marker = model.word_marker.encode()
        self._spelled_words = [token[1:] for token in spec.tokens if token and token[0] == model.word_marker]
        # A word marker in the text starts a word, as white space does.
        self._alphabet = dict.fromkeys(from_ranges(spec.whitespace), " ")
        self._alphabet[ord(model.word_marker)] = " " + model.word_marker

    def table_after(self, normalization: dict[int, str]) -> CharacterTable:
        """One table that normalizes a text and leaves a space before each word."""
        respelled = {code: text.translate(self._alphabet) for code, text in normalization.items()}
        return CharacterTable(self._alphabet | respelled)

    def __call__(self, texts: tf.Tensor, request: Request) -> Rows:
        # Splitting on one space keeps the empty words, so their lengths add up to positions.
        indices, words, _ = tf.raw_ops.StringSplitV2(input=texts, sep=" ")
        word_rows = tf.cast(indices[:, 0], tf.int32)
        word_splits = tf.searchsorted(word_rows, tf.range(tf.size(texts) + 1))

        fields, token_splits = self._tokens_of(words, request)
        if request.offsets:
            positions = totals_before(tf.strings.length(words) + 1)
            word_starts = positions[:-1] - take(positions, take(word_splits, word_rows))
            token_word_starts = take(word_starts, row_ids(token_splits))
            fields |= {name: fields[name] + token_word_starts for name in ("first", "last")}
        return Rows(fields, take(token_splits, word_splits))

    def _tokens_of(self, words: tf.Tensor, request: Request) -> Rows:
        """One row for each word. The kernel gets those that aren't one token, each distinct one once."""
        ids, is_whole = self._whole_words(words)
        whole = {"ids": ids, "opens_word": tf.ones_like(ids)}
        if request.offsets:
            whole |= {"first": tf.zeros_like(ids), "last": tf.strings.length(words) - 1}
        others = true_indices(~is_whole)
        distinct, kinds = tf.unique(take(words, others))
        return splice(request.pick(whole), others, self._segment(distinct, request), kinds)

    @functools.cached_property
    def _whole_words(self) -> WholeWords:
        """Asks the kernel, since two pieces can score better than the one that spells them."""
        with tf.init_scope(), tf.device("CPU"):
            words = tf.constant(self._spelled_words, tf.string)
            segment = traced(lambda words: self._segment(words, Request(False, words=False, offsets=False)), TEXTS)
            fields, splits = segment(words)
            whole = true_indices(tf.equal(lengths_of(splits), 1))
            return WholeWords(take(words, whole).numpy(), take(fields["ids"], take(splits, whole)).numpy())

    def _segment(self, words: tf.Tensor, request: Request) -> Rows:
        """One row of tokens for each word. The reference scores each word apart, and so must we for ties."""
        head = tf.strings.substr(words, 0, len(self._marker))
        needs_marker = tf.not_equal(head, self._marker) & tf.not_equal(head, b"")
        marked = tf.where(needs_marker, tf.strings.join([self._marker, words]), words)
        ids, splits, starts, ends = self._kernel(marked, request.offsets)
        fields = {"ids": tf.where(tf.equal(ids, self._kernel.unknown_index), self._unknown_id, ids)}
        if request.words:
            fields["opens_word"] = tf.cast(_opens_row(splits), tf.int32)
        if request.offsets:
            # A marker that we added belongs to the word's first character.
            added = take(tf.cast(needs_marker, tf.int32) * len(self._marker), row_ids(splits))
            fields |= {"first": tf.maximum(starts - added, 0), "last": tf.maximum(ends - 1 - added, 0)}
        tokens = Rows(request.pick(fields), splits)
        # The kernel fuses unknown text, but not with a typed `<unk>` beside it.
        has_typed_unknown = tf.reduce_any(tf.equal(ids, self._unknown_id))
        return branch(has_typed_unknown, lambda: _fuse(tokens, self._unknown_id), lambda: tokens)


def _opens_row(splits: tf.Tensor) -> tf.Tensor:
    return tf.equal(tf.range(splits[-1]), take(splits, row_ids(splits)))


def _fuse(tokens: Rows, unknown_id: int) -> Rows:
    """Folds each run of unknown tokens into its first, which grows to cover them."""
    is_unknown = tf.equal(tokens.fields["ids"], unknown_id)
    kept = true_indices(~(is_unknown & previous(is_unknown)) | _opens_row(tokens.splits))
    fields = {name: take(values, kept) for name, values in tokens.fields.items()}
    if "last" in fields:
        fields["last"] = take(tokens.fields["last"], tf.concat([kept, tokens.splits[-1:]], 0)[1:] - 1)
    return Rows(fields, tf.searchsorted(kept, tokens.splits))
