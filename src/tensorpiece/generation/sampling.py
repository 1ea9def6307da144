"""Greedy search and sampling: one sequence for each prompt."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import concat_loop
from tensorpiece.common.types import Nest
from tensorpiece.generation.problem import (
    NO_TOKEN,
    Ends,
    Problem,
    Result,
    Step,
    goes_on,
    has_nan,
    search_loop,
    with_token,
    with_width,
)
from tensorpiece.generation.processors import processed
from tensorpiece.generation.settings import FEW_CANDIDATES, NO_SEED, Search


class Sampling(NamedTuple):
    """The state of the search."""

    step: tf.Tensor  # How many new tokens the longest row has.
    tokens: tf.Tensor  # `[rows, width]`
    counts: tf.Tensor  # `[rows]`
    is_open: tf.Tensor  # `[rows]`: False once a row has ended.
    saw_nan: tf.Tensor

    @classmethod
    def start(cls, problem: Problem, search: Search) -> "Sampling":
        return cls(
            tf.constant(0), problem.tokens, tf.zeros_like(problem.limits), problem.limits > 0, tf.constant(False)
        )

    def with_width(self, width: tf.Tensor) -> "Sampling":
        return self._replace(tokens=with_width(self.tokens, width))

    def result(self) -> Result:
        return Result(self.tokens, self.counts)

    def advanced(
        self, step: Step, cache: Nest, problem: Problem, search: Search, ends: Ends
    ) -> tuple["Sampling", Nest]:
        """The state and the cache once all rows have ended, or all columns are full."""

        def add_token(both: tuple[Sampling, Nest]) -> tuple[Sampling, Nest]:
            state, cache = both
            column = problem.prompt_width + state.step
            # A row that has ended goes on with the token 0, whose logits nothing reads.
            logits, cache = step(tf.maximum(tf.gather(state.tokens, column - 1, axis=1), 0), cache, column - 1)
            scores = processed(logits, state.tokens, state.step, problem, search)
            if search.do_sample:
                chosen = _drawn(scores, tf.gather(problem.draws, state.step, axis=1), problem, search)
            else:
                chosen = tf.argmax(scores, 1, tf.int32)
            tokens = with_token(state.tokens, column, tf.where(state.is_open, chosen, NO_TOKEN))
            return Sampling(
                step=state.step + 1,
                tokens=tokens,
                counts=state.counts + tf.cast(state.is_open, tf.int32),
                is_open=state.is_open & ~ends(tokens, column) & (state.step + 1 < problem.limits),
                saw_nan=state.saw_nan | has_nan(logits),
            ), cache

        return search_loop(lambda both: goes_on(both[0].is_open, both[0].step, problem), add_token, (self, cache))


def _drawn(scores: tf.Tensor, draws: tf.Tensor, problem: Problem, search: Search) -> tf.Tensor:
    """For each row, the token in whose share of the cumulative probability its draw falls."""
    count = scores.shape[-1] if search.sorts_all_tokens else min(FEW_CANDIDATES, scores.shape[-1])
    scores, candidates = tf.math.top_k(scores, count)
    top_k = tf.where(problem.numbers["top_k"] > 0, tf.minimum(problem.numbers["top_k"], count), count)
    scores = tf.where(scores < tf.gather(scores, top_k - 1, axis=1)[:, None], -np.inf, scores)
    probabilities = tf.nn.softmax(scores / problem.temperatures[:, None])
    top_ps = problem.top_ps[:, None]
    # A token stays if the likelier ones don't reach `top_p` without it. The likeliest always does.
    is_kept = (tf.cumsum(probabilities, 1, exclusive=True) < top_ps) | (top_ps >= 1)
    totals = tf.cumsum(tf.where(is_kept | (tf.range(count) < 1), probabilities, 0), 1)
    places = tf.math.count_nonzero(totals < draws[:, None] * totals[:, -1:], 1, dtype=tf.int32)
    return tf.gather(candidates, tf.minimum(places, count - 1), batch_dims=1)


def draws_for(seeds: tf.Tensor, places: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """`[rows, steps]` numbers from 0 to 1. They depend on each row's seed and place, and not on its batch."""
    # `tf.random.uniform` would bake a global seed into the graph, and an export would repeat itself at each start.
    fresh = tf.raw_ops.RandomUniformInt(shape=tf.shape(seeds), minval=np.int64(0), maxval=np.int64(2**62))
    keys = tf.stack([tf.where(tf.equal(seeds, NO_SEED), fresh, seeds), tf.cast(places, tf.int64)], 1)

    def of_row(row: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return row + 1, tf.random.stateless_uniform([steps], keys[row])

    count = tf.size(seeds)
    return tf.reshape(concat_loop(lambda row: row < count, of_row, tf.constant(0)), [count, steps])
