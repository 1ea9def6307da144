"""Turns what `fit`, `evaluate`, `predict` and `infer` are given into batches of examples, through a parser."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from tensorpiece.batching.elements import map_elements
from tensorpiece.common.arguments import optional_integer
from tensorpiece.model.parser import WEIGHT_KEY, Examples, Parser, Reading
from tensorpiece.model.reading import RULE, read_columns

BATCH_SIZE = 32


def in_memory(parser: Parser, x: Any, y: Any = None, weights: Any = None, with_labels: bool = True) -> Examples:
    """All the examples as one checked batch."""
    if x is None:
        raise TypeError(f"A {parser.model_name} needs examples. Received None.")
    reading = Reading(with_labels, in_memory=True)
    element = read_columns("x", x, parser.convert)
    if y is not None:
        element = (element, read_columns("y", y, parser.convert))
    examples = parser.parse(element, reading)
    if weights is not None:
        given = read_columns(WEIGHT_KEY, weights, parser.convert)
        given = dict(given) if isinstance(given, Mapping) else given
        examples = examples._replace(weights={WEIGHT_KEY: given}, repeated=examples.repeated | examples.weights)
    rows = tf.range(_row_count(examples, may_be_empty=not with_labels))
    return parser.checked(examples._replace(rows=rows), reading)


def _row_count(examples: Examples, may_be_empty: bool) -> int:
    shapes = [column.shape for column in tf.nest.flatten(examples)]
    if not all(shape.rank for shape in shapes):
        raise ValueError("Expected a list of examples, and received a single value. For one text, pass `[text]`.")
    counts = sorted({shape[0] for shape in shapes})
    if len(counts) > 1 or not (counts[0] or may_be_empty):
        raise ValueError(
            f"Inputs and labels must have the same number of examples, and some. Received: {counts}. {RULE}"
        )
    return counts[0]


def rows_of(examples: Examples, rows: tf.Tensor) -> Examples:
    return tf.nest.map_structure(lambda column: tf.gather(column, rows), examples)


def held_out(examples: Examples, share: float) -> tuple[Examples, Examples]:
    """The examples to train on, and the share at their end."""
    count = len(examples.rows)
    kept = int(count * (1 - share))
    if not 0 < kept < count:
        raise ValueError(f"`validation_split` leaves none of the {count} examples on one side. Change it.")
    return rows_of(examples, tf.range(kept)), rows_of(examples, tf.range(kept, count))


def from_memory(
    examples: Examples, batch_size: int | None, shuffle: bool = False, seed: int | None = None
) -> tf.data.Dataset:
    """Batches in which lists of unequal length stay ragged."""
    numbers = tf.data.Dataset.range(len(examples.rows))
    if shuffle:
        numbers = numbers.shuffle(len(examples.rows), seed)
    numbers = numbers.batch(optional_integer("batch_size", batch_size) or BATCH_SIZE)
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA  # It has no files.
    return map_elements(numbers, lambda chosen: rows_of(examples, chosen)).with_options(options)


def from_dataset(
    parser: Parser, dataset: tf.data.Dataset, batch_size: int | None, with_labels: bool
) -> tf.data.Dataset:
    """Checked batches, from a dataset of single examples or of batches."""
    reading = Reading(with_labels, in_memory=False)
    # `text_dataset_from_directory` says what its labels mean.
    class_names = getattr(dataset, "class_names", None)
    # The first map makes plain tensors of the rows of a ragged tensor.
    examples = _with_ranks(map_elements(dataset, lambda element: element))
    examples = map_elements(examples, lambda element: parser.parse(element, reading))
    if not parser.is_batch(examples.element_spec):
        examples = examples.ragged_batch(optional_integer("batch_size", batch_size) or BATCH_SIZE)

    def numbered(count: tf.Tensor, batch: Examples) -> tuple[tf.Tensor, Examples]:
        first = tf.nest.flatten(batch.inputs)[0]
        size = first.nrows(tf.int64) if isinstance(first, tf.RaggedTensor) else tf.shape(first, tf.int64)[0]
        return count + size, batch._replace(rows=tf.range(count, count + size))

    def checked(batch: Examples) -> Examples:
        if class_names is not None and "label" in batch.labels:
            batch = batch._replace(labels={"label": parser.convert("class_names", batch.labels["label"], class_names)})
        return parser.checked(batch, reading)

    numbering = tf.autograph.experimental.do_not_convert(numbered)
    return map_elements(examples.scan(tf.constant(0, tf.int64), numbering), checked)


def _with_ranks(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """After `from_generator` or `py_function` a tensor may have no shape. The first element then shows its rank."""
    if all(spec.shape.rank is not None for spec in tf.nest.flatten(dataset.element_spec)):
        return dataset
    elements = iter(dataset)
    first = next(elements, None)
    if first is None:
        raise ValueError("The dataset is empty.")

    def with_rank(spec: tf.TypeSpec, value: Any) -> tf.TypeSpec:
        if spec.shape.rank is not None:
            return spec
        shape = [None] * value.shape.rank
        if value.dtype.is_floating and value.shape.rank > 1:
            shape[-1] = value.shape[-1]  # A sequence of vectors. Layers need to know their width.
        return tf.TensorSpec(shape, value.dtype)

    # The first pass goes on from that element, since a generator may be unable to start again.
    unfinished = [itertools.chain([first], elements)]

    def passes() -> Iterator[Any]:
        return unfinished.pop() if unfinished else iter(dataset)

    signature = tf.nest.map_structure(with_rank, dataset.element_spec, first)
    ranked = tf.data.Dataset.from_generator(passes, output_signature=signature)
    if dataset.cardinality() == tf.data.UNKNOWN_CARDINALITY:
        return ranked
    return ranked.apply(tf.data.experimental.assert_cardinality(dataset.cardinality()))


def validation_parts(data: Any) -> tuple[Any, Any, Any]:
    """`validation_data` as inputs, labels and weights. As in Keras, it may be a list of those."""
    if isinstance(data, list) and len(data) in (2, 3) and not isinstance(data[0], str | bytes | tuple | Mapping):
        data = tuple(data)
    if isinstance(data, tuple) and data and (len(data) == 1 or any(part is None for part in data)):
        inputs, labels, weights = (*data, None, None)[:3]
        return inputs, labels, weights
    return data, None, None  # The parser reads a tuple as `(x, y)` or `(x, y, weights)`.
