"""Splits texts into words, and words wherever no Unigram piece can reach across, as before the comma of `cat,`.

Every tokenization has a boundary there, so each segment can be tokenized alone. Most are then one token.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.graph import constant
from tensorpiece.rows import look_up, previous, row_ids, slices, take, totals_before, true_indices
from tensorpiece.spec import Spec

_SPACE = ord(" ")


class Segments(NamedTuple):
    strings: tf.Tensor  # The first of a word begins with a space.
    opens_word: tf.Tensor
    starts: tf.Tensor  # Byte positions, each within its text. A text's first space is added, at -1.
    splits: tf.Tensor


class Splitter:
    def __init__(self, spec: Spec) -> None:
        pieces = [token for token in spec.tokens if token]
        # Unknown tokens fuse with each other, so a cut needs a known character on each side.
        known = [ord(piece) for piece in pieces if len(piece) == 1 and piece.isascii() and piece != " "]
        can_cut = np.zeros((256, 256), bool)
        can_cut[np.ix_(known, known)] = True
        typed_unknowns = (spec.tokens[spec.unknown_id] or "") * 2
        spelled = np.frombuffer(" ".join([*pieces, typed_unknowns]).encode(), np.uint8)
        can_cut[spelled[:-1], spelled[1:]] = False
        can_cut[:, _SPACE] = True
        self._can_cut = constant(can_cut.ravel())

    def __call__(self, texts: tf.Tensor) -> Segments:
        joined = tf.strings.reduce_join(tf.strings.join([" ", texts]))
        text_starts = totals_before(tf.strings.length(texts) + 1)
        data = tf.cast(tf.io.decode_raw(joined, tf.uint8), tf.int32)
        starts = true_indices(look_up(self._can_cut, previous(data) * 256 + data))
        splits = tf.searchsorted(starts, text_starts)
        return Segments(
            strings=slices(joined, starts, tf.concat([starts, text_starts[-1:]], 0)[1:]),
            opens_word=tf.cast(tf.equal(take(data, starts), _SPACE), tf.int32),
            starts=starts - take(text_starts, row_ids(splits)) - 1,
            splits=splits,
        )
