"""Turns what `fit`, `evaluate`, `predict` and `infer` are given into batches of examples, through the task's parser."""

import itertools
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tensorpiece.batching.elements import map_elements
from tensorpiece.model import reading as columns
from tensorpiece.tasks.parser import WEIGHT_KEY, Examples, Parser, Purpose
from tensorpiece.tokenizer.options import IGNORED_LABEL

BATCH_SIZE = 32
# Of two readings, one with more texts in an example than this is the less usual one.
_USUAL_TEXTS = 3


def batches(
    parser: Parser,
    x: Any,
    y: Any,
    weights: Any,
    batch_size: int | None,
    shuffle: bool = False,
    held_out_share: float = 0,
    held_out_batch_size: int | None = None,
    labelled: bool = True,
) -> tuple[tf.data.Dataset, tf.data.Dataset | None]:
    """Batches of checked examples, and those of the share at the end that is held out."""
    if isinstance(x, tf.data.Dataset):
        if y is not None or weights is not None or held_out_share:
            raise ValueError("A dataset holds its own labels and weights, and can't be split. Pass it alone.")
        return from_dataset(parser, x, batch_size, labelled), None
    examples = in_memory(parser, x, y, weights, labelled)
    count = row_count(examples)
    if labelled:
        parser.survey(examples)
    if not held_out_share:
        return from_memory(examples, range(count), batch_size, shuffle), None
    kept = int(count * (1 - held_out_share))
    if not 0 < kept < count:
        raise ValueError(f"`validation_split` leaves none of the {count} examples on one side. Change it.")
    return from_memory(examples, range(kept), batch_size, shuffle), from_memory(
        examples, range(kept, count), held_out_batch_size
    )


def in_memory(parser: Parser, x: Any, y: Any = None, weights: Any = None, labelled: bool = True) -> Examples:
    """All the examples as one checked batch, in the one reading that makes sense for the task."""
    if x is None:
        raise TypeError(f"A {parser.model_name} needs examples. Received None.")
    purpose = Purpose(labelled, in_memory=True)
    must_choose = columns.can_be_read_both_ways(x) or columns.can_be_read_both_ways(y)
    valid: list[Examples] = []
    errors: list[Exception] = []
    for inputs, labels in itertools.product(columns.readings("x", x), columns.readings("y", y)):
        try:
            element = columns.realized(inputs if labels is None else (inputs, labels), parser.convert)
            examples = parser.parse(element, purpose)
            if weights is not None:
                examples = _weighted(examples, parser.convert(WEIGHT_KEY, weights, None))
            row_count(examples, may_be_empty=not labelled)
            examples = parser.checked(examples, purpose)
            if not any(_are_the_same(examples, other) for other in valid):
                valid.append(examples)
        except (TypeError, ValueError) as error:
            errors.append(error)
        if valid and not must_choose:
            break
    if not valid:
        raise errors[0]
    if len(valid) > 1:
        valid = [examples for examples in valid if len(examples.inputs) <= _USUAL_TEXTS]
    if len(valid) != 1:
        raise ValueError(
            "This tuple of tuples can be read as columns or as examples. Pass examples as a list of tuples, and "
            "columns as a tuple of lists."
        )
    return valid[0]


def _are_the_same(first: Examples, second: Examples) -> bool:
    def as_lists(examples: Examples) -> Examples:
        return tf.nest.map_structure(
            lambda column: column.to_list() if isinstance(column, tf.RaggedTensor) else column.numpy().tolist(),
            examples,
        )

    return as_lists(first) == as_lists(second)


def _weighted(examples: Examples, weights: tf.Tensor) -> Examples:
    return examples._replace(weights={WEIGHT_KEY: weights}, repeated=examples.repeated | examples.weights)


def row_count(examples: Examples, may_be_empty: bool = False) -> int:
    shapes = [column.shape for column in tf.nest.flatten(examples)]
    if not all(shape.rank for shape in shapes):
        raise ValueError("Expected a list of examples, and received a single value. For one text, pass `[text]`.")
    counts = sorted({shape[0] for shape in shapes})
    if len(counts) > 1 or not (counts[0] or may_be_empty):
        raise ValueError(f"Inputs and labels must have the same number of examples, and some. Received: {counts}")
    return counts[0]


def rows_of(examples: Examples, rows: tf.Tensor) -> Examples:
    return tf.nest.map_structure(lambda column: tf.gather(column, rows), examples)


def from_memory(examples: Examples, rows: range, batch_size: int | None, shuffle: bool = False) -> tf.data.Dataset:
    """Batches of these rows. Lists of unequal length stay ragged."""
    numbers = tf.data.Dataset.range(rows.start, rows.stop)
    if shuffle:
        numbers = numbers.shuffle(len(rows))
    return map_elements(numbers.batch(batch_size or BATCH_SIZE), lambda chosen: rows_of(examples, chosen))


def from_dataset(parser: Parser, dataset: tf.data.Dataset, batch_size: int | None, labelled: bool) -> tf.data.Dataset:
    """Checked batches, from a dataset of single examples or of batches."""
    purpose = Purpose(labelled, in_memory=False)
    examples = map_elements(dataset, lambda element: parser.parse(element, purpose))
    first, batch_rank = parser.first_input(examples.element_spec)
    if first.shape.rank is None or first.shape.rank < batch_rank:
        examples = map_elements(examples, parser.with_known_ranks)
        examples = examples.ragged_batch(batch_size or BATCH_SIZE)
    return map_elements(examples, lambda batch: parser.checked(batch, purpose))


def held_out_parts(data: Any) -> tuple[Any, Any, Any]:
    """`validation_data` as inputs, labels and weights. As in Keras, a list of columns stands for their tuple."""
    if isinstance(data, list) and len(data) in (2, 3) and not isinstance(data[0], str | bytes | tuple | Mapping):
        data = tuple(data)
    if isinstance(data, tuple) and data and (len(data) == 1 or any(part is None for part in data)):
        inputs, labels, weights = (*data, None, None)[:3]
        return inputs, labels, weights
    return data, None, None  # The parser reads a tuple as `(x, y)` or `(x, y, weights)`.


def for_keras(
    parser: Parser, examples: Examples, class_weights: list[float] | None, replicas: int, with_details: bool
) -> tuple[Any, ...]:
    """Checked examples -> `(tokens, targets)`, and weights if there are any."""
    tokens, targets, owners, weights = parser.batch(examples, with_details)
    if weights is None and examples.weights:
        weights = examples.weights[WEIGHT_KEY]
        if weights.shape.rank != 1:
            raise ValueError(f"`{WEIGHT_KEY}` must be one number for each example. Its shape: {weights.shape}")
        weights = weights if owners is None else tf.gather(weights, owners)
        if targets.shape.rank > 1 and targets.dtype.is_integer:
            weights = weights[:, None]
    if class_weights is not None:
        by_class = tf.gather(class_weights, targets if targets.dtype.is_integer else tf.argmax(targets, -1))
        weights = by_class if weights is None else weights * by_class
    if owners is not None and replicas > 1:
        # Windows may be any number, and each replica needs as many as the others. The extra rows don't count.
        count = tf.size(owners)
        rows = tf.range(-(-count // replicas) * replicas)
        tokens, targets = tf.nest.map_structure(lambda values: tf.gather(values, rows % count), (tokens, targets))
        targets = tf.where(rows[:, None] < count, targets, IGNORED_LABEL)
        weights = None if weights is None else tf.gather(weights, rows % count)
        if "example" in tokens:
            tokens["example"] = tf.where(rows < count, tokens["example"], -1)
    return (tokens, targets) if weights is None else (tokens, targets, weights)
