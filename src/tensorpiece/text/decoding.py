"""Ids back to text."""

import numpy as np
import tensorflow as tf

from tensorpiece.graph import constant
from tensorpiece.kernels import patterns
from tensorpiece.rows import Rows, join_rows, row_ids, select, take
from tensorpiece.spec import Spec

# The reference's clean-up, in its order. Only its WordPiece decoder has the rule for "do not".
_TOKEN_RULES = (
    *((f" {ending}", ending) for ending in (".", "?", "!", ",")),
    (" ' ", "'"),
    *((f" {ending}", ending) for ending in ("n't", "'m")),
    (" do not", " don't"),
    *((f" {ending}", ending) for ending in ("'s", "'ve", "'re")),
)
_TEXT_RULES = tuple(rule for rule in _TOKEN_RULES if rule[0] != " do not")


class Decoder:
    def __init__(self, spec: Spec) -> None:
        spellings = spec.spellings()
        forms = [_forms(spec, token or "") for token in spellings]
        self._size, self._cleans_text = len(spellings), spec.decoding.cleans_text
        # For each id, its text at the start of a row and then elsewhere.
        self._forms = constant([form for pair in forms for form in pair], tf.string)
        special = {token.content for token in spec.added_tokens if token.special}
        # The entry past the last id stands for every id outside the vocabulary.
        self._exists = constant(np.array([*(token is not None for token in spellings), False]))
        self._is_plain = constant(np.array([*(t is not None and t not in special for t in spellings), False]))

    def __call__(self, ids: tf.Tensor, splits: tf.Tensor, skip_special_tokens: bool) -> tf.Tensor:
        ids = tf.cast(ids, tf.int64)
        ids = tf.cast(tf.where((ids >= 0) & (ids < self._size), ids, self._size), tf.int32)
        is_shown = take(self._is_plain if skip_special_tokens else self._exists, ids)
        fields, splits = select(Rows({"ids": ids}, splits), is_shown)
        is_later = tf.range(splits[-1]) > take(splits, row_ids(splits))
        texts = join_rows(take(self._forms, 2 * fields["ids"] + tf.cast(is_later, tf.int32)), splits)
        for old, new in _TEXT_RULES if self._cleans_text else ():
            texts = tf.strings.regex_replace(texts, patterns.literal(old), new)
        return texts


def _forms(spec: Spec, token: str) -> tuple[str, str]:
    first, later = token, f" {token}"
    if spec.decoding.joins_pieces and spec.unigram:
        first, later = (token.replace(spec.unigram.word_marker, space) for space in ("", " "))
    elif spec.decoding.joins_pieces and spec.wordpiece and token.startswith(spec.wordpiece.prefix):
        later = token.removeprefix(spec.wordpiece.prefix)
    if spec.decoding.cleans_tokens and not token.isalnum():
        for old, new in _TOKEN_RULES:
            first, later = first.replace(old, new), later.replace(old, new)
    return first, later
