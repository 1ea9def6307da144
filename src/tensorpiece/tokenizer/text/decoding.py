"""Ids back to text."""

import re

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import constant
from tensorpiece.common.rows import Rows, gather, join_rows, opens_row, select
from tensorpiece.tokenizer.spec import Spec
from tensorpiece.tokenizer.text.decoders.sequence import BYTE_TOKEN, ByteFallback, Fuse, Strip


class Decoding:
    def __init__(self, spec: Spec) -> None:
        spellings = spec.spellings()
        self._decoders = spec.decoders
        self._size = len(spellings)
        # For each id, its text at the start of a row and then elsewhere.
        forms = [(token or "").encode() for token in spellings for _ in range(2)]
        joining = [number for number, decoder in enumerate(spec.decoders) if decoder.joins_tokens]
        spelling_count = min(joining, default=len(spec.decoders))
        self._in_graph = spec.decoders[spelling_count:]
        for decoder in spec.decoders[:spelling_count]:
            forms = [decoder.spell(form, index % 2 == 0) for index, form in enumerate(forms)]
        self._forms = constant(np.array(forms, object), tf.string)
        special = {token.content for token in spec.added_tokens if token.special}
        # The entry past the last id stands for every id outside the vocabulary.
        self._exists = constant(np.array([*(token is not None for token in spellings), False]))
        self._is_plain = constant(np.array([*(t is not None and t not in special for t in spellings), False]))

    def __call__(self, ids: tf.Tensor, splits: tf.Tensor, skip_special_tokens: bool) -> tf.Tensor:
        ids = tf.cast(ids, tf.int64)
        ids = tf.cast(tf.where((ids >= 0) & (ids < self._size), ids, self._size), tf.int32)
        is_shown = gather(self._is_plain if skip_special_tokens else self._exists, ids)
        fields, splits = select(Rows({"ids": ids}, splits), is_shown)
        tokens = gather(self._forms, 2 * fields["ids"] + tf.cast(~opens_row(splits), tf.int32))
        for decoder in self._in_graph:
            tokens, splits = decoder.in_graph(tokens, splits)
        texts = join_rows(tokens, splits)
        for decoder in self._decoders:
            texts = decoder.finish(texts)
        return texts


def token_bytes(spec: Spec) -> list[bytes]:
    """What each id adds to a text that has begun. It may be a part of a character."""
    forms = [(token or "").encode() for token in spec.spellings()]
    is_fused = False
    for decoder in spec.decoders:
        is_fused |= isinstance(decoder, Fuse)
        if isinstance(decoder, ByteFallback):
            forms = [bytes([int(form[3:5], 16)]) if re.fullmatch(BYTE_TOKEN.encode(), form) else form for form in forms]
        elif not (isinstance(decoder, Fuse | Strip) and is_fused):  # It then strips only the ends of the whole text.
            forms = [decoder.spell(form, is_first=False) for form in forms]
    return forms
