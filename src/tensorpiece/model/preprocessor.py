"""What stands between users' data and a model's step: it names the columns, validates them, and makes a batch."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, TypeAlias

import keras
import tensorflow as tf

from tensorpiece.batching.elements import map_elements
from tensorpiece.common.columns import Column, assert_none, finite, flat_values, without_column_axis
from tensorpiece.common.features import as_column
from tensorpiece.common.internals import DataAdapter
from tensorpiece.common.types import Data, Nest

WEIGHT_KEY = "sample_weight"
# A regex for the keys that some other library reads as weights.
LIKE_WEIGHTS = r"(sample_|class_|loss_|example_|instance_)?weights?"
ClassWeight: TypeAlias = Mapping[int | str, float] | None
# tf.data optimizes a tokenizer's graph anew for each dataset, in about as long as it takes to run this many batches.
_FEW_BATCHES = 16


class Examples(NamedTuple):
    """Users' data under the preprocessor's names. Each column has an entry for each example."""

    inputs: dict[str, Nest]
    labels: dict[str, Nest]  # Empty if there are none.
    weights: dict[str, Nest]  # Empty, or `sample_weight`.
    # What a table holds although it was also passed apart. It must be the same.
    repeated: dict[str, Column]
    rows: tf.Tensor = ()  # Once they are in batches: each example's number in the user's data, for errors.


class ReadOptions(NamedTuple):
    with_labels: bool  # For `fit` and `evaluate`, and not for `predict` and `infer`.
    in_memory: bool
    is_ragged: bool = False  # Whether the user passed a ragged tensor, and not lists of unequal length.


class Batches(NamedTuple):
    """Validated examples in batches, and what they were made of."""

    dataset: tf.data.Dataset
    examples: Examples | None = None  # All of them, if they are in memory.
    batch_size: int | None = None  # Known for examples in memory.
    source: DataAdapter | None = None  # A `PyDataset` or its like, which is told when an epoch ends.
    # Functions that the model has traced for earlier data. None where each epoch must run them anew.
    traces: dict[Hashable, Callable[[Examples], Nest]] | None = None

    def map(self, function: Callable[[Examples], Nest], key: Hashable) -> tf.data.Dataset:
        """`function` on each batch. A few batches in memory are made at once, by the trace that has this `key`."""
        if self.traces is None or self.examples is None or self.dataset.cardinality() > _FEW_BATCHES:
            return map_elements(self.dataset, function)
        spec = self.dataset.element_spec
        key = (key, str(spec))
        if key not in self.traces:
            with tf.device("CPU"):
                self.traces[key] = tf.function(function, autograph=False).get_concrete_function(spec)
        traced: tf.types.experimental.ConcreteFunction = self.traces[key]
        with tf.device("CPU"):
            parts = [tf.data.Dataset.from_tensors(traced(batch)) for batch in self.dataset]
            made = functools.reduce(tf.data.Dataset.concatenate, parts)
        # With the trace's open shapes, other texts don't make the model trace its step again.
        open_spec = tf.nest.map_structure(tf.type_spec_from_value, traced.structured_outputs)
        made = tf.data.experimental.from_variant(tf.data.experimental.to_variant(made), open_spec)
        return made.with_options(self.dataset.options())


class Preprocessor:
    """It doesn't change once it is made."""

    model_name: str

    def as_columns(self, x: Data, y: Data) -> tuple[Data, Data]:
        """Data in memory, with a tuple for each list that holds columns."""
        return x, y

    def convert(self, name: str, values: Data, class_names: list[str] | None) -> Column:
        """A column as a tensor. With `class_names`, its numbers stand for those."""
        return as_column(name, values)

    def name_columns(self, element: Nest, options: ReadOptions) -> Examples:
        """It reads no values, so they may be of one example."""
        raise NotImplementedError

    def is_batch(self, spec: Examples) -> bool:
        """Whether a dataset with these elements is batched already."""
        raise NotImplementedError

    def validate(self, examples: Examples, options: ReadOptions) -> Examples:
        """A batch of examples with its values checked, and its labels as the loss takes them."""
        raise NotImplementedError

    def output_padding_side(self, spec: Examples) -> str | None:
        """The side on which outputs for each token are padded. None if that can't be known."""
        return "right"

    def make_inputs(self, examples: Examples) -> Nest:
        """What the model is called on in `predict`."""
        raise NotImplementedError

    def make_batch(self, examples: Examples, class_weight: ClassWeight, training: bool) -> tuple[Nest, Nest, Nest]:
        """`x`, `y` and `sample_weight` for a step. The last two may be None."""
        raise NotImplementedError

    def training_batches(self, batches: Batches, class_weight: ClassWeight, training: bool) -> tf.data.Dataset:
        """What each step of `fit` or `evaluate` takes."""

        def make_step(examples: Examples) -> Nest:
            return keras.utils.pack_x_y_sample_weight(*self.make_batch(examples, class_weight, training))

        return batches.map(make_step, "steps")

    def prediction_batches(self, batches: Batches) -> tf.data.Dataset:
        return batches.map(lambda examples: keras.utils.pack_x_y_sample_weight(self.make_inputs(examples)), "inputs")


def checked_weights(weights: Column) -> Column:
    weights = finite(without_column_axis(weights), "sample weight")
    values = flat_values(weights)
    return assert_none(weights, values[values < 0][:3], "A sample weight is negative, which would unlearn its example:")


def weights_by_class(targets: tf.Tensor, weights: list[float]) -> tf.Tensor:
    """`targets` are class numbers, or have a probability for each class."""
    targets = without_column_axis(targets)
    if targets.shape.rank == 1:
        classes = tf.cast(tf.round(targets), tf.int32)
    else:
        classes = tf.argmax(targets, -1, tf.int32)
    return tf.gather([*weights, 1.0], tf.where(classes < 0, len(weights), tf.minimum(classes, len(weights))))
