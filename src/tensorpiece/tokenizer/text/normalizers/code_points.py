"""Texts as single code points, for the slow steps of normalization that look at neighbouring characters."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import constant
from tensorpiece.common.rows import gather, row_ids, slices, totals_before
from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.spec import Ranges, to_ranges
from tensorpiece.tokenizer.text.tokens import Rewritten

# By the number of a character's bytes, less one: the bits that its first byte has set.
_LEADS = np.array([0x00, 0xC0, 0xE0, 0xF0], np.int32)
_ALL_BYTES = np.array([bytes([byte]) for byte in range(256)], object)


class CodePoints(NamedTuple):
    codes: tf.Tensor
    starts: tf.Tensor  # Byte positions, each within its text.
    rows: tf.Tensor


def decode(texts: tf.Tensor) -> CodePoints:
    splits, codes, starts = tf.raw_ops.UnicodeDecodeWithOffsets(input=texts, input_encoding="UTF-8")
    return CodePoints(codes, tf.cast(starts, tf.int32), row_ids(tf.cast(splits, tf.int32)))


def byte_sizes(codes: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.Bucketize(input=codes, boundaries=[0, 0x80, 0x800, 0x10000])


def encode(codes: tf.Tensor, sources: tf.Tensor, rows: tf.Tensor, row_count: tf.Tensor) -> Rewritten:
    """Texts of the characters that aren't -1. UnicodeEncode would replace noncharacters such as U+FFFF."""
    sizes = byte_sizes(codes)
    bounds = totals_before(sizes)
    owners = row_ids(bounds)
    # Each byte has six bits of its character, and a first byte all that are left.
    following = gather(bounds[1:] - 1, owners) - tf.range(bounds[-1])
    bits = tf.bitwise.right_shift(gather(codes, owners), 6 * following)
    is_first = tf.equal(following + 1, gather(sizes, owners))
    data = tf.where(is_first, bits + gather(_LEADS, following), bits % 64 + 0x80)
    splits = gather(bounds, tf.searchsorted(rows, tf.range(row_count + 1)))
    joined = tf.strings.reduce_join(gather(_ALL_BYTES, data))
    return Rewritten(slices(joined, splits[:-1], splits[1:]), gather(sources, owners), splits)


def any_of(characters: Iterable[str]) -> str:
    return patterns.any_of(to_ranges(set(map(ord, characters))))


def within(ranges: Ranges, codes: tf.Tensor) -> tf.Tensor:
    bounds = [-2, -1, *(bound for first, last in ranges for bound in (first, last + 1))]
    return tf.equal(tf.searchsorted(bounds, codes, side="right") % 2, 1)


class Lookup:
    """A map from sequences of up to three characters to numbers. Any other sequence gives 0."""

    def __init__(self, table: Mapping[str, int]) -> None:
        entries = sorted((sum(ord(char) << 21 * i for i, char in enumerate(key)), n) for key, n in table.items())
        keys, values = zip(*entries, (2**63 - 1, 0), strict=True)
        self._keys = constant(keys, tf.int64)
        self._values = constant(values, tf.int32)

    def __call__(self, *codes: tf.Tensor) -> tf.Tensor:
        keys = tf.add_n([tf.cast(code, tf.int64) * 2 ** (21 * i) for i, code in enumerate(codes)])
        positions = tf.searchsorted(self._keys, keys)
        return tf.where(tf.equal(gather(self._keys, positions), keys), gather(self._values, positions), 0)
