"""Byte-pair encoding: merges neighbours, the pair of the lowest rank first."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from tensorpiece.common.graph import branch, constant
from tensorpiece.common.rows import Rows, gather, row_ids, splice, true_indices
from tensorpiece.tokenizer.kernels.character_table import CharacterTable
from tensorpiece.tokenizer.kernels.sentencepiece import bpe_kernel
from tensorpiece.tokenizer.spec import Model, Settings, Spec, not_portable, require, unsupported
from tensorpiece.tokenizer.text.models.byte_fallback import byte_ids, byte_token, bytes_of_all, with_bytes
from tensorpiece.tokenizer.text.models.merging import Merging
from tensorpiece.tokenizer.text.models.segmented import SegmentTokenizer, cuts_between, fuse_unknown
from tensorpiece.tokenizer.text.models.whole_segments import AllSegments
from tensorpiece.tokenizer.text.pre_tokenizers.byte_level import ALPHABET, ByteLevel, ByteSpeller, bytes_of
from tensorpiece.tokenizer.text.splitting import Segments, last_splitter
from tensorpiece.tokenizer.text.steps import ByTable, Texts, WordTokenizer, steps_of
from tensorpiece.tokenizer.text.tokens import NO_TOKEN, Rewritten, Wanted, trace_back

_NEVER_MADE = -1


@dataclass(frozen=True)
class BPE(Model):
    """The kernel ranks tokens, where the reference ranks pairs. The two agree if each token is made by one merge.

    It is. Until a token is made, no merge has crossed its ends, so its letters have merged as they would alone.
    A token's rank is therefore that of the last merge when it is encoded alone. One that doesn't come out as itself
    is never made, and is kept from the kernel.
    """

    reads: ClassVar[tuple[str, ...]] = ("BPE",)
    max_word_bytes = 5 * 2**18  # A run of 1 MiB, and room for what normalizing adds.

    ranks: tuple[int, ...]  # By id.
    unknown_id: int | None  # With none, an unknown character is dropped.
    fuses_unknown: bool
    ignores_merges: bool  # A word that is a token is never split.

    @classmethod
    def read(cls, settings: Settings) -> "BPE":
        for name in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
            if settings[name]:
                raise unsupported(f"a BPE model with {name}={settings[name]!r}")
        merges = {(left, right): rank for rank, (left, right) in enumerate(settings["merges"])}
        unknown = settings["unk_token"]
        vocabulary = settings["vocab"]
        if unknown is not None and unknown not in vocabulary:
            raise unsupported(f"a BPE model whose unk_token {unknown!r} is not in its vocabulary")
        if any(unknown in pair for pair in merges):
            raise unsupported(f"a BPE model that merges its unk_token {unknown!r}")
        ranks = tuple(_last_merge(token or "", merges) for token in cls.read_tokens(settings))
        kind = BPEWithBytes if settings["byte_fallback"] and _can_fall_back(vocabulary, merges) else cls
        return kind(ranks, vocabulary.get(unknown), settings["fuse_unk"], settings["ignore_merges"])

    def check(self, tokens: Sequence[str | None]) -> None:
        named = [token for token in tokens if token is not None]
        require(len(set(named)) == len(named), "a token has two ids")
        require(len(self.ranks) == len(tokens), "ranks are missing")
        require(all(_NEVER_MADE <= rank < 2**24 for rank in self.ranks), "a rank is out of range")
        require(self.unknown_id is None or 0 <= self.unknown_id < len(tokens), "the unknown token has no such id")

    def tokenizer(self, spec: Spec) -> WordTokenizer:
        return MergedWords(spec, self)

    def portable(self, spec: Spec) -> Merging:
        if not spec.pre_tokenizers or not isinstance(spec.pre_tokenizers[-1], ByteLevel):
            raise not_portable("a BPE model that doesn't follow the pre-tokenizer ByteLevel")
        merging = Merging(spec.tokens, self.ranks, self.ignores_merges)
        if merging.unknown_bytes and (self.ignores_merges or self.unknown_id is not None):
            raise not_portable("a BPE model whose vocabulary lacks some bytes, if it has an unk_token or ignore_merges")
        return merging


@dataclass(frozen=True)
class BPEWithBytes(BPE):
    """With byte fallback: no character is unknown."""

    reads = ()

    def portable(self, spec: Spec) -> Merging:
        raise not_portable("a BPE model with byte_fallback")


def _can_fall_back(vocabulary: dict[str, int], merges: dict[tuple[str, str], int]) -> bool:
    """Whether every unknown character has tokens for its bytes, or none has. Anything in between is refused."""
    present = {byte_token(byte) for byte in range(256)} & vocabulary.keys()
    if not present:
        return False
    needed = [byte for byte in range(0x80) if chr(byte) not in vocabulary] + [*range(0x80, 0xC0), *range(0xC2, 0xF5)]
    if missing := [byte_token(byte) for byte in needed if byte_token(byte) not in present]:
        raise unsupported(f"a BPE model with byte_fallback whose vocabulary lacks some bytes, such as {missing[0]}")
    if any(left in present or right in present for left, right in merges):
        raise unsupported("a BPE model with byte_fallback that merges its bytes")
    return True


def _last_merge(token: str, merges: dict[tuple[str, str], int]) -> int:
    symbols = list(token)
    rank = 0 if token else _NEVER_MADE
    none = len(merges)
    while len(symbols) > 1:
        ranks = [merges.get(pair, none) for pair in itertools.pairwise(symbols)]
        if (rank := min(ranks)) == none:
            return _NEVER_MADE
        place = ranks.index(rank)
        symbols[place : place + 2] = [symbols[place] + symbols[place + 1]]
    return rank


class MergedWords(SegmentTokenizer):
    def __init__(self, spec: Spec, model: BPE) -> None:
        super().__init__(spec)
        self._model = model
        self._tokens = spec.tokens
        self.steps = steps_of(spec.pre_tokenizers)
        # Bytes are spelled late, and only those that the kernel gets.
        self._speller: ByteSpeller | None = None
        if self.steps and isinstance(last := self.steps[-1], ByteSpeller):
            self._speller = last
            self.steps.pop()
        self._splitter = last_splitter(self.steps)
        made = [token if rank != _NEVER_MADE else None for token, rank in zip(spec.tokens, model.ranks, strict=True)]
        self._made = self._as_segments(made)

        known = {token for token in made if token and len(token) == 1}
        has_unknown = not (self._speller and known.issuperset(ALPHABET))
        self._has_fallback = has_unknown and isinstance(model, BPEWithBytes)
        self.has_tokenless_words = has_unknown and model.unknown_id is None and not self._has_fallback
        keeps_positions = self.has_tokenless_words or not has_unknown
        self._kernel, self._unknown_piece, respelling = bpe_kernel(made, model.ranks, keeps_positions)
        if self._has_fallback:
            self._byte_ids = byte_ids(spec.tokens)
            self._only_unknown = CharacterTable(dict.fromkeys(map(ord, known), ""))
            if not self._speller:  # Line breaks and the like are then looked up, as other single tokens are.
                self._made |= {bytes([byte]): self._byte_ids[byte] for byte in range(0x80) if chr(byte) not in known}
        self._filter = None
        if has_unknown:
            table = {ord(char): char.translate(respelling) for char in known}
            self._filter = ByTable(CharacterTable(table, "" if self.has_tokenless_words else self._unknown_piece))

        # What is dropped or fused ties its neighbours together, so a cut there needs a known character on each side.
        is_tied = has_unknown and not self._has_fallback and (self.has_tokenless_words or model.fuses_unknown)
        cuttable = [byte for byte in range(256) if not is_tied or bytes([byte]) in self._made]
        self._cuts = constant(cuts_between(list(self._made), cuttable).ravel())

    def segments(self, texts: tf.Tensor, wanted: Wanted) -> Segments:
        needs_whole_words = self._model.ignores_merges or (self.has_tokenless_words and wanted.offsets)
        return self._splitter.segments(texts, None if needs_whole_words else self._cuts)

    def single_tokens(self) -> dict[bytes, int]:
        return self._as_segments(self._tokens) if self._model.ignores_merges else self._made

    def by_kernel(self, segments: tf.Tensor, wanted: Wanted) -> Rows:
        if not self._model.ignores_merges:
            return self._merged(segments, wanted)
        ids, is_token = self._missed_tokens(segments)
        whole = {"ids": ids, "first": tf.zeros_like(ids), "last": tf.strings.length(segments) - 1}
        others = true_indices(~is_token)
        merged = self._merged(gather(segments, others), wanted)
        return splice(wanted._replace(words=False).pick(whole), others, merged, tf.range(tf.size(others)))

    @functools.cached_property
    def _missed_tokens(self) -> AllSegments:
        return AllSegments(self.whole_segments.missed)

    def _merged(self, segments: tf.Tensor, wanted: Wanted) -> Rows:
        spelled = self._speller.rewrite(Texts(segments), wanted.offsets) if self._speller else Rewritten(segments)
        # The reference counts positions as if the characters that it drops weren't there, and so does the kernel.
        follows_sources = wanted.offsets and not self.has_tokenless_words
        known = (
            self._filter.rewrite(Texts(spelled.texts), follows_sources) if self._filter else Rewritten(spelled.texts)
        )
        words = known.texts
        if self.has_tokenless_words and wanted.words:
            words = tf.where(tf.equal(words, b""), self._unknown_piece, words)
        ids, splits, starts, ends = self._kernel(words, wanted.offsets)
        fields = {"ids": ids}
        if wanted.offsets:
            ends = (
                tf.minimum(ends, gather(tf.strings.length(spelled.texts), row_ids(splits)))
                if self.has_tokenless_words
                else ends
            )
            fields |= {"first": starts, "last": ends - 1}
        tokens = Rows(wanted._replace(words=False).pick(fields), splits)
        if self._has_fallback:
            tokens = self._with_bytes(tokens, spelled.texts)
        elif self._filter:
            placeholder = len(self._tokens)
            unknown_id = self._model.unknown_id
            tokens = fuse_unknown(tokens, placeholder) if self._model.fuses_unknown else tokens
            ids = tokens.fields["ids"]
            tokens.fields["ids"] = tf.where(
                tf.equal(ids, placeholder), NO_TOKEN if unknown_id is None else unknown_id, ids
            )
        return trace_back(trace_back(tokens, known), spelled)

    def _with_bytes(self, tokens: Rows, segments: tf.Tensor) -> Rows:
        """Each unknown character has left one placeholder among the tokens, so both are in the same order."""
        places = true_indices(tf.equal(tokens.fields["ids"], len(self._tokens)))

        def spelled_out() -> Rows:
            data = bytes_of_all(self._only_unknown.apply(segments))
            splits = tf.concat([true_indices(tf.not_equal(data // 64, 0b10)), tf.shape(data)], 0)
            return with_bytes(tokens, places, gather(self._byte_ids, data), splits, tf.range(tf.size(places)))

        return branch(tf.size(places) > 0, spelled_out, lambda: tokens)

    def _as_segments(self, tokens: Sequence[str | None]) -> dict[bytes, int]:
        spell = bytes_of if self._speller else str.encode
        return {segment: token_id for token_id, token in enumerate(tokens) if token and (segment := spell(token))}
