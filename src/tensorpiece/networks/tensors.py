"""Small operations that the blocks share. They work on each backend of Keras."""

from typing import TypeAlias

import keras
import tensorflow as tf
from keras import ops

# On another backend of Keras, it is that backend's tensor.
Tensor: TypeAlias = tf.Tensor


def cast(values: Tensor, dtype: str) -> Tensor:
    """`ops.cast`, which adds no op if the type is right already. It also reads a variable."""
    if isinstance(values, keras.Variable):
        values = ops.convert_to_tensor(values)
    if keras.backend.standardize_dtype(values.dtype) == dtype:
        return values
    return ops.cast(values, dtype)


def matmul_transposed(left: Tensor, right: Tensor) -> Tensor:
    """`left` times `right` with its last two axes swapped. TensorFlow does that without a copy of `right`."""
    if keras.backend.backend() == "tensorflow":
        return tf.matmul(left, right, transpose_b=True)
    return ops.matmul(left, ops.swapaxes(right, -1, -2))


def take(table: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """`ops.take` for indices that are never negative, which saves three ops in TensorFlow."""
    if keras.backend.backend() == "tensorflow":
        return tf.gather(table, indices, axis=axis)
    return ops.take(table, indices, axis=axis)


def split(values: Tensor, sizes: list[int], axis: int) -> list[Tensor]:
    if keras.backend.backend() == "tensorflow":
        return tf.split(values, sizes, axis)
    ends = [sum(sizes[:count]) for count in range(1, len(sizes))]
    return ops.split(values, ends, axis)


def softmax(scores: Tensor) -> Tensor:
    """Over the last axis. Keras's warns if that has one entry, as it does for a decoder's first token."""
    if scores.shape[-1] == 1:
        return ops.exp(scores - scores)
    return ops.softmax(scores)
