"""The `FastWordpiece` kernel: greedy longest-match tokenization in linear time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow_text.core.pybinds.pywrap_fast_wordpiece_tokenizer_model_builder import (
    build_fast_wordpiece_model,
)
from tensorflow_text.python.ops.fast_wordpiece_tokenizer import gen_fast_wordpiece_tokenizer

from tensorpiece.graph import constant

CONTINUATION = "##"
LONGEST_TOKEN_BYTES = 256


class Matches(NamedTuple):
    indices: tf.Tensor  # Into the tokens that the kernel was built from.
    splits: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor


class LongestMatch:
    def __init__(self, buffer: bytes) -> None:
        self._buffer = constant(np.frombuffer(buffer, np.uint8))

    @classmethod
    def of_words(cls, tokens: Sequence[str], unknown_index: int, max_bytes: int, split: bool) -> "LongestMatch":
        """Segments each word into `tokens`. With `split` an input is a text, and without it one word."""
        unknown = tokens[unknown_index]
        return cls(build_fast_wordpiece_model(tokens, max_bytes, CONTINUATION, unknown, not split, False))

    @classmethod
    def of_substrings(cls, patterns: Sequence[bytes]) -> "LongestMatch":
        """Finds `patterns` anywhere, leftmost and then longest. Each other byte gets a higher index."""
        taken = set(patterns)
        other_bytes = [bytes([byte]) for byte in range(1, 256) if bytes([byte]) not in taken]
        return cls(build_fast_wordpiece_model([*patterns, *other_bytes], 2**31 - 1, "", b"\xff", True, False))

    def __call__(self, texts: tf.Tensor) -> Matches:
        _, *outputs = gen_fast_wordpiece_tokenizer.fast_wordpiece_tokenize_with_offsets(texts, self._buffer)
        return Matches(*(tf.cast(output, tf.int32) for output in outputs))
