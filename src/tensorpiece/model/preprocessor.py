"""What stands between users' data and a model's step: it names the columns, validates them, and makes a batch."""

import functools
import re
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

import keras
import tensorflow as tf

from tensorpiece.batching.elements import map_elements
from tensorpiece.common.columns import Column, assert_none, finite, flat_values, without_column_axis
from tensorpiece.common.features import as_column
from tensorpiece.common.internals import DataAdapter
from tensorpiece.common.types import Data, Nest, Tensors

T = TypeVar("T")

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
    first: tuple[Examples, ...] = ()  # The batches that have been read from the `source` already.
    # Functions that the model has traced for earlier data. None where each epoch must run them anew.
    traces: dict[Hashable, Callable[[Examples], Tensors]] | None = None

    def map(self, function: Callable[[Examples], Tensors], key: Hashable) -> tf.data.Dataset:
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
    compares_examples = False  # Whether an example's loss depends on the others in its batch.

    def as_columns(self, x: Data, y: Data, weights: Data) -> tuple[Data, Data, Data]:
        """Data in memory, with a tuple for each list that holds columns."""
        return x, y, weights

    def convert(self, name: str, values: Data, class_names: list[str] | None) -> Column:
        """A column as a tensor. With `class_names`, its numbers stand for those."""
        return as_column(name, values)

    def name_columns(self, element: Tensors, options: ReadOptions) -> Examples:
        """It reads no values, so they may be of one example."""
        raise NotImplementedError

    def is_batch(self, spec: Examples) -> bool:
        """Whether a dataset with these elements is batched already."""
        raise NotImplementedError

    def validate(self, examples: Examples, options: ReadOptions) -> Examples:
        """A batch of examples with its values checked, and its labels as the loss takes them."""
        raise NotImplementedError

    def make_inputs(self, examples: Examples, training: bool = False) -> Tensors:
        """What the model is called on."""
        raise NotImplementedError

    def model_inputs(self, inputs: Nest) -> Tensors:
        """`make_inputs` for the `inputs` of some examples."""
        return self.make_inputs(Examples(inputs, {}, {}, {}, tf.range(row_count(inputs))))

    def make_batch(
        self, examples: Examples, class_weight: ClassWeight, training: bool
    ) -> tuple[Tensors, Tensors, Tensors]:
        """`x`, `y` and `sample_weight` for a step. The last two may be None."""
        raise NotImplementedError

    def training_batches(self, batches: Batches, class_weight: ClassWeight, training: bool) -> tf.data.Dataset:
        """What each step of `fit` or `evaluate` takes."""

        def make_step(examples: Examples) -> Tensors:
            return keras.utils.pack_x_y_sample_weight(*self.make_batch(examples, class_weight, training))

        return batches.map(make_step, "steps")


def with_labels(
    inputs: dict[str, Tensors],
    table: Mapping[str, Tensors],
    labels_of_table: dict[str, Tensors],
    labels: dict[str, Tensors],
    weights: Tensors,
) -> Examples:
    """`inputs` with the labels and weights that were passed apart, or else with those of their `table`."""
    for key in table:
        if key != WEIGHT_KEY and re.fullmatch(LIKE_WEIGHTS, re.sub(r"[\s-]+", "_", str(key).strip().lower())):
            raise ValueError(f"The column {key!r} isn't read. Rename it to {WEIGHT_KEY!r}, or drop it.")
    weights_of_table = {WEIGHT_KEY: table[WEIGHT_KEY]} if WEIGHT_KEY in table else {}
    passed_weights = {} if weights is None else {WEIGHT_KEY: weights}
    repeated = (labels_of_table if labels else {}) | (weights_of_table if passed_weights else {})
    return Examples(inputs, labels or labels_of_table, passed_weights or weights_of_table, repeated)


def agreeing(given: Column, of_table: Column, argument: str) -> Column:
    """`given`, if the table's own column is the same."""
    first, second = (flat_values(each) for each in (given, of_table))
    if first.dtype != second.dtype:
        first, second = (tf.cast(each, tf.float32) for each in (first, second))
    size = tf.minimum(tf.size(first), tf.size(second))
    differences = tf.reduce_sum(tf.cast(tf.not_equal(first[:size], second[:size]), tf.int32), keepdims=True)
    differences += abs(tf.size(first) - tf.size(second))
    problem = f"The table has values of its own, which differ from `{argument}`. Drop one of the two. Differences:"
    return assert_none(given, differences[differences > 0], problem)


def validated_weights(examples: Examples) -> dict[str, Tensors]:
    def validated(weights: Column | None) -> Column | None:
        if weights is None:
            return None
        weights = _checked_weights(weights)
        if WEIGHT_KEY not in examples.repeated:
            return weights
        return agreeing(weights, _checked_weights(examples.repeated[WEIGHT_KEY]), WEIGHT_KEY)

    return tf.nest.map_structure(validated, examples.weights)


def _checked_weights(weights: Column) -> Column:
    weights = finite(without_column_axis(weights), "sample weight")
    values = flat_values(weights)
    return assert_none(weights, values[values < 0][:3], "A sample weight is negative, which would unlearn its example:")


def weights_by_class(targets: tf.Tensor, weights: list[float]) -> tf.Tensor:
    """`targets` are class numbers, or have a probability for each class."""
    targets = tf.cast(targets, tf.float32)
    if targets.shape.rank == 1:
        classes = tf.cast(tf.round(targets), tf.int32)
    elif targets.shape[-1] == 1:
        classes = tf.cast(tf.round(targets[..., 0]), tf.int32)
    else:
        classes = tf.argmax(targets, -1, tf.int32)
    return tf.gather([*weights, 1.0], tf.where(classes < 0, len(weights), tf.minimum(classes, len(weights))))


def tensors_in(nest: Tensors) -> list[tf.Tensor]:
    """Its tensors or their specs. An optional input that is left out has none."""
    absent = type(tf.type_spec_from_value(None))
    return [each for each in tf.nest.flatten(nest) if each is not None and not isinstance(each, absent)]


def row_picker(examples: T) -> Callable[[tf.Tensor], T]:
    """A function from row numbers to those examples."""

    def picker(column: tf.Tensor | None) -> Callable[[tf.Tensor], tf.Tensor | None]:
        if column is None:
            return lambda rows: None
        if not isinstance(column, tf.SparseTensor):
            return functools.partial(tf.gather, column)
        by_row = tf.io.serialize_many_sparse(tf.sparse.reorder(column))  # `gather` takes no sparse tensor.

        def sparse_rows(rows: tf.Tensor) -> tf.SparseTensor:
            picked = tf.io.deserialize_many_sparse(tf.gather(by_row, rows), column.dtype, column.shape.rank)
            picked.set_shape([None, *column.shape[1:]])
            return picked

        return sparse_rows

    pickers = tf.nest.map_structure(picker, examples)
    return lambda rows: tf.nest.map_structure(lambda pick: pick(rows), pickers)


def row_count(batch: Tensors) -> tf.Tensor:
    first = tensors_in(batch)[0]
    return first.nrows(tf.int32) if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]
