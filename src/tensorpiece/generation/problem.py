"""What a search is given, and what it gives back."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import tensorflow as tf

from tensorpiece.common.graph import loop
from tensorpiece.common.types import Nest

State = TypeVar("State")

# Fills the columns before a prompt, and those that have no token yet.
NO_TOKEN = -1


# `[rows]` tokens, the cache, and the tokens' column -> `[rows, vocabulary]` logits for the next column, and the cache.
Step = Callable[[tf.Tensor, Nest, tf.Tensor], tuple[tf.Tensor, Nest]]
# `[..., width]` tokens and a column -> whether the token in that column ends its sequence.
Ends = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class Problem(NamedTuple):
    """Prompts of 3 and 1 tokens, with room for 2 more, have the `prompt_width` 3 and the `tokens`

    5  6  7 -1 -1
    -1 -1  8 -1 -1
    """

    tokens: tf.Tensor  # `[rows, width]`
    prompt_width: tf.Tensor
    limits: tf.Tensor  # `[rows]`: the most new tokens. A row with 0 is only there to round up a shape.
    minimums: tf.Tensor  # `[rows]`: how many new tokens must come before an end token.
    draws: tf.Tensor  # `[rows, width]`: for sampling, a number from 0 to 1 for each step.
    temperatures: tf.Tensor  # `[rows]`
    top_ps: tf.Tensor  # `[rows]`
    numbers: dict[str, tf.Tensor]  # The settings that hold for all rows, such as `top_k`.

    def with_width(self, width: tf.Tensor) -> "Problem":
        return self._replace(tokens=with_width(self.tokens, width), draws=with_width(self.draws, width))


class Result(NamedTuple):
    tokens: tf.Tensor  # As the problem's, with the new ones.
    counts: tf.Tensor  # `[rows]`: how many are new.


def with_width(tokens: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    """`[..., width]`: cut, or padded with `NO_TOKEN`."""
    paddings = [*[[0, 0]] * (tokens.shape.rank - 1), [0, tf.maximum(width - tf.shape(tokens)[-1], 0)]]
    return tf.pad(tokens[..., :width], paddings, constant_values=NO_TOKEN)


def goes_on(is_open: tf.Tensor, step: tf.Tensor, problem: Problem) -> tf.Tensor:
    """Whether a search has an open row, and a free column for its next token."""
    return tf.reduce_any(is_open) & (problem.prompt_width + step < tf.shape(problem.tokens)[1])


def has_nan(logits: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(tf.math.is_nan(logits))


def with_token(tokens: tf.Tensor, column: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    """`[..., width]` tokens with `[...]` new ones in this column."""
    return tf.where(tf.equal(tf.range(tf.shape(tokens)[-1]), column), new[..., None], tokens)


def is_among(tokens: tf.Tensor, ids: tuple[int, ...]) -> tf.Tensor:
    return tf.reduce_any(tf.equal(tokens[..., None], tf.constant(ids, tf.int32, [len(ids)])), -1)


def search_loop(condition: Callable[[State], tf.Tensor], body: Callable[[State], State], state: State) -> State:
    """A loop in which only the ranks of the tensors need stay the same, since a cache grows."""
    shapes = tf.nest.map_structure(lambda value: tf.TensorShape([None] * value.shape.rank), state)
    return loop(condition, body, state, shapes)
