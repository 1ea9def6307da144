"""Texts as single code points, for the slow steps of normalization that look at neighbouring characters."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import gather, row_ids, slices, totals_before
from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.portable.trie import Trie, codes_of
from tensorpiece.tokenizer.spec import to_ranges
from tensorpiece.tokenizer.text.tokens import Rewritten

# By the number of a character's bytes, less one: the bits that its first byte has set.
_LEADS = np.array([0x00, 0xC0, 0xE0, 0xF0], np.int32)
_LOWEST_CODES = np.array([0, 0x80, 0x800, 0x10000], np.int32)
_PLACE_VALUES = 64 ** np.arange(4, dtype=np.int32)
_ALL_BYTES = np.array([bytes([byte]) for byte in range(256)], object)


class CodePoints(NamedTuple):
    codes: tf.Tensor
    starts: tf.Tensor  # Byte positions, each within its text.
    rows: tf.Tensor


def decode(texts: tf.Tensor) -> CodePoints:
    splits, codes, starts = tf.raw_ops.UnicodeDecodeWithOffsets(input=texts, input_encoding="UTF-8")
    return CodePoints(codes, tf.cast(starts, tf.int32), row_ids(tf.cast(splits, tf.int32)))


def byte_sizes(codes: tf.Tensor) -> tf.Tensor:
    """The bytes of each character in UTF-8, and 0 for -1."""
    return tf.reduce_sum(tf.cast(tf.expand_dims(codes, 1) >= _LOWEST_CODES, tf.int32), 1)


def utf8_bytes(codes: tf.Tensor, sizes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """All bytes of the characters, and the character that each is of."""
    bounds = totals_before(sizes)
    owners = row_ids(bounds)
    # Each byte has six bits of its character, and a first byte all that are left.
    following = gather(bounds[1:] - 1, owners) - tf.range(bounds[-1])
    bits = gather(codes, owners) // gather(_PLACE_VALUES, following)
    is_first = tf.equal(following + 1, gather(sizes, owners))
    return tf.where(is_first, bits + gather(_LEADS, following), bits % 64 + 0x80), owners


def encode(codes: tf.Tensor, sources: tf.Tensor, rows: tf.Tensor, row_count: tf.Tensor) -> Rewritten:
    """Texts of the characters that aren't -1. UnicodeEncode would replace noncharacters such as U+FFFF."""
    sizes = byte_sizes(codes)
    data, owners = utf8_bytes(codes, sizes)
    splits = gather(totals_before(sizes), tf.searchsorted(rows, tf.range(row_count + 1)))
    joined = tf.strings.reduce_join(gather(_ALL_BYTES, data))
    return Rewritten(slices(joined, splits[:-1], splits[1:]), gather(sources, owners), splits)


def any_of(characters: Iterable[str]) -> str:
    return patterns.any_of(to_ranges(set(map(ord, characters))))


class Lookup:
    """A map from sequences of characters to numbers. Any other sequence gives 0."""

    def __init__(self, table: Mapping[str, int]) -> None:
        self._trie = Trie({codes_of(key): number for key, number in table.items()}, missing=0)

    def __call__(self, *codes: tf.Tensor) -> tf.Tensor:
        return self._trie.lookup(*codes)
