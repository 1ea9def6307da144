"""Checks of users' data that work both on data in memory and inside a dataset's graph."""

from typing import TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import checked

T = TypeVar("T")
Column: TypeAlias = tf.Tensor | tf.RaggedTensor


def assert_none(value: T, offenders: tf.Tensor, problem: str) -> T:
    """`value`, if there are no `offenders`. Otherwise an error that shows them."""
    if tf.executing_eagerly() and tf.size(offenders) > 0:
        raise ValueError(f"{problem} {decoded(offenders.numpy()).tolist()}")
    return checked(value, tf.size(offenders) < 1, problem, offenders)


def decoded(values: np.ndarray) -> np.ndarray:
    """Bytes as `str`, and numbers as they are."""
    if values.dtype != object:
        return values
    return np.array([value.decode(errors="replace") for value in values.flat], object).reshape(values.shape)


def flat_values(column: Column) -> tf.Tensor:
    return tf.reshape(getattr(column, "flat_values", column), [-1])


def without_column_axis(column: Column) -> Column:
    """`[examples, 1]` -> `[examples]`. Any other shape stays."""
    if isinstance(column, tf.RaggedTensor) or column.shape[1:] != [1]:
        return column
    return column[:, 0]


def finite(numbers: Column, what: str) -> Column:
    """The numbers in float32."""
    if numbers.dtype == tf.string:
        raise ValueError(f"A {what} must be a number. Received strings.")
    numbers = tf.cast(numbers, tf.float32)
    values = flat_values(numbers)
    return assert_none(numbers, values[~tf.math.is_finite(values)][:3], f"A {what} is missing or infinite:")
