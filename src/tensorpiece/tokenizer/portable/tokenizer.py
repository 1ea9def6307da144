"""The whole portable tokenizer, and what it refuses."""

from collections.abc import Sequence

import tensorflow as tf

from tensorpiece.common.graph import checked
from tensorpiece.common.rows import Rows, gather, previous, row_ids, true_indices
from tensorpiece.tokenizer.encoding import Outputs, laid_out
from tensorpiece.tokenizer.options import Options, require_pad_token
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
from tensorpiece.tokenizer.text.offsets import Offsets
from tensorpiece.tokenizer.text.pre_tokenizers.byte_level import ByteLevel
from tensorpiece.tokenizer.text.routing import Limits, sizes_within_limits
from tensorpiece.tokenizer.text.steps import Table, fused

UNEQUAL_PAIRS = "text and text_pair must be equally many."


class PortableTokenizer:
    """The stages of `text.pipeline`, on a `Stream`."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        byte_levels = [part for part in spec.pre_tokenizers if isinstance(part, ByteLevel)]
        if byte_levels and (len(byte_levels) > 1 or not isinstance(spec.model, BPE)):
            raise not_portable("the pre-tokenizer ByteLevel anywhere but right before a BPE model")
        normalizing = _steps_of(spec.normalizers)
        splitting = _steps_of(spec.pre_tokenizers)
        self._model = spec.model.portable(spec)
        self._needs_origins = any(getattr(step, "needs_first_character", False) for step in splitting)
        self._offsets = Offsets(spec)
        self._stages: list[tuple[AddedTokenMatcher | None, list[PortableStep]]] = []
        for is_normalized, steps in ((False, normalizing), (True, splitting)):
            tokens = [token for token in spec.added_tokens if token.normalized == is_normalized]
            self._stages.append((AddedTokenMatcher(spec, tokens) if tokens else None, steps))

    def encode(self, options: Options, texts: list[TextBytes]) -> Outputs:
        """The outputs for a batch of texts, or for two batches that pair up."""
        is_pair = len(texts) == 2
        options.check(self._spec, is_pair)
        if options.is_split_into_words:
            raise not_portable("`is_split_into_words=True`")
        if options.padding:
            require_pad_token(self._spec)
        tokens = self._tokenize(joined_within_limits(texts, options), options)
        return laid_out(self._spec, options, tf.constant(options.max_length or 0), tokens, is_pair)

    def _tokenize(self, data: tf.Tensor, options: Options) -> Rows:
        characters = decoded(data)
        stream = Stream(characters.codes, None)
        if options.return_offsets_mapping or self._needs_origins:
            stream = Stream(characters.codes, _own_origins(characters.codes))
        for added_tokens, steps in self._stages:
            if added_tokens is not None:
                stream = added_tokens(stream, options.split_special_tokens)
            for step in steps:
                stream = step.portable(stream)
        starts, ids = self._model(stream.codes, options.max_word_bytes)

        codes = gather(stream.codes, starts)
        is_added = codes >= FIRST_ADDED_TOKEN
        is_token = is_added | ~is_edge(codes)
        tokens = true_indices(is_token)
        text_ends = true_indices(tf.equal(codes, END_OF_TEXT))
        splits = gather(tf.cumsum(tf.cast(is_token, tf.int32)), text_ends)
        fields = {"ids": gather(tf.where(is_added, codes - FIRST_ADDED_TOKEN, ids), tokens)}
        if options.return_word_ids:
            words = tf.cumsum(tf.cast(is_token & (is_added | previous(is_edge(codes))), tf.int32))
            fields["word_ids"] = gather(words, tokens) - gather(gather(words, text_ends), row_ids(splits)) - 1
        if options.return_offsets_mapping:
            of_first = gather(stream.origins, gather(starts, tokens))
            of_last = gather(stream.origins, gather(starts, tokens + 1) - 1)
            origins = {name: of_first[:, column] for column, name in enumerate(ORIGIN_FIELDS)}
            spans = self._offsets.in_characters(fields | origins, origins["first"], of_last[:, 1] + 1)
            if options.offset_unit == "byte":
                spans = {name: _in_bytes(each, row_ids(splits), characters) for name, each in spans.items()}
            fields |= spans
        return Rows(fields, splits)


def joined_within_limits(texts: Sequence[TextBytes], options: Options) -> tf.Tensor:
    """The bytes of the first texts, and then those of the second. `END_BYTE` stands before and after each text."""
    sizes = [each.sizes() for each in texts]
    data = tf.concat([[END_BYTE], *(each.joined(own) for each, own in zip(texts, sizes, strict=True))], 0)
    if len(texts) == 2:
        data = checked(data, tf.equal(tf.size(sizes[0]), tf.size(sizes[1])), UNEQUAL_PAIRS)
    return sizes_within_limits(Limits(options.max_text_bytes, options.max_batch_bytes), tf.concat(sizes, 0), data)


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
