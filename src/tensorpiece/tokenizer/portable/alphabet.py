"""Numbers the characters that a tokenizer can tell apart, and looks code points up in small tables."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import gather
from tensorpiece.tokenizer.portable.text_bytes import END_OF_TEXT
from tensorpiece.tokenizer.spec import Ranges

_BLOCK = 128


class Alphabet:
    """A letter is a number from 1. Each character of `texts` has its own, the commonest first.

    All other characters share one for each value of `properties`, which has an entry for each code point. The last
    letters stand for no character: one ends a text, and the `spare` ones follow it.
    """

    def __init__(self, texts: Iterable[str], properties: np.ndarray, spare: int = 0) -> None:
        named = [ord(char) for char, _ in Counter("".join(texts)).most_common()]
        shared, numbers = np.unique(properties, return_inverse=True)
        self.end_of_text = 1 + len(named) + len(shared)
        self.size = self.end_of_text + 1 + spare
        self.of_code = np.append(numbers + 1 + len(named), self.end_of_text).astype(np.int32)
        self.of_code[named] = np.arange(1, len(named) + 1)
        # For each letter. It is 0 for those that stand for no character.
        self.properties = np.zeros(self.size, np.int32)
        self.properties[self.of_code[:END_OF_TEXT]] = properties

    def spell(self, text: str) -> tuple[int, ...]:
        return tuple(int(self.of_code[ord(char)]) for char in text)


def among(ranges: Ranges) -> np.ndarray:
    """1 for each code point in the ranges, and 0 for all others."""
    flags = np.zeros(END_OF_TEXT, np.int32)
    for first, last in ranges:
        flags[first : last + 1] = 1
    return flags


class CodeTable:
    """A number for each code point. Most blocks of 128 are alike, and are stored once."""

    def __init__(self, values: np.ndarray) -> None:
        blocks = np.pad(values, (0, -len(values) % _BLOCK)).reshape(-1, _BLOCK)
        numbers: dict[bytes, int] = {}
        places = np.array([numbers.setdefault(block.tobytes(), len(numbers)) for block in blocks])
        self._values = np.frombuffer(b"".join(numbers), values.dtype).astype(np.int32)
        self._shifts = ((places - np.arange(len(blocks))) * _BLOCK).astype(np.int32)

    def __call__(self, codes: tf.Tensor) -> tf.Tensor:
        return gather(self._values, codes + gather(self._shifts, codes // _BLOCK))
