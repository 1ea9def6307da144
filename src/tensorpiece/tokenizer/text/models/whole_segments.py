"""Looks up the segments that are one token."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import constant
from tensorpiece.common.rows import gather_here

_SLOTS_PER_SEGMENT = 4


class WholeSegments:
    """A hash table of plain tensors. A segment that loses its slot to an earlier one is just not found."""

    def __init__(self, ids: Mapping[bytes, int]) -> None:
        segments = np.array(list(ids), object)
        numbers = np.array(list(ids.values()), np.int32)
        self._slot_count = _SLOTS_PER_SEGMENT * len(segments) + 1
        # Empty slots point to the empty string, which no segment is.
        no_id = numbers.max(initial=0) + 1
        spellings = np.full(no_id + 1, b"", object)
        spellings[numbers] = segments
        slots, firsts = np.unique(self._slots(tf.constant(segments, tf.string)), return_index=True)
        ids_by_slot = np.full(self._slot_count, no_id, np.int32)
        ids_by_slot[slots] = numbers[firsts]
        self._ids = constant(ids_by_slot)
        self._spellings = constant(spellings, tf.string)
        self.missed = {segment: ids[segment] for segment in np.delete(segments, firsts)}

    def __call__(self, segments: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An id for each segment, and whether it is that segment's."""
        ids = gather_here(self._ids, self._slots(segments))
        return ids, tf.equal(gather_here(self._spellings, ids), segments)

    def _slots(self, segments: tf.Tensor) -> tf.Tensor:
        return tf.strings.to_hash_bucket_fast(segments, self._slot_count)


class AllSegments:
    """The same, but it misses nothing: a slower search among sorted hashes."""

    def __init__(self, ids: Mapping[bytes, int]) -> None:
        with tf.init_scope(), tf.device("CPU"):
            segments = tf.constant([b"", *ids], tf.string)
            hashes = self._hashes(segments).numpy()
        if len(set(hashes)) < len(hashes):
            raise ValueError("tensorpiece can't reproduce ignore_merges on a vocabulary whose tokens share a hash.")
        order = np.argsort(hashes)
        self._bounds = constant(hashes[order][:-1])
        self._ids = constant(np.array([0, *ids.values()], np.int32)[order])
        self._spellings = constant(np.array([b"", *ids], object)[order], tf.string)

    def __call__(self, segments: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        places = tf.searchsorted(self._bounds, self._hashes(segments))
        return gather_here(self._ids, places), tf.equal(gather_here(self._spellings, places), segments)

    @staticmethod
    def _hashes(segments: tf.Tensor) -> tf.Tensor:
        return tf.strings.to_hash_bucket_fast(segments, 2**63 - 1)
