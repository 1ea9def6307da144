"""Turns tokens back into bytes, and those into valid UTF-8."""

from dataclasses import dataclass

import tensorflow as tf

from tensorpiece.tokenizer.spec import Decoder
from tensorpiece.tokenizer.text.pre_tokenizers.byte_level import bytes_of
from tensorpiece.tokenizer.text.repair import repaired


@dataclass(frozen=True)
class ByteLevel(Decoder):
    reads = ("ByteLevel",)

    def spell(self, token: bytes, is_first: bool) -> bytes:
        return bytes_of(token.decode()) or token  # An added token may be outside the alphabet.

    def finish(self, texts: tf.Tensor) -> tf.Tensor:
        return repaired(texts)
