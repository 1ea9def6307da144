"""The text stages in plain ops."""

from collections.abc import Sequence

import tensorflow as tf

from tensorpiece.common.rows import Rows, gather, previous, row_ids, true_indices
from tensorpiece.tokenizer.portable.added_tokens import AddedTokenMatcher
from tensorpiece.tokenizer.portable.stream import (
    END_OF_TEXT,
    FIRST_ADDED_TOKEN,
    ORIGIN_FIELDS,
    CharacterMapper,
    PortableStep,
    Stream,
    is_edge,
)
from tensorpiece.tokenizer.portable.text_bytes import END_BYTE, Decoded, TextBytes, decoded
from tensorpiece.tokenizer.spec import Normalizer, PreTokenizer, Spec, not_portable
from tensorpiece.tokenizer.text.models.bpe import BPE
from tensorpiece.tokenizer.text.models.merging import ByteDropper, Merging
from tensorpiece.tokenizer.text.offsets import UNTRIMMED_BYTES, Offsets
from tensorpiece.tokenizer.text.pre_tokenizers.byte_level import ByteLevel
from tensorpiece.tokenizer.text.steps import Table, fused
from tensorpiece.tokenizer.text.tokens import NO_TOKEN, Wanted


class PortablePipeline:
    """The stages of `text.pipeline`, on a `Stream`."""

    def __init__(self, spec: Spec) -> None:
        byte_levels = [part for part in spec.pre_tokenizers if isinstance(part, ByteLevel)]
        if byte_levels and (len(byte_levels) > 1 or not isinstance(spec.model, BPE)):
            raise not_portable("the pre-tokenizer ByteLevel anywhere but right before a BPE model")
        normalizing = _steps_of(spec.normalizers)
        splitting = _steps_of(spec.pre_tokenizers)
        self._model = spec.model.portable(spec)
        self._unknown_bytes = self._model.unknown_bytes if isinstance(self._model, Merging) else []
        if self._unknown_bytes:
            splitting.append(ByteDropper(self._unknown_bytes))
        self.steps = [*normalizing, *splitting]
        self._needs_origins = any(getattr(step, "needs_first_character", False) for step in splitting)
        self._offsets = Offsets(spec)
        self._stages: list[tuple[AddedTokenMatcher | None, list[PortableStep]]] = []
        for is_normalized, steps in ((False, normalizing), (True, splitting)):
            tokens = [token for token in spec.added_tokens if token.normalized == is_normalized]
            self._stages.append((AddedTokenMatcher(spec, tokens) if tokens else None, steps))

    def __call__(
        self, texts: tf.Tensor, wanted: Wanted, word_ids: bool = False, offset_unit: str | None = None
    ) -> Rows:
        """Takes strings, and gives what `Pipeline` gives."""
        data = TextBytes(texts).joined(tf.strings.length(texts))
        return self.on_bytes(tf.concat([[END_BYTE], data], 0), wanted, word_ids, offset_unit)

    def on_bytes(self, data: tf.Tensor, wanted: Wanted, word_ids: bool, offset_unit: str | None) -> Rows:
        """`END_BYTE` stands before and after each text."""
        characters = decoded(data)
        stream = Stream(characters.codes, None)
        if offset_unit or self._needs_origins:
            stream = Stream(characters.codes, _own_origins(characters.codes))
        for added_tokens, steps in self._stages:
            if added_tokens is not None:
                stream = added_tokens(stream, wanted.split_special_tokens)
            for step in steps:
                stream = step.portable(stream)
        starts, ids = self._model(stream.codes, wanted.max_word_bytes)

        codes = gather(stream.codes, starts)
        is_added = codes >= FIRST_ADDED_TOKEN
        is_token = is_in_word = is_added | ~is_edge(codes)
        if self._unknown_bytes:  # A word of such bytes has no token, and still counts in the word ids.
            is_token = is_in_word & (is_added | tf.not_equal(ids, NO_TOKEN))
        tokens = true_indices(is_token)
        text_ends = true_indices(tf.equal(codes, END_OF_TEXT))
        splits = gather(tf.cumsum(tf.cast(is_token, tf.int32)), text_ends)

        def opens_word() -> tf.Tensor:
            return tf.cast(is_in_word & (is_added | previous(is_edge(codes))), tf.int32)

        fields = {"ids": gather(tf.where(is_added, codes - FIRST_ADDED_TOKEN, ids), tokens)}
        if wanted.words:
            fields["opens_word"] = gather(opens_word(), tokens)
        if word_ids:
            words = tf.cumsum(opens_word())
            fields["word_ids"] = gather(words, tokens) - gather(gather(words, text_ends), row_ids(splits)) - 1
        if offset_unit:
            of_first = gather(stream.origins, gather(starts, tokens))
            of_last = gather(stream.origins, gather(starts, tokens + 1) - 1)
            origins = {name: of_first[:, column] for column, name in enumerate(ORIGIN_FIELDS)}
            trims = offset_unit != UNTRIMMED_BYTES
            spans = self._offsets.in_characters(fields | origins, origins["first"], of_last[:, 1] + 1, trims)
            if offset_unit != "character":
                spans = {name: _in_bytes(each, row_ids(splits), characters) for name, each in spans.items()}
            fields |= spans
        return Rows(fields, splits)


def _steps_of(components: Sequence[Normalizer | PreTokenizer]) -> list[PortableStep]:
    """Tables that follow each other run as one."""
    steps: list[PortableStep | Table] = []
    for step in (step for component in components for step in component.portable_steps()):
        if isinstance(step, dict) and steps and isinstance(steps[-1], dict):
            steps[-1] = fused(steps[-1], step)
        else:
            steps.append(step)
    return [CharacterMapper(step) if isinstance(step, dict) else step for step in steps]


def _own_origins(codes: tf.Tensor) -> tf.Tensor:
    """Each character is from its own position in its text."""
    is_end = tf.equal(codes, END_OF_TEXT)
    text_starts = gather(true_indices(is_end), tf.cumsum(tf.cast(is_end, tf.int32)) - 1) + 1
    positions = tf.range(tf.size(codes)) - text_starts
    zeros = tf.zeros_like(positions)
    return tf.stack([positions, positions, zeros, zeros], 1)


def _in_bytes(offsets: tf.Tensor, rows: tf.Tensor, characters: Decoded) -> tf.Tensor:
    firsts = tf.expand_dims(gather(true_indices(tf.equal(characters.codes, END_OF_TEXT)), rows) + 1, 1)
    return gather(characters.starts, offsets + firsts) - gather(characters.starts, firsts)
