"""Beam search, with the scores and the rules for stopping that transformers has."""

from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.types import Nest
from tensorpiece.generation.problem import (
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
from tensorpiece.generation.settings import Search

# Added to a score, it puts a sequence behind all that may be chosen.
_OUT = -1e9


class _Finished(NamedTuple):
    """Each prompt's best sequences that have ended, with the best first."""

    tokens: tf.Tensor  # `[rows, beams, width]`
    scores: tf.Tensor  # `[rows, beams]`: log-probabilities, divided by a power of the length.
    counts: tf.Tensor  # `[rows, beams]`: new tokens. 0 marks a place that is still free.


class Beams(NamedTuple):
    """The state of the search. Its cache has `rows * beams` rows."""

    step: tf.Tensor
    tokens: tf.Tensor  # `[rows, beams, width]`: the sequences that go on.
    scores: tf.Tensor  # `[rows, beams]`: their log-probabilities.
    finished: _Finished
    is_open: tf.Tensor  # `[rows]`: False once a prompt's result is final.
    saw_nan: tf.Tensor

    @classmethod
    def start(cls, problem: Problem, search: Search) -> "Beams":
        beams = search.num_beams
        rows = tf.shape(problem.tokens)[0]
        tokens = tf.tile(problem.tokens[:, None], [1, beams, 1])
        return cls(
            step=tf.constant(0),
            tokens=tokens,
            # All beams start alike, so only the first may be continued.
            scores=tf.tile([[0.0] + [_OUT] * (beams - 1)], [rows, 1]),
            finished=_Finished(tokens, tf.fill([rows, beams], _OUT), tf.zeros([rows, beams], tf.int32)),
            is_open=problem.limits > 0,
            saw_nan=tf.constant(False),
        )

    def with_width(self, width: tf.Tensor) -> "Beams":
        finished = self.finished._replace(tokens=with_width(self.finished.tokens, width))
        return self._replace(tokens=with_width(self.tokens, width), finished=finished)

    def result(self) -> Result:
        return Result(self.finished.tokens[:, 0], self.finished.counts[:, 0])

    def advanced(self, step: Step, cache: Nest, problem: Problem, search: Search, ends: Ends) -> tuple["Beams", Nest]:
        """In each step, every beam is continued by every token, and the best of those are the candidates.

        With two beams and the candidates `ab` -1, `a.` -2, `cd` -3 and `c.` -4, where `.` ends a text: `ab` and `cd` go
        on, and `a.` is finished. `c.` is dropped, since only the best two candidates may finish.
        """
        beams = search.num_beams
        rows = tf.shape(problem.tokens)[0]
        prompts = tf.range(rows * beams) // beams
        by_beam = problem._replace(
            limits=tf.gather(problem.limits, prompts), minimums=tf.gather(problem.minimums, prompts)
        )
        # Enough that `beams` of them go on, even if each beam's best tokens are all end tokens.
        candidate_count = max(2, 1 + len(search.end_tokens)) * beams

        def add_token(both: tuple[Beams, Nest]) -> tuple[Beams, Nest]:
            state, cache = both
            column = problem.prompt_width + state.step
            flat_tokens = tf.reshape(state.tokens, [rows * beams, tf.shape(state.tokens)[2]])
            logits, cache = step(tf.maximum(tf.gather(flat_tokens, column - 1, axis=1), 0), cache, column - 1)
            vocabulary = logits.shape[-1]
            scores = processed(tf.nn.log_softmax(logits), flat_tokens, state.step, by_beam, search)
            scores = tf.reshape(scores + tf.reshape(state.scores, [-1, 1]), [rows, beams * vocabulary])

            scores, places = tf.math.top_k(scores, candidate_count)
            parents = places // vocabulary
            new_tokens = places % vocabulary
            candidates = with_token(_pick(state.tokens, parents), column, new_tokens)
            count = state.step + 1
            has_ended = ends(candidates, column) | (count >= problem.limits)[:, None]

            may_finish = has_ended & (tf.range(candidate_count) < beams) & state.is_open[:, None]
            finished = _best(state.finished, candidates, scores / _penalty(count, problem), may_finish, count)
            scores, chosen = tf.math.top_k(tf.where(has_ended, scores + _OUT, scores), beams)
            is_open = state.is_open & (count < problem.limits) & _can_improve(scores, finished, count, problem, search)
            parent_rows = tf.reshape(_pick(parents, chosen) + tf.range(rows)[:, None] * beams, [-1])
            saw_nan = state.saw_nan | has_nan(logits)
            return Beams(count, _pick(candidates, chosen), scores, finished, is_open, saw_nan), cache.reorder(
                parent_rows
            )

        return search_loop(lambda both: goes_on(both[0].is_open, both[0].step, problem), add_token, (self, cache))


def _pick(values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, places, batch_dims=1)


def _penalty(count: tf.Tensor, problem: Problem) -> tf.Tensor:
    return tf.cast(count, tf.float32) ** problem.numbers["length_penalty"]


def _best(old: _Finished, tokens: tf.Tensor, scores: tf.Tensor, may_finish: tf.Tensor, count: tf.Tensor) -> _Finished:
    """The best among the sequences that had ended, and the candidates that may finish now."""
    scores = tf.concat([old.scores, tf.where(may_finish, scores, 2 * _OUT)], 1)
    counts = tf.concat([old.counts, tf.where(may_finish, count, 0)], 1)
    scores, places = tf.math.top_k(scores, tf.shape(old.scores)[1])
    return _Finished(_pick(tf.concat([old.tokens, tokens], 1), places), scores, _pick(counts, places))


def _can_improve(
    scores: tf.Tensor, finished: _Finished, count: tf.Tensor, problem: Problem, search: Search
) -> tf.Tensor:
    """For each prompt, whether the search thinks that a beam could still beat the worst finished sequence."""
    has_room = tf.reduce_any(finished.counts < 1, 1)
    if search.early_stopping is True:
        return has_room
    best_count = count
    if search.early_stopping == "never":  # A penalty above 0 favours the longest sequence that could still come.
        best_count = tf.where(problem.numbers["length_penalty"] > 0, problem.limits, count)
    return has_room | (scores[:, 0] / _penalty(best_count, problem) > tf.reduce_min(finished.scores, 1))
