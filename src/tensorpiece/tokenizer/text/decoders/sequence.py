"""The decoders that SentencePiece models chain: Replace, ByteFallback, Fuse and Strip."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import (
    gather,
    join_rows,
    lengths_of,
    opens_row,
    previous,
    row_ids,
    totals_before,
    true_indices,
)
from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.spec import Decoder, Settings, require, unsupported
from tensorpiece.tokenizer.text.repair import repaired

BYTE_TOKEN = "<0x[0-9A-Fa-f]{2}>"
_DIGIT_VALUES = np.array(
    [int(chr(code), 16) if re.fullmatch("[0-9A-Fa-f]", chr(code)) else 0 for code in range(128)], np.int32
)
_BYTES = np.array([bytes([byte]) for byte in range(256)], object)


@dataclass(frozen=True)
class Replace(Decoder):
    reads = ("Replace",)

    old: str
    new: str

    def __post_init__(self) -> None:
        require(self.old != "", "Replace has an empty pattern")

    @classmethod
    def read(cls, settings: Settings) -> Self:
        if not settings["pattern"].get("String"):
            raise unsupported(f"the decoder Replace with the pattern {settings['pattern']}")
        return cls(settings["pattern"]["String"], settings["content"])

    def spell(self, token: bytes, is_first: bool) -> bytes:
        return token.replace(self.old.encode(), self.new.encode())

    def in_graph(self, tokens: tf.Tensor, splits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.strings.regex_replace(tokens, patterns.literal(self.old), self.new.replace("\\", "\\\\")), splits


@dataclass(frozen=True)
class ByteFallback(Decoder):
    """A run of tokens such as `<0xC3>` becomes the text of its bytes. If they aren't UTF-8, each becomes U+FFFD."""

    reads = ("ByteFallback",)
    joins_tokens = True

    def in_graph(self, tokens: tf.Tensor, splits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_byte = tf.strings.regex_full_match(tokens, BYTE_TOKEN)
        digits = tf.strings.substr(tf.where(is_byte, tokens, "<0x00>"), 3, 2)
        values = gather(_DIGIT_VALUES, tf.cast(tf.io.decode_raw(tf.strings.reduce_join(digits), tf.uint8), tf.int32))
        spelled = tf.where(is_byte, gather(tf.constant(_BYTES), values[::2] * 16 + values[1::2]), tokens)
        # A run is one token that is no byte, or all the bytes that stand side by side.
        run_starts = true_indices(~(is_byte & previous(is_byte)) | opens_row(splits))
        run_splits = tf.concat([run_starts, splits[-1:]], 0)
        runs = join_rows(spelled, run_splits)
        is_valid = tf.equal(repaired(runs), runs)
        bounds = totals_before(tf.where(is_valid, 1, lengths_of(run_splits)))
        decoded = gather(tf.where(is_valid, runs, "\ufffd"), row_ids(bounds))
        return decoded, gather(bounds, tf.searchsorted(run_starts, splits))


@dataclass(frozen=True)
class Fuse(Decoder):
    reads = ("Fuse",)
    joins_tokens = True

    def in_graph(self, tokens: tf.Tensor, splits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return join_rows(tokens, splits), tf.range(tf.size(splits))


@dataclass(frozen=True)
class Strip(Decoder):
    """Takes up to so many of one character off each end of each token."""

    reads = ("Strip",)

    character: str
    left: int
    right: int

    def __post_init__(self) -> None:
        require(len(self.character) == 1 and 0 <= self.left <= 1000 and 0 <= self.right <= 1000, "Strip is malformed")

    @classmethod
    def read(cls, settings: Settings) -> Self:
        return cls(settings["content"], settings["start"], settings["stop"])

    def spell(self, token: bytes, is_first: bool) -> bytes:
        for _ in range(self.left):
            token = token.removeprefix(self.character.encode())
        for _ in range(self.right):
            token = token.removesuffix(self.character.encode())
        return token

    def in_graph(self, tokens: tf.Tensor, splits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        character = patterns.literal(self.character)
        if self.left:
            tokens = tf.strings.regex_replace(tokens, f"^{character}{{1,{self.left}}}", "", replace_global=False)
        if self.right:
            tokens = tf.strings.regex_replace(tokens, f"{character}{{1,{self.right}}}$", "", replace_global=False)
        return tokens, splits
