"""Ragged rows to dense ones. Padding never cuts."""

from typing import Any

import numpy as np
import tensorflow as tf

from tensorpiece.common.arguments import one_of, optional_integer
from tensorpiece.common.conversion import as_tensor, widened
from tensorpiece.common.converting import is_converting
from tensorpiece.common.graph import checked, no_autograph
from tensorpiece.common.rows import flatten, gather, lengths_of
from tensorpiece.common.types import Fill, NumberLike, TextLike
from tensorpiece.tokenizer.options import SIDES

# One GiB of int32. A single huge row in a batch would otherwise make every row huge.
MOST_POSITIONS = 2**28


def rounded_up(length: tf.Tensor | int | None, multiple_of: int | None) -> Any:
    return length if length is None or not multiple_of else (length + multiple_of - 1) // multiple_of * multiple_of


def padded_width(splits: tf.Tensor, length: int | tf.Tensor | None, multiple_of: int | None) -> tf.Tensor:
    """`length`, or else that of the longest row, rounded up."""
    longest = tf.maximum(tf.reduce_max(lengths_of(splits)), 0)
    width = tf.convert_to_tensor(rounded_up(longest if length is None else length, multiple_of), tf.int32)
    if length is not None:
        width = checked(
            width,
            longest <= width,
            "A row is longer than the length to pad to, and padding never cuts. Truncate, or pad to a "
            "greater length. The longest row and the length:",
            longest,
            width,
        )
    return checked(
        width,
        width <= MOST_POSITIONS // tf.maximum(tf.size(splits) - 1, 1),
        f"The padded batch would have over {MOST_POSITIONS} positions. Truncate, or use smaller batches.",
    )


def pad_rows(values: tf.Tensor, splits: tf.Tensor, width: tf.Tensor, fill: Fill, side: str) -> tf.Tensor:
    if is_converting():
        return _padded_by_gather(values, splits, width, fill, side)
    if side == "left":
        mirrored = pad_rows(tf.reverse(values, [0]), splits[-1] - tf.reverse(splits, [0]), width, fill, "right")
        return tf.reverse(mirrored, [0, 1])
    dense = tf.raw_ops.RaggedTensorToTensor(
        shape=tf.stack([-1, width, *[-1] * (values.shape.rank - 1)]),
        values=values,
        default_value=as_fill(fill, values.dtype),
        row_partition_tensors=[splits],
        row_partition_types=["ROW_SPLITS"],
    )
    dense.set_shape([None, None, *values.shape[1:]])
    return dense


def _padded_by_gather(values: tf.Tensor, splits: tf.Tensor, width: tf.Tensor, fill: Fill, side: str) -> tf.Tensor:
    """With the fill in front of the values `a b c`, the rows `a b` and `c` have the indices `1 2` and `3 0`."""
    starts = tf.expand_dims(splits[:-1], 1)
    ends = tf.expand_dims(splits[1:], 1)
    places = tf.range(width) + (ends - width if side == "left" else starts)
    with_fill = tf.concat([tf.fill([1, *values.shape[1:]], as_fill(fill, values.dtype)), values], 0)
    return gather(with_fill, tf.where((places >= starts) & (places < ends), places + 1, 0))


def as_fill(value: Fill, dtype: tf.DType) -> tf.Tensor:
    """`value` in `dtype`. For strings and booleans, 0 stands for "" and False."""
    if isinstance(value, int) and value == 0:
        return tf.zeros([], dtype)
    try:
        return tf.convert_to_tensor(value.item() if isinstance(value, np.generic) else value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"Can't pad {dtype.name} values with {value!r}. Give a fill of that type.") from error


@no_autograph
def pad(
    ragged: NumberLike | TextLike,
    value: Fill = 0,
    length: int | tf.Tensor | None = None,
    multiple_of: int | None = None,
    side: str = "right",
) -> tuple[tf.Tensor, tf.Tensor]:
    """Pads rows of unequal length.

    Here and in the collators, a type that can't hold its fill is widened: uint16 beside -100 becomes int32. Python
    numbers become int32 and float32, or 64 bits if a digit would be lost: 0.1 is float32, and 1700000001.5 and 1/3 are
    float64.

    Args:
        ragged: `[rows, (length), ...]` of any dtype: a ragged or dense tensor, or nested lists.
        value: The fill.
        length: The width. By default it is that of the longest row.
        multiple_of: Rounds the width up.
        side: `"right"` or `"left"`.

    Returns:
        The dense `[rows, width, ...]` tensor, and an int32 `[rows, width]` mask that is 1 at real entries.

    Raises:
        tf.errors.InvalidArgumentError: If a row is longer than `length`.

    Examples:
        >>> dense, mask = tp.pad([[5, 6, 7], [8]], value=-1)
        >>> dense.numpy().tolist(), mask.numpy().tolist()
        ([[5, 6, 7], [8, -1, -1]], [[1, 1, 1], [1, 0, 0]])
    """
    one_of("side", side, SIDES)
    multiple_of = optional_integer("multiple_of", multiple_of)
    length = tf.cast(length, tf.int32) if tf.is_tensor(length) else optional_integer("length", length, 0)
    ragged = as_tensor(ragged)
    if ragged.shape.rank is None or ragged.shape.rank < 2:
        raise ValueError(f"`pad` takes a batch of rows, of rank 2 or more. Received the shape {ragged.shape}.")
    values, splits = flatten(ragged if ragged.dtype.is_bool else widened(ragged, value))
    if isinstance(values, tf.RaggedTensor):
        values = values.to_tensor(as_fill(value, values.dtype))
    width = padded_width(splits, length, multiple_of)
    if length is not None and multiple_of:
        padded_width(splits, length, None)  # Rounding up gives no licence to exceed `length`.
    dense = pad_rows(values, splits, width, value, side)
    mask = pad_rows(tf.ones([splits[-1]], tf.int32), splits, width, 0, side)
    shape = [ragged.shape[0], None if tf.is_tensor(length) else rounded_up(length, multiple_of)]
    return tf.ensure_shape(dense, [*shape, *values.shape[1:]]), tf.ensure_shape(mask, shape)
