"""Normalized text to SentencePiece Unigram tokens."""

import functools

import tensorflow as tf

from tensorpiece.graph import branch, traced
from tensorpiece.kernels.character_table import CharacterTable
from tensorpiece.kernels.sentencepiece import SentencePiece
from tensorpiece.rows import Rows, lengths_of, look_up, previous, row_ids, splice, take, true_indices
from tensorpiece.spec import Spec, Unigram, from_ranges
from tensorpiece.text.segments import Splitter
from tensorpiece.text.tokens import TEXTS, Request, shift
from tensorpiece.text.whole_segments import WholeSegments


class UnigramModel:
    uses_all_cores = True

    def __init__(self, spec: Spec, model: Unigram) -> None:
        self._kernel, self._splitter = SentencePiece(spec, model), Splitter(spec)
        self._spec, self._marker = spec, model.word_marker
        # A word marker in the text starts a word, as white space does.
        self._alphabet = dict.fromkeys(from_ranges(spec.whitespace), " ")
        self._alphabet[ord(model.word_marker)] = " " + model.word_marker

    def table_after(self, normalization: dict[int, str]) -> CharacterTable:
        """One table that normalizes a text and leaves a space before each word."""
        respelled = {code: text.translate(self._alphabet) for code, text in normalization.items()}
        return CharacterTable(self._alphabet | respelled)

    def __call__(self, texts: tf.Tensor, request: Request) -> Rows:
        """The kernel gets the segments that aren't one token, each distinct one once."""
        segments = self._splitter(texts)
        ids, is_whole = self._whole_segments(segments.strings)
        whole = {"ids": ids, "opens_word": segments.opens_word}
        if request.offsets:
            whole |= {"first": segments.opens_word, "last": tf.strings.length(segments.strings) - 1}
        others = true_indices(~is_whole)
        distinct, kinds = tf.unique(look_up(segments.strings, others))
        tokens = splice(request.pick(whole), others, self._by_kernel(distinct, request), kinds)
        if request.offsets:
            tokens = shift(tokens, segments.starts)
        return Rows(tokens.fields, take(tokens.splits, segments.splits))

    @functools.cached_property
    def _whole_segments(self) -> WholeSegments:
        """Asks the kernel, since two pieces can score better than the one that spells them."""
        spelled = (token.replace(self._marker, " ") for token in self._spec.tokens if token)
        with tf.init_scope(), tf.device("CPU"):
            segments = tf.constant([segment for segment in spelled if segment[0].isascii()], tf.string)
            only_ids = Request(False, words=False, offsets=False)
            fields, splits = traced(lambda segments: self._by_kernel(segments, only_ids), TEXTS)(segments)
            whole = true_indices(tf.equal(lengths_of(splits), 1))
            return WholeSegments(take(segments, whole).numpy(), take(fields["ids"], take(splits, whole)).numpy())

    def _by_kernel(self, segments: tf.Tensor, request: Request) -> Rows:
        """One row of tokens for each segment."""
        marker, unknown_id = self._marker.encode(), self._spec.unknown_id
        spaces = tf.cast(tf.equal(tf.strings.substr(segments, 0, 1), b" "), tf.int32)
        bare = tf.strings.substr(segments, spaces, tf.strings.length(segments))
        head = tf.strings.substr(bare, 0, len(marker))
        needs_marker = (spaces > 0) & tf.not_equal(head, marker) & tf.not_equal(head, b"")
        marked = tf.where(needs_marker, tf.strings.join([marker, bare]), bare)
        ids, splits, starts, ends = self._kernel(marked, request.offsets)
        fields = {"ids": tf.where(tf.equal(ids, self._kernel.unknown_index), unknown_id, ids)}
        if request.words:
            fields["opens_word"] = tf.cast(_opens_row(splits), tf.int32) * take(spaces, row_ids(splits))
        if request.offsets:
            # A marker that we added belongs to the word's first character.
            added = take(tf.cast(needs_marker, tf.int32) * len(marker), row_ids(splits))
            fields |= {"first": tf.maximum(starts - added, 0), "last": tf.maximum(ends - 1 - added, 0)}
            fields = shift(Rows(fields, splits), spaces).fields
        tokens = Rows(request.pick(fields), splits)
        # The kernel fuses unknown text, but not with a typed `<unk>` beside it.
        has_typed_unknown = tf.reduce_any(tf.equal(ids, unknown_id))
        return branch(has_typed_unknown, lambda: _fuse(tokens, unknown_id), lambda: tokens)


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
