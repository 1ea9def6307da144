"""Looks up the words that are one token, which spares the slow SentencePiece kernel most of a text."""

import numpy as np
import tensorflow as tf

from tensorpiece.graph import constant
from tensorpiece.rows import take

_SLOTS_PER_WORD = 4


class WholeWords:
    """A hash table of plain tensors. A word that loses its slot to another is just not found."""

    def __init__(self, words: np.ndarray, ids: np.ndarray) -> None:
        self._slot_count = _SLOTS_PER_WORD * len(words) + 1
        # Empty slots point to a space, which no word has.
        no_id = ids.max(initial=0) + 1
        spellings = np.full(no_id + 1, b" ", object)
        spellings[ids] = words
        slots, firsts = np.unique(self._slots(words), return_index=True)
        ids_by_slot = np.full(self._slot_count, no_id, np.int32)
        ids_by_slot[slots] = ids[firsts]
        self._ids, self._spellings = constant(ids_by_slot), constant(spellings, tf.string)

    def __call__(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An id for each word, and whether it is that word's."""
        ids = take(self._ids, self._slots(words))
        return ids, tf.equal(take(self._spellings, ids), words)

    def _slots(self, words: tf.Tensor | np.ndarray) -> tf.Tensor:
        return tf.strings.to_hash_bucket_fast(words, self._slot_count)
