"""What a search is given, and what it gives back."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import tensorflow as tf

# Fills the columns before a prompt, and those that have no token yet.
NO_TOKEN = -1


class Cache(Protocol):
    """A nest of tensors with one row for each sequence."""

    def select(self, rows: tf.Tensor) -> Self:
        """The cache of these rows, which may repeat."""

    def reorder(self, rows: tf.Tensor) -> Self:
        """The same, where each row is replaced by another beam of its own prompt."""


# `[rows]` tokens, the cache, and the tokens' column -> `[rows, vocabulary]` logits for the next column, and the cache.
Step = Callable[[tf.Tensor, Any, tf.Tensor], tuple[tf.Tensor, Any]]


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
    numbers: dict[str, tf.Tensor]  # The scalar settings, such as `temperature`.


class Result(NamedTuple):
    tokens: tf.Tensor  # As the problem's, with the new ones.
    counts: tf.Tensor  # `[rows]`: how many are new.


def with_token(tokens: tf.Tensor, column: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    """`[..., width]` tokens with `[...]` new ones in this column."""
    return tf.where(tf.equal(tf.range(tf.shape(tokens)[-1]), column), new[..., None], tokens)


def is_among(tokens: tf.Tensor, ids: tuple[int, ...]) -> tf.Tensor:
    return tf.reduce_any(tf.equal(tokens[..., None], tf.constant(ids, tf.int32, [len(ids)])), -1)


def loop(condition: Callable[[Any], tf.Tensor], body: Callable[[Any], Any], state: Any) -> Any:
    """`tf.while_loop` on one nest. Only the ranks of its tensors need stay the same, since a cache grows."""
    shapes = tf.nest.map_structure(lambda value: tf.TensorShape([None] * value.shape.rank), state)
    return tf.while_loop(condition, lambda each: [body(each)], [state], [shapes], parallel_iterations=1)[0]
