"""Turns word markers back into spaces."""

from dataclasses import dataclass
from typing import Self

import tensorflow as tf

from tensorpiece.common.rows import opens_row
from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.spec import Decoder, Settings


@dataclass(frozen=True)
class Metaspace(Decoder):
    reads = ("Metaspace",)

    marker: str
    drops_first: bool

    @classmethod
    def read(cls, settings: Settings) -> Self:
        return cls(settings["replacement"], settings["prepend_scheme"] != "never")

    def spell(self, token: bytes, is_first: bool) -> bytes:
        return token.replace(self.marker.encode(), b"" if is_first and self.drops_first else b" ")

    def in_graph(self, tokens: tf.Tensor, splits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        marker = patterns.literal(self.marker)
        if self.drops_first:
            tokens = tf.where(opens_row(splits), tf.strings.regex_replace(tokens, marker, ""), tokens)
        return tf.strings.regex_replace(tokens, marker, " "), splits
