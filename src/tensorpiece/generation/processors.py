"""Changes the scores of the next token, in the order of transformers' logits processors."""

import numpy as np
import tensorflow as tf

from tensorpiece.generation.problem import NO_TOKEN, Problem, is_among
from tensorpiece.generation.settings import Search

_NEVER = -np.inf


def processed(scores: tf.Tensor, tokens: tf.Tensor, step: tf.Tensor, problem: Problem, search: Search) -> tf.Tensor:
    """`[rows, vocabulary]` scores for the new token with the number `step`, which follows `[rows, width]` tokens."""
    vocabulary = tf.range(scores.shape[-1])
    if search.penalizes_repetition:
        penalty = problem.numbers["repetition_penalty"]
        penalized = tf.where(scores < 0, scores * penalty, scores / penalty)
        scores = tf.where(_occurs(tokens, scores.shape[-1]), penalized, scores)
    if search.no_repeat_ngram_size:
        banned = _would_repeat(tokens, problem.prompt_width + step, search.no_repeat_ngram_size)
        scores = tf.where(_occurs(banned, scores.shape[-1]), _NEVER, scores)
    if search.end_tokens:
        is_too_early = (step < problem.minimums)[:, None]
        scores = tf.where(is_too_early & np.isin(range(scores.shape[-1]), search.end_tokens), _NEVER, scores)
    if search.forced_first_token is not None:
        # As in transformers, it is forced after a single token, which is a decoder's start token.
        is_first = tf.equal(tf.math.count_nonzero(tokens - NO_TOKEN, 1, keepdims=True), 1)
        scores = tf.where(is_first, tf.where(tf.equal(vocabulary, search.forced_first_token), 0.0, _NEVER), scores)
    if search.forced_last_tokens:
        is_last = tf.equal(step + 1, problem.limits)[:, None]
        scores = tf.where(is_last, tf.where(is_among(vocabulary, search.forced_last_tokens), 0.0, _NEVER), scores)
    return scores


def _occurs(tokens: tf.Tensor, vocabulary_size: int) -> tf.Tensor:
    """`[rows, vocabulary]`: whether each id is among the row's tokens."""
    rows = tf.shape(tokens)[0]
    # One more place in each row takes `NO_TOKEN`.
    places = tf.range(rows)[:, None] * (vocabulary_size + 1) + tokens - NO_TOKEN
    counts = tf.scatter_nd(tf.reshape(places, [-1, 1]), tf.ones([tf.size(places)]), [rows * (vocabulary_size + 1)])
    return tf.reshape(counts, [rows, vocabulary_size + 1])[:, 1:] > 0


def _would_repeat(tokens: tf.Tensor, column: tf.Tensor, size: int) -> tf.Tensor:
    """The tokens that would complete an n-gram for the second time in this column, and `NO_TOKEN` elsewhere.

    With `size=2` and `5 6 7 5`, the last token is 5, and 5 was followed by 6. So the result is `-1 6 -1 -1`.
    """
    width = tf.shape(tokens)[1]
    padded = tf.pad(tokens, [[0, 0], [size, 0]], constant_values=NO_TOKEN)
    for distance in range(1, size):
        before_each = padded[:, size - distance : size - distance + width]
        before_column = tf.gather(padded, column + size - distance, axis=1)[:, None]
        tokens = tf.where(tf.equal(before_each, before_column) & (before_each > NO_TOKEN), tokens, NO_TOKEN)
    return tokens
