"""Compiles any map from code points to strings for the `FastBertNormalize` kernel, and runs it.

The kernel reads a FlatBuffer with a double-array trie keyed by UTF-8 bytes, and a pool of replacements.
A unit of the trie has its label in bits 0-7, "has a value" in bit 8 and an offset from bit 10 up. The child
of unit `i` for byte `b` is at `i ^ offset ^ b`, and its value at `i ^ offset`.
"""

import flatbuffers
import numpy as np
import tensorflow as tf

from tensorpiece.common import internals
from tensorpiece.common.graph import constant
from tensorpiece.tokenizer.spec import CODE_POINTS

REPLACEMENT_CHARACTER = 0xFFFD
_LONGEST_REPLACEMENT = 63
_REPLACES = 1 << 30
_HAS_VALUE = 1 << 8
# Marks values and unused units, so that no byte matches them as a label.
_NOT_A_LABEL = 1 << 31
_CONTINUATIONS = np.arange(0x80, 0xC0)


class CharacterTable:
    """Rewrites each character of a text. A piece of invalid UTF-8 counts as one U+FFFD.

    Args:
        replacements: Code point -> what it becomes.
        default: What all other characters become. None keeps them.
    """

    def __init__(self, replacements: dict[int, str], default: str | None = None) -> None:
        self._buffer = constant(np.frombuffer(_compile(replacements, default), np.uint8))

    def apply(self, texts: tf.Tensor) -> tf.Tensor:
        return internals.fast_bert_normalize(texts, self._buffer, get_offsets=False)[0]

    def apply_with_sources(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The new texts; for each of their bytes and ends, its position in the old text; and row splits."""
        texts, sources, splits = internals.fast_bert_normalize(texts, self._buffer, get_offsets=True)
        return texts, tf.cast(sources, tf.int32), tf.cast(splits, tf.int32)


class _Pool:
    """The distinct replacements. Number 0 stands for "keep the character"."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.values = [0]
        self._numbers: dict[str, int] = {}

    def number(self, text: str) -> int:
        if text not in self._numbers:
            encoded = text.encode()
            if len(encoded) > _LONGEST_REPLACEMENT:
                raise ValueError(
                    f"tensorpiece can't reproduce a normalizer that turns one character into {text!a}: "
                    f"the limit is {_LONGEST_REPLACEMENT} bytes."
                )
            self._numbers[text] = len(self.values)
            self.values.append(_REPLACES | len(self.data) << 6 | len(encoded))
            self.data += encoded
        return self._numbers[text]


class _Trie:
    """Lays out the root's block, then the values, then the inner nodes, sharing equal ones.

    A node is known by its base, `i ^ offset`. The kernel stops at the end of a character, so a leaf's base
    is just its value's unit. An inner node is only ever followed by a continuation byte, so two fit in a
    block of 256 units. Its own value is that of a sequence cut off there.
    """

    def __init__(self, values: list[int], invalid: int) -> None:
        self._first_inner = 256 + -(-len(values) // 256) * 256
        self._values = values
        self._invalid = invalid
        self._inner_bases: dict[bytes, int] = {}

    @staticmethod
    def leaves(numbers: np.ndarray | int) -> np.ndarray:
        return np.asarray(numbers, np.int64) + 256

    def parents(self, bases: np.ndarray) -> np.ndarray:
        """The base of the inner node above each 64 `bases`."""
        parents = []
        for children in bases.reshape(-1, 64):
            count = len(self._inner_bases)
            free_base = self._first_inner + count // 2 * 256 + count % 2 * 64
            parents.append(self._inner_bases.setdefault(children.tobytes(), free_base))
        return np.array(parents, np.int64)

    def units(self, root_children: np.ndarray) -> np.ndarray:
        size = self._first_inner + -(-len(self._inner_bases) // 2) * 256
        units = np.full(size, _NOT_A_LABEL, np.int64)
        units[256 : 256 + len(self._values)] |= self._values

        def link(base: int, labels: np.ndarray, children: np.ndarray) -> None:
            slots = base ^ labels
            units[slots] = (slots ^ children) << 10 | _HAS_VALUE | labels

        for children, base in self._inner_bases.items():
            units[base] |= self._values[self._invalid]
            link(base, _CONTINUATIONS, np.frombuffer(children, np.int64))
        units[0] = 0
        link(0, np.arange(1, 256), root_children[1:])
        return units.astype("<u4")


def _compile(replacements: dict[int, str], default: str | None) -> bytes:
    pool = _Pool()
    numbers = np.full(CODE_POINTS, 0 if default is None else pool.number(default), np.int64)
    numbers[np.fromiter(replacements, np.int64)] = [
        0 if text == chr(code) else pool.number(text) for code, text in replacements.items()
    ]
    invalid = int(numbers[REPLACEMENT_CHARACTER]) or pool.number(chr(REPLACEMENT_CHARACTER))

    trie = _Trie(pool.values, invalid)
    leaves = trie.leaves(numbers)
    by_64 = trie.parents(leaves)
    by_4096 = trie.parents(by_64)
    by_262144 = trie.parents(np.pad(by_4096, (0, -len(by_4096) % 64), mode="edge"))
    root = np.full(256, trie.leaves(invalid))
    root[:0x80] = leaves[:0x80]
    root[0xC2:0xE0] = by_64[2:32]
    root[0xE0:0xF0] = by_4096[:16]
    root[0xF0:0xF5] = by_262144

    builder = flatbuffers.Builder()
    trie_vector = builder.CreateNumpyVector(trie.units(root))
    pool_vector = builder.CreateByteVector(bytes(pool.data))
    builder.StartObject(4)
    builder.PrependUOffsetTRelativeSlot(1, trie_vector, 0)
    builder.PrependInt32Slot(2, pool.values[numbers[0]], 0)  # A trie can't hold U+0000.
    builder.PrependUOffsetTRelativeSlot(3, pool_vector, 0)
    builder.Finish(builder.EndObject())
    return bytes(builder.Output())
