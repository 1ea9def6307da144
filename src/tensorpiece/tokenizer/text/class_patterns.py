"""Finds a regex's matches among the classes of a text's characters.

RE2 has other Unicode tables than the reference, and is slow with large sets. So each character becomes one byte, which
tells which of the pattern's sets it is in, and RE2 searches those bytes.
"""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import gather_here, true_indices
from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.spec import CODE_POINTS, Ranges, to_ranges
from tensorpiece.tokenizer.text.splitting import EDGE, OTHER

# Beside `EDGE` and `OTHER`, the labels of a match's first character and of its later ones.
MATCH_START = OTHER + 1
MATCH_REST = OTHER + 2
_OPENING = 0x7E
_CLOSING = 0x7F


class Classes:
    """Characters that are in the same sets share a class. Those in none are `OTHER`."""

    def __init__(self, sets: Mapping[str, Ranges]) -> None:
        memberships = np.zeros(CODE_POINTS, np.uint64)
        for bit, ranges in enumerate(sets.values()):
            for first, last in ranges:
                memberships[first : last + 1] |= np.uint64(1 << bit)
        kinds = [int(kind) for kind in np.unique(memberships) if kind]
        self.ranges = {
            OTHER + 1 + number: to_ranges(np.flatnonzero(memberships == kind).tolist())
            for number, kind in enumerate(kinds)
        }
        self.count = OTHER + 1 + len(kinds)
        self._members = {
            name: {OTHER + 1 + number for number, kind in enumerate(kinds) if kind >> bit & 1}
            for bit, name in enumerate(sets)
        }

    def of(self, *names: str) -> set[int]:
        """The classes in any of these sets."""
        return set().union(*(self._members[name] for name in names))

    def other_than(self, *names: str) -> set[int]:
        return set(range(OTHER, self.count)) - self.of(*names)


def any_of(classes: set[int]) -> str:
    return patterns.any_of(to_ranges(classes))


def label_matches(classes: tf.Tensor, pattern: str) -> tf.Tensor:
    """For each character: `MATCH_START`, `MATCH_REST`, `EDGE` or `OTHER`. No match may be empty or hold an `EDGE`."""
    spelled = tf.raw_ops.UnicodeEncode(
        input_values=classes, input_splits=[0, tf.size(classes)], output_encoding="UTF-8"
    )
    marked = tf.strings.regex_replace(spelled[0], pattern, f"{chr(_OPENING)}\\0{chr(_CLOSING)}")
    data = tf.io.decode_raw(marked, tf.uint8)
    opens = tf.cast(tf.equal(data, _OPENING), tf.int32)
    is_inside = tf.cumsum(opens - tf.cast(tf.equal(data, _CLOSING), tf.int32))
    places = true_indices(data < _OPENING)
    labels = OTHER + 2 * gather_here(is_inside, places) - gather_here(opens, tf.maximum(places - 1, 0))
    return tf.where(tf.equal(classes, EDGE), EDGE, labels)
