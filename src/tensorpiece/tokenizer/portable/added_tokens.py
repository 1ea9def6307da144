"""Finds special and added tokens in a stream: the leftmost and longest, as the reference does."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import gather, previous, true_indices
from tensorpiece.tokenizer.portable.chains import leftmost
from tensorpiece.tokenizer.portable.code_table import within
from tensorpiece.tokenizer.portable.stream import END_OF_TEXT, FIRST_ADDED_TOKEN, Stream, run_ends, run_starts
from tensorpiece.tokenizer.portable.trie import Trie, codes_of
from tensorpiece.tokenizer.spec import AddedToken, Spec, to_ranges

_FLAGS = ("special", "single_word", "lstrip", "rstrip")


class AddedTokenMatcher:
    """One pass of the reference: over the raw text, or over the normalized one. Each match becomes one code."""

    def __init__(self, spec: Spec, tokens: Sequence[AddedToken]) -> None:
        self._spec = spec
        entries = {codes_of(token.pattern): number for number, token in reversed(list(enumerate(tokens)))}
        self._first_characters = to_ranges({codes[0] for codes in entries})
        # The end of a text is a match too, so that there always is one.
        self._trie = Trie(entries | {(END_OF_TEXT,): len(tokens)}, missing=len(tokens))
        self._codes = np.array([*(FIRST_ADDED_TOKEN + token.id for token in tokens), END_OF_TEXT], np.int32)
        flags = {name: np.array([*(getattr(token, name) for token in tokens), False]) for name in _FLAGS}
        self._flags = {name: values for name, values in flags.items() if values.any()}

    def __call__(self, stream: Stream, split_special_tokens: bool) -> Stream:
        may_open_token = within(self._first_characters, stream.codes)
        return stream.rewritten_if_any(may_open_token, lambda: self._replaced(stream, split_special_tokens))

    def _replaced(self, stream: Stream, split_special_tokens: bool) -> Stream:
        numbers, places, ends = self._accepted(stream.codes, split_special_tokens)
        starts = places
        grown_left = grown_right = tf.zeros_like(places)
        is_white = within(self._spec.whitespace, stream.codes)
        count = tf.size(stream.codes)
        # White space between two tokens goes to the earlier one, even that which opens the later one.
        if "rstrip" in self._flags:
            next_ends = tf.concat([ends, [count]], 0)[1:]
            white_ends = tf.minimum(gather(tf.concat([run_ends(is_white), [count]], 0), ends), next_ends)
            grown_right = tf.where(gather(self._flags["rstrip"], numbers), white_ends - ends, 0)
            ends += grown_right
        if "lstrip" in self._flags:
            floors = tf.minimum(previous(ends), ends - 1)
            white_starts = tf.maximum(gather(previous(run_starts(is_white)), places), floors)
            starts = tf.where(gather(self._flags["lstrip"], numbers), white_starts, places)
            grown_left = tf.maximum(places - starts, 0)

        def marked(indices: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
            return tf.scatter_nd(tf.expand_dims(indices, 1), values, [count + 1])[:-1]

        # A match's first character stays, and points to its new entry behind the stream. The others go.
        ones = tf.ones_like(places)
        is_covered = tf.cumsum(marked(starts, ones) - marked(ends, ones)) > 0
        moves = marked(places, count + tf.range(tf.size(places)) - places)
        indices = gather(tf.range(count) + moves, true_indices(~is_covered | (moves > 0)))
        origins = stream.origins
        if origins is not None:
            new = [gather(origins[:, 0], starts), gather(origins[:, 1], ends - 1), grown_left, grown_right]
            origins = tf.concat([origins, tf.stack(new, 1)], 0)
        return Stream(tf.concat([stream.codes, gather(self._codes, numbers)], 0), origins).at(indices)

    def _accepted(self, codes: tf.Tensor, split_special_tokens: bool) -> list[tf.Tensor]:
        """The number, start and end of each match. A match that is rejected still hides those within it."""
        numbers, lengths = self._trie.longest_matches(codes)
        starts = leftmost(lengths)
        ends = starts + gather(lengths, starts)
        numbers = gather(numbers, starts)
        is_accepted = numbers >= 0
        if split_special_tokens and "special" in self._flags:
            is_accepted &= ~gather(self._flags["special"], numbers)
        if "single_word" in self._flags:
            is_word = tf.concat([[False], within(self._spec.word_characters, codes), [False]], 0)
            touches_word = gather(is_word, starts) | gather(is_word, ends + 1)
            is_accepted &= ~(touches_word & gather(self._flags["single_word"], numbers))
        accepted = true_indices(is_accepted)
        return [gather(values, accepted) for values in (numbers, starts, ends)]
