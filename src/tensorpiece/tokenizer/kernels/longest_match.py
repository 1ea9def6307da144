"""The `FastWordpiece` kernel: greedy longest-match tokenization in linear time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.common import internals
from tensorpiece.common.graph import constant
from tensorpiece.common.rows import slices

CONTINUATION = "##"
LONGEST_TOKEN_BYTES = 256
# The builder uses this byte itself, and the kernel crashes on a vocabulary that has it as a token.
_RESERVED_BYTE = b"\x11"
# Valid UTF-8 has neither of these. A trie can't hold NUL.
_RESERVED_STAND_IN = b"\xff"
_NUL_STAND_IN = b"\xfd"


class Matches(NamedTuple):
    indices: tf.Tensor  # Into the tokens that the kernel was built from.
    splits: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor


class WordMatcher:
    """Segments words into `tokens`. With `split` an input is a text, and without it one word."""

    def __init__(self, tokens: Sequence[str], unknown_index: int, max_bytes: int, split: bool) -> None:
        model = internals.build_fast_wordpiece_model(
            tokens, max_bytes, CONTINUATION, tokens[unknown_index], not split, False
        )
        self._model = constant(np.frombuffer(model, np.uint8))

    def __call__(self, texts: tf.Tensor) -> Matches:
        return _run(texts, self._model)


class SubstringMatcher:
    """Finds `patterns`, leftmost and then longest. Each other byte gets a higher index."""

    def __init__(self, patterns: Sequence[str]) -> None:
        tokens = [pattern.encode().replace(_RESERVED_BYTE, _RESERVED_STAND_IN) for pattern in patterns]
        tokens += sorted({bytes([byte]) for byte in range(1, 256)} - {_RESERVED_BYTE, *tokens})
        model = internals.build_fast_wordpiece_model(tokens, 2**31 - 1, "", b"\xfe", True, False)
        self._model = constant(np.frombuffer(model, np.uint8))

    def __call__(self, text: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> Matches:
        """One row for each of these regions of one text."""
        text = tf.strings.regex_replace(text, _RESERVED_BYTE, _RESERVED_STAND_IN)
        text = tf.strings.regex_replace(text, r"\x00", _NUL_STAND_IN)
        return _run(slices(text, starts, ends), self._model)


def _run(texts: tf.Tensor, model: tf.Tensor) -> Matches:
    _, *outputs = internals.fast_wordpiece_tokenize_with_offsets(texts, model)
    return Matches(*(tf.cast(output, tf.int32) for output in outputs))
