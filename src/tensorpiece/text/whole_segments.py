"""Looks up the segments that are one token, which spares the slow SentencePiece kernel most of a text."""

import numpy as np
import tensorflow as tf

from tensorpiece.graph import constant
from tensorpiece.rows import look_up

_SLOTS_PER_SEGMENT = 4


class WholeSegments:
    """A hash table of plain tensors. A segment that loses its slot to another is just not found."""

    def __init__(self, segments: np.ndarray, ids: np.ndarray) -> None:
        self._slot_count = _SLOTS_PER_SEGMENT * len(segments) + 1
        # Empty slots point to the empty string, which no segment is.
        no_id = ids.max(initial=0) + 1
        spellings = np.full(no_id + 1, b"", object)
        spellings[ids] = segments
        slots, firsts = np.unique(self._slots(segments), return_index=True)
        ids_by_slot = np.full(self._slot_count, no_id, np.int32)
        ids_by_slot[slots] = ids[firsts]
        self._ids, self._spellings = constant(ids_by_slot), constant(spellings, tf.string)

    def __call__(self, segments: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An id for each segment, and whether it is that segment's."""
        ids = look_up(self._ids, self._slots(segments))
        return ids, tf.equal(look_up(self._spellings, ids), segments)

    def _slots(self, segments: tf.Tensor | np.ndarray) -> tf.Tensor:
        return tf.strings.to_hash_bucket_fast(segments, self._slot_count)
