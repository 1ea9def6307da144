"""Finds special and added tokens among letters: the leftmost and longest, as the reference does."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import gather, previous, totals_before, true_indices
from tensorpiece.tokenizer.portable.alphabet import Alphabet
from tensorpiece.tokenizer.portable.trie import Trie, reached
from tensorpiece.tokenizer.spec import AddedToken


class AddedTokenMatcher:
    def __init__(
        self, tokens: Sequence[AddedToken], replacements: Sequence[int], alphabet: Alphabet, is_word: np.ndarray
    ) -> None:
        """`replacements` has a letter for each token, and then one for the end of a text. `is_word` is by letter."""
        entries = {alphabet.spell(token.pattern): number for number, token in reversed(list(enumerate(tokens)))}
        self.opens_token = np.isin(np.arange(alphabet.size), [letters[0] for letters in entries]).astype(np.int32)
        # The end of a text is a match too, so that there always is one.
        self._trie = Trie(entries | {(alphabet.end_of_text,): len(tokens)}, alphabet.size)
        self._replacements = np.array(replacements, np.int32)
        self._is_special = np.array([*(token.special for token in tokens), False])
        self._is_single_word = np.array([*(token.single_word for token in tokens), False])
        self._is_word = is_word.astype(np.int32)

    def replaced(self, values: tf.Tensor, letters: tf.Tensor, split_special_tokens: bool) -> tf.Tensor:
        """`values` has an entry for each letter. A match's first becomes its replacement, and its others become 0."""
        numbers, lengths = self._trie.longest_matches(letters)
        starts = true_indices(lengths > 0)
        ends = starts + gather(lengths, starts)
        numbers = gather(numbers, starts)
        # From each match to the first one that starts at its end or later.
        is_chosen = reached(tf.zeros([1], tf.int32), gather(totals_before(tf.minimum(lengths, 1)), ends))

        # A match that is rejected still hides those within it.
        if split_special_tokens:
            is_chosen &= ~gather(self._is_special, numbers)
        if self._is_single_word.any():
            is_word = gather(self._is_word, letters)
            neighbours = gather(previous(is_word), starts) + gather(tf.pad(is_word, [[0, 1]]), ends)
            is_chosen &= ~(gather(self._is_single_word, numbers) & (neighbours > 0))
        chosen = true_indices(is_chosen)
        starts, ends, numbers = (gather(each, chosen) for each in (starts, ends, numbers))

        new = tf.scatter_nd(tf.expand_dims(starts, 1), gather(self._replacements, numbers), tf.shape(values))
        last_ends = gather(tf.pad(ends, [[1, 0]]), tf.cumsum(tf.minimum(new, 1)))
        return tf.where(tf.range(tf.size(values)) < last_ends, new, values)
