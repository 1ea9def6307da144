"""Greedy search and sampling: one sequence for each prompt."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.generation.problem import NO_TOKEN, Problem, Result, Step, is_among, loop, with_token
from tensorpiece.generation.processors import processed
from tensorpiece.generation.settings import FEW_CANDIDATES, NO_SEED, Search


class _State(NamedTuple):
    step: tf.Tensor  # How many new tokens the longest row has.
    tokens: tf.Tensor  # `[rows, width]`
    counts: tf.Tensor  # `[rows]`
    is_open: tf.Tensor  # `[rows]`: False once a row has ended.
    cache: Any


def sample(step: Step, cache: Any, problem: Problem, search: Search) -> Result:
    def add_token(state: _State) -> _State:
        column = problem.prompt_width + state.step
        # A row that has ended goes on with the token 0, whose logits nothing reads.
        logits, cache = step(tf.maximum(tf.gather(state.tokens, column - 1, axis=1), 0), state.cache, column - 1)
        scores = processed(logits, state.tokens, state.step, problem, search)
        if search.do_sample:
            chosen = _drawn(scores, tf.gather(problem.draws, state.step, axis=1), problem.numbers, search)
        else:
            chosen = tf.argmax(scores, 1, tf.int32)
        return _State(
            step=state.step + 1,
            tokens=with_token(state.tokens, column, tf.where(state.is_open, chosen, NO_TOKEN)),
            counts=state.counts + tf.cast(state.is_open, tf.int32),
            is_open=state.is_open & ~is_among(chosen, search.end_tokens) & (state.step + 1 < problem.limits),
            cache=cache,
        )

    start = _State(tf.constant(0), problem.tokens, tf.zeros_like(problem.limits), problem.limits > 0, cache)
    end = loop(lambda state: tf.reduce_any(state.is_open), add_token, start)
    return Result(end.tokens, end.counts)


def _drawn(scores: tf.Tensor, draws: tf.Tensor, numbers: dict[str, tf.Tensor], search: Search) -> tf.Tensor:
    """For each row, the token in whose share of the cumulative probability its draw falls."""
    count = scores.shape[-1] if search.sorts_all_tokens else min(FEW_CANDIDATES, scores.shape[-1])
    scores, candidates = tf.math.top_k(scores, count)
    top_k = tf.where(numbers["top_k"] > 0, tf.minimum(numbers["top_k"], count), count)
    scores = tf.where(scores < tf.gather(scores, top_k - 1, axis=1)[:, None], -np.inf, scores)
    probabilities = tf.nn.softmax(scores / numbers["temperature"])
    # A token stays if the likelier ones don't reach `top_p` without it. The likeliest always does.
    is_kept = (tf.cumsum(probabilities, 1, exclusive=True) < numbers["top_p"]) | (numbers["top_p"] >= 1)
    totals = tf.cumsum(tf.where(is_kept | (tf.range(count) < 1), probabilities, 0), 1)
    places = tf.math.count_nonzero(totals < draws[:, None] * totals[:, -1:], 1, dtype=tf.int32)
    return tf.gather(candidates, tf.minimum(places, count - 1), batch_dims=1)


def draws_for(seed: tf.Tensor, row_numbers: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """`[rows, steps]` numbers from 0 to 1. They depend on the seed and the row's number, and not on its batch."""
    seed = tf.where(tf.equal(seed, NO_SEED), tf.random.uniform([], maxval=2**62, dtype=tf.int64), seed)

    def of_row(number: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform([steps], tf.stack([seed, number]))

    draws = tf.map_fn(of_row, tf.cast(row_numbers, tf.int64), fn_output_signature=tf.float32, infer_shape=False)
    return tf.reshape(draws, [tf.size(row_numbers), steps])
