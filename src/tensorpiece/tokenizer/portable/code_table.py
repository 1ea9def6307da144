"""Looks code points up in small tables."""

import functools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import constant
from tensorpiece.common.rows import gather
from tensorpiece.tokenizer.spec import CODE_POINTS, Ranges

_BLOCK = 128


class CodeTable:
    """A number for each code point, and `beyond` for all higher codes.

    Most blocks of 128 code points are alike, and are stored once.
    """

    def __init__(self, values: np.ndarray, beyond: int = 0) -> None:
        blocks = np.append(values, [beyond] * _BLOCK).astype(np.int32).reshape(-1, _BLOCK)
        numbers: dict[bytes, int] = {}
        places = np.array([numbers.setdefault(block.tobytes(), len(numbers)) for block in blocks])
        self._values = constant(np.frombuffer(b"".join(numbers), np.int32))
        self._shifts = constant(((places - np.arange(len(blocks))) * _BLOCK).astype(np.int32))

    @classmethod
    def of(cls, values: Mapping[int, int]) -> "CodeTable":
        """A code point that isn't listed gets 0."""
        dense = np.zeros(CODE_POINTS, np.int32)
        dense[list(values)] = list(values.values())
        return cls(dense)

    def __call__(self, codes: tf.Tensor) -> tf.Tensor:
        codes = tf.minimum(codes, CODE_POINTS)
        return gather(self._values, codes + gather(self._shifts, codes // _BLOCK))


def by_ranges(ranges_by_value: Mapping[int, Ranges], default: int = 0) -> np.ndarray:
    """The value of each code point. Of two ranges that have it, the later counts."""
    values = np.full(CODE_POINTS, default, np.int32)
    for value, ranges in ranges_by_value.items():
        for first, last in ranges:
            values[first : last + 1] = value
    return values


def within(ranges: Ranges, codes: tf.Tensor) -> tf.Tensor:
    return _members(ranges)(codes) > 0


@functools.lru_cache(maxsize=32)
def _members(ranges: Ranges) -> CodeTable:
    return CodeTable(by_ranges({1: ranges}))
