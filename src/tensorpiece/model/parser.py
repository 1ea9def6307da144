"""What stands between users' data and a model's step: a parser names the columns, checks them and batches them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tensorpiece.common.columns import Column, finite, flat_values, required, without_column_axis
from tensorpiece.common.features import as_column

WEIGHT_KEY = "sample_weight"


class Examples(NamedTuple):
    """Users' data under the parser's names. Each column has an entry for each example."""

    inputs: dict[str, Any]
    labels: dict[str, Any]  # Empty if there are none.
    weights: dict[str, Any]  # Empty, or `sample_weight`.
    # What a table holds although it was also passed apart. It must be the same.
    repeated: dict[str, Column]
    rows: Any = ()  # Once they are in batches: each example's number in the user's data, for errors.


class Reading(NamedTuple):
    with_labels: bool  # For `fit` and `evaluate`, and not for `predict` and `infer`.
    in_memory: bool


class Parser:
    model_name: str

    def convert(self, name: str, values: Any, class_names: list[str] | None) -> Column:
        """A column as a tensor. With `class_names`, its numbers stand for those."""
        return as_column(name, values)

    def parse(self, element: Any, reading: Reading) -> Examples:
        """Names the columns of a nest of tuples and mappings. It reads no values, so they may be of one example."""
        raise NotImplementedError

    def is_batch(self, spec: Examples) -> bool:
        """Whether a dataset with these parsed elements is batched already."""
        raise NotImplementedError

    def checked(self, examples: Examples, reading: Reading) -> Examples:
        """A batch of examples with its values checked, and its labels as the loss takes them."""
        raise NotImplementedError

    def model_inputs(self, examples: Examples) -> Any:
        """What the model is called on."""
        raise NotImplementedError

    def step_inputs(self, examples: Examples, class_weight: Mapping[Any, float] | None) -> tuple[Any, ...]:
        """`(x, y)` for a step, or `(x, y, sample_weight)`."""
        raise NotImplementedError


def checked_weights(weights: Column) -> Column:
    weights = finite(without_column_axis(weights), "sample weight")
    values = flat_values(weights)
    return required(weights, values[values < 0][:3], "A sample weight is negative, which would unlearn its example:")


def weights_by_class(targets: tf.Tensor, weights: list[float]) -> tf.Tensor:
    """`targets` are class numbers, or have a probability for each class."""
    targets = without_column_axis(targets)
    classes = tf.cast(targets, tf.int32) if targets.shape.rank == 1 else tf.argmax(targets, -1, tf.int32)
    return tf.gather([*weights, 1.0], tf.minimum(classes, len(weights)))
