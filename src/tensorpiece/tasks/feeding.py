"""Turns data as users have it into a dataset of batches."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tensorpiece.data.batching import batch
from tensorpiece.data.elements import encodings, map_elements, with_known_ranks
from tensorpiece.layers.collator import Collator
from tensorpiece.running.features import as_column

BATCH_SIZE = 32


def as_columns(name: str, data: Any, rows_are_tuples: bool = True) -> Any:
    """Any nest of lists, arrays and pandas columns as a nest of tensors. A list of tuples is a tuple of columns."""
    if hasattr(data, "columns"):
        data = dict(data)
    elif hasattr(data, "column_names"):  # A `datasets.Dataset`.
        data = data[:]
    if rows_are_tuples and isinstance(data, list) and data and all(isinstance(row, tuple) for row in data):
        data = tuple(map(list, zip(*data, strict=True)))
    if isinstance(data, tuple) and not any(isinstance(part, str | bytes | int | float) for part in data):
        return tuple(as_columns(name, part, rows_are_tuples) for part in data)
    return None if data is None else as_column(name, data)


def held_out_parts(data: Any) -> tuple[Any, Any, Any]:
    """`validation_data` as inputs, labels and weights. As in Keras, a list of columns stands for their tuple."""
    is_columns = isinstance(data, list) and len(data) in (2, 3) and not isinstance(data[0], str | bytes | tuple | dict)
    inputs, labels, weights = (*data, None, None)[:3] if is_columns or isinstance(data, tuple) else (data, None, None)
    return inputs, labels, weights


def row_count(columns: Any) -> int:
    shapes = [column.shape for column in tf.nest.flatten(columns)]
    if not all(shape.rank for shape in shapes):
        raise ValueError("Expected a list of examples, and received a single value. For one text, pass `[text]`.")
    counts = sorted({shape[0] for shape in shapes})
    if len(counts) > 1 or not counts[0]:
        raise ValueError(f"Inputs and labels must have the same number of examples, and some. Received: {counts}")
    return counts[0]


def from_columns(columns: Any, rows: Sequence[int], batch_size: int, shuffle: bool) -> tf.data.Dataset:
    """Batches of these rows. Lists of unequal length stay ragged."""
    numbers = tf.data.Dataset.from_tensor_slices(tf.constant(rows, tf.int32))
    numbers = numbers.shuffle(len(rows)) if shuffle else numbers
    return map_elements(
        numbers.batch(batch_size), lambda rows: tf.nest.map_structure(lambda c: tf.gather(c, rows), columns)
    )


def batched(
    dataset: tf.data.Dataset, is_single: bool, batch_size: int | None, collator: Callable[[], Collator]
) -> tf.data.Dataset:
    if not is_single:
        return dataset
    spec = dataset.element_spec
    count = len(list(encodings(spec)))
    if count > 1:  # A collator takes one encoding, so these stay ragged until the model pads them.
        return map_elements(dataset, with_known_ranks).ragged_batch(batch_size or BATCH_SIZE)
    return batch(dataset, batch_size or BATCH_SIZE, collator=collator() if count else None)


def pick(features: Mapping[str, Any], *names: str) -> Any:
    """The one of `names` that `features` has, or None."""
    found = [name for name in names if name in features]
    if len(found) > 1:
        raise ValueError(f"The examples have both {found[0]!r} and {found[1]!r}. Keep only the one that is meant.")
    return features[found[0]] if found else None
