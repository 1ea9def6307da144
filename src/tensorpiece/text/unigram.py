"""Normalized text to SentencePiece Unigram tokens."""

import tensorflow as tf

from tensorpiece.kernels.character_table import CharacterTable
from tensorpiece.kernels.sentencepiece import SentencePiece
from tensorpiece.rows import Rows, lengths_of, previous, row_ids, spans, take, totals_before, true_indices
from tensorpiece.spec import Spec, Unigram, from_ranges
from tensorpiece.text.tokens import Request


class UnigramModel:
    def __init__(self, spec: Spec, model: Unigram) -> None:
        self._kernel = SentencePiece(spec, model)
        self._unknown_id = spec.unknown_id
        self._marker = model.word_marker.encode()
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

        distinct_words, word_kinds = tf.unique(words)
        pieces = self._segment(distinct_words, request)
        chosen, token_splits = spans(take(pieces.splits, word_kinds), take(lengths_of(pieces.splits), word_kinds))
        fields = {name: take(values, chosen) for name, values in pieces.fields.items()}
        if request.offsets:
            positions = totals_before(tf.strings.length(words) + 1)
            word_starts = positions[:-1] - take(positions, take(word_splits, word_rows))
            token_word_starts = take(word_starts, row_ids(token_splits))
            fields |= {name: fields[name] + token_word_starts for name in ("first", "last")}
        return Rows(fields, take(token_splits, word_splits))

    def _segment(self, words: tf.Tensor, request: Request) -> Rows:
        """One row of tokens for each word. The reference scores each word apart, and so must we for ties."""
        head = tf.strings.substr(words, 0, len(self._marker))
        needs_marker = tf.not_equal(head, self._marker) & tf.not_equal(head, b"")
        marked = tf.where(needs_marker, tf.strings.join([self._marker, words]), words)
        ids, splits, starts, ends = self._kernel(marked, request.offsets)
        token_words = row_ids(splits)
        opens_word = tf.equal(tf.range(tf.size(ids)), take(splits, token_words))
        is_unknown = tf.equal(ids, self._kernel.unknown_index) | tf.equal(ids, self._unknown_id)
        fields = {
            "ids": tf.where(is_unknown, self._unknown_id, ids),
            "opens_word": tf.cast(opens_word, tf.int32),
        }
        if request.offsets:
            # A marker that we added belongs to the word's first character.
            added = take(tf.cast(needs_marker, tf.int32) * len(self._marker), token_words)
            fields |= {"first": tf.maximum(starts - added, 0), "last": tf.maximum(ends - 1 - added, 0)}
        # The kernel fuses unknown text, but not with a typed `<unk>` beside it.
        return _fuse(Rows(request.pick(fields), splits), is_unknown & previous(is_unknown) & ~opens_word)


def _fuse(tokens: Rows, joins_previous: tf.Tensor) -> Rows:
    """Folds the marked tokens into the one before them, which grows to cover them."""
    kept = true_indices(~joins_previous)
    fields = {name: take(values, kept) for name, values in tokens.fields.items()}
    if "last" in fields:
        fields["last"] = take(tokens.fields["last"], tf.concat([kept, tf.shape(joins_previous)], 0)[1:] - 1)
    return Rows(fields, tf.searchsorted(kept, tokens.splits))
