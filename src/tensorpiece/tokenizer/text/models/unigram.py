"""SentencePiece's Unigram: the segmentation whose scores have the highest sum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import branch, constant, traced
from tensorpiece.common.rows import (
    Rows,
    gather,
    gather_here,
    previous,
    row_ids,
    row_sums,
    slices,
    totals_before,
    true_indices,
)
from tensorpiece.tokenizer.kernels.character_table import CharacterTable
from tensorpiece.tokenizer.kernels.sentencepiece import unigram_kernel
from tensorpiece.tokenizer.spec import Model, Settings, Spec, from_ranges, not_portable, require, unsupported
from tensorpiece.tokenizer.text.models.byte_fallback import NO_BYTE_TOKEN, byte_ids, bytes_of_all, with_bytes
from tensorpiece.tokenizer.text.models.long_words import best_segmentation, has_long_word, known_characters
from tensorpiece.tokenizer.text.models.segmented import SegmentTokenizer, cuts_between, fuse_unknown
from tensorpiece.tokenizer.text.models.viterbi import Viterbi
from tensorpiece.tokenizer.text.pre_tokenizers.metaspace import Metaspace
from tensorpiece.tokenizer.text.pre_tokenizers.whitespace_split import WhitespaceSplit
from tensorpiece.tokenizer.text.splitting import Segments, last_splitter
from tensorpiece.tokenizer.text.steps import WordTokenizer, fused, steps_of
from tensorpiece.tokenizer.text.tokens import TEXTS, Wanted, shift


@dataclass(frozen=True)
class Unigram(Model):
    reads: ClassVar[tuple[str, ...]] = ("Unigram",)
    max_word_bytes = 5 * 2**19  # A run of 2 MiB, and room for what normalizing adds.

    unknown_id: int
    scores: tuple[float, ...]

    @classmethod
    def read(cls, settings: Settings) -> "Unigram":
        if settings["unk_id"] is None:
            raise unsupported("a Unigram model with no unk_id")
        kind = UnigramWithBytes if settings["byte_fallback"] else cls
        return kind(settings["unk_id"], tuple(float(score) for _, score in settings["vocab"]))

    @classmethod
    def read_tokens(cls, settings: Settings) -> tuple[str | None, ...]:
        return tuple(token for token, _ in settings["vocab"])

    def check(self, tokens: Sequence[str | None]) -> None:
        require(len(self.scores) == len(tokens) and all(map(math.isfinite, self.scores)), "scores are missing")
        require(0 <= self.unknown_id < len(tokens), "the unknown token is outside the vocabulary")
        if any("\0" in token for token in tokens if token):  # The kernel can't hold it.
            raise unsupported("a Unigram vocabulary that has U+0000 in a token")

    def tokenizer(self, spec: Spec) -> WordTokenizer:
        match spec.pre_tokenizers:
            case [WhitespaceSplit() as spaces, Metaspace(marker, "always", True)] if not marker.isspace():
                return MarkedWords(spec, self, spaces, marker)
        return AnyUnigramWords(spec, self)

    def portable(self, spec: Spec) -> Viterbi:
        return Viterbi(spec.tokens, self.scores, self.unknown_id)


@dataclass(frozen=True)
class UnigramWithBytes(Unigram):
    """With byte fallback: a run of unknown characters is spelled in bytes, if each of those has a token."""

    reads = ()

    def portable(self, spec: Spec) -> Viterbi:
        raise not_portable("a Unigram model with byte_fallback")


class _UnigramTokenizer(SegmentTokenizer):
    def __init__(self, spec: Spec, model: Unigram) -> None:
        super().__init__(spec)
        self._byte_ids = byte_ids(spec.tokens) if isinstance(model, UnigramWithBytes) else None
        self._unknown_token = spec.tokens[model.unknown_id] or ""
        self._pieces = [token for token in spec.tokens if token]
        self._unknown_id = model.unknown_id
        self._kernel = unigram_kernel(spec.tokens, model.scores)
        self._known_characters = known_characters(self._pieces)
        # Unknown tokens fuse with each other, so a cut needs a known character on each side.
        known = [ord(piece) for piece in self._pieces if len(piece) == 1 and piece.isascii()]
        typed_unknowns = (spec.tokens[model.unknown_id] or "") * 2
        self._can_cut = cuts_between([piece.encode() for piece in (*self._pieces, typed_unknowns)], known)

    def _tokens(self, words: tf.Tensor, wanted: Wanted) -> Rows:
        only_wanted = wanted._replace(words=False)
        if self._byte_ids is not None:
            wanted = wanted._replace(offsets=True)
        best, splits = best_segmentation(self._kernel, self._known_characters, words, wanted.offsets)
        ids = best["indices"]
        fields = {"ids": tf.where(tf.equal(ids, self._kernel.unknown_index), self._unknown_id, ids)}
        if wanted.offsets:
            fields |= {"first": best["starts"], "last": best["ends"] - 1}
        tokens = Rows(wanted._replace(words=False).pick(fields), splits)
        # The kernel fuses unknown text, but not with a typed `<unk>` beside it, nor across the parts of a long word.
        must_fuse = tf.reduce_any(tf.equal(ids, self._unknown_id)) | has_long_word(words)
        fused_tokens = branch(must_fuse, lambda: fuse_unknown(tokens, self._unknown_id), lambda: tokens)
        if self._byte_ids is None:
            return fused_tokens
        has_unknown = tf.reduce_any(tf.equal(fused_tokens.fields["ids"], self._unknown_id))
        spelled = branch(has_unknown, lambda: self._with_bytes(fused_tokens, words), lambda: fused_tokens)
        return Rows(only_wanted.pick(spelled.fields), spelled.splits)

    def _with_bytes(self, tokens: Rows, words: tf.Tensor) -> Rows:
        places = true_indices(tf.equal(tokens.fields["ids"], self._unknown_id))
        origins = gather(totals_before(tf.strings.length(words)), gather(row_ids(tokens.splits), places))
        firsts, lasts = (origins + gather(tokens.fields[name], places) for name in ("first", "last"))
        runs = slices(tf.strings.reduce_join(words), firsts, lasts + 1)
        ids = gather(self._byte_ids, bytes_of_all(runs))
        splits = totals_before(tf.strings.length(runs))
        can_be_spelled = tf.equal(row_sums(tf.equal(ids, NO_BYTE_TOKEN), splits), 0)
        chosen = true_indices(can_be_spelled & tf.not_equal(runs, self._unknown_token))
        return with_bytes(tokens, gather(places, chosen), ids, splits, chosen)

    def _single_among(self, candidates: list[str]) -> dict[bytes, int]:
        """Asks the kernel, since two pieces can score better than the one that spells them."""
        segments = tf.constant(candidates, tf.string)
        fields, splits = traced(lambda segments: self.by_kernel(segments, Wanted()), TEXTS)(segments)
        whole = np.flatnonzero(np.diff(splits) == 1)
        return dict(zip(segments.numpy()[whole], fields["ids"].numpy()[splits.numpy()[whole]], strict=True))


class AnyUnigramWords(_UnigramTokenizer):
    def __init__(self, spec: Spec, model: Unigram) -> None:
        super().__init__(spec, model)
        self.steps = steps_of(spec.pre_tokenizers)
        self._splitter = last_splitter(self.steps)
        self._cuts = constant(self._can_cut.ravel())

    def segments(self, texts: tf.Tensor, wanted: Wanted) -> Segments:
        return self._splitter.segments(texts, self._cuts)

    def single_tokens(self) -> dict[bytes, int]:
        return self._single_among(self._pieces)

    def by_kernel(self, segments: tf.Tensor, wanted: Wanted) -> Rows:
        return self._tokens(segments, wanted)


class MarkedWords(_UnigramTokenizer):
    """`WhitespaceSplit`, `Metaspace` and the model in one, as T5 has them. A space stands for the added marker."""

    def __init__(self, spec: Spec, model: Unigram, spaces: WhitespaceSplit, marker: str) -> None:
        super().__init__(spec, model)
        self._marker = marker
        # A word marker in the text starts a word, as white space does.
        respelling = dict.fromkeys(from_ranges(spaces.whitespace), " ") | {ord(marker): " " + marker}
        self.steps = []
        self.alphabet = lambda table: CharacterTable(fused(table, respelling))
        self._can_cut[ord(" ")] = False
        self._can_cut[:, ord(" ")] = True
        self._cuts = constant(self._can_cut.ravel())
        self.opens_word = spec.ids_where(lambda token: token.startswith(marker))

    def segments(self, texts: tf.Tensor, wanted: Wanted) -> Segments:
        """`a cat,` gives the segments ` a`, ` cat` and `,`, which start at -1, 1 and 5."""
        joined = tf.strings.reduce_join(tf.strings.join([" ", texts]))
        text_starts = totals_before(tf.strings.length(texts) + 1)
        data = tf.cast(tf.io.decode_raw(joined, tf.uint8), tf.int32)
        starts = true_indices(gather_here(self._cuts, previous(data) * 256 + data))
        splits = tf.searchsorted(starts, text_starts)
        return Segments(
            strings=slices(joined, starts, tf.concat([starts, text_starts[-1:]], 0)[1:]),
            opens_word=tf.cast(tf.equal(gather(data, starts), ord(" ")), tf.int32),
            starts=starts - gather(text_starts, row_ids(splits)) - 1,
            splits=splits,
        )

    def lead(self, segments: Segments) -> tf.Tensor:
        return segments.opens_word

    def single_tokens(self) -> dict[bytes, int]:
        spelled = (piece.replace(self._marker, " ") for piece in self._pieces if " " not in piece)
        return self._single_among([segment for segment in spelled if segment[0].isascii()])

    def by_kernel(self, segments: tf.Tensor, wanted: Wanted) -> Rows:
        marker = self._marker.encode()
        spaces = tf.cast(tf.equal(tf.strings.substr(segments, 0, 1), b" "), tf.int32)
        bare = tf.strings.substr(segments, spaces, tf.strings.length(segments))
        beginning = tf.strings.substr(bare, 0, len(marker))
        needs_marker = (spaces > 0) & tf.not_equal(beginning, marker) & tf.not_equal(beginning, b"")
        fields, splits = self._tokens(tf.where(needs_marker, tf.strings.join([marker, bare]), bare), wanted)
        if not wanted.offsets:
            return Rows(fields, splits)
        # A marker that we added belongs to the word's first character.
        added = gather(tf.cast(needs_marker, tf.int32) * len(marker), row_ids(splits))
        return shift(
            Rows(fields | {name: tf.maximum(fields[name] - added, 0) for name in ("first", "last")}, splits), spaces
        )
