"""Products in 8 bits: weights have a scale for each output, and inputs get a scale for each row."""

import numpy as np
import tensorflow as tf
from keras import ops

from tensorpiece.networks.tensors import Tensor, cast

_LARGEST = 127


def quantized(weight: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The weight in int8, and the scales that restore it. Each scale covers the values along `axis`."""
    weight = weight.astype(np.float32)
    scales = np.maximum(np.abs(weight).max(axis), 1e-12) / _LARGEST
    return np.round(weight / np.expand_dims(scales, axis)).astype(np.int8), scales


def product(values: Tensor, weight: Tensor, scales: Tensor, transposed: bool = False) -> Tensor:
    """`[rows, inputs]` times an int8 weight, in float32. It is `[inputs, outputs]`, or the reverse if `transposed`."""
    values = cast(values, "float32")
    row_scales = ops.maximum(ops.max(ops.abs(values), axis=-1, keepdims=True), 1e-12) / _LARGEST
    rounded = ops.cast(ops.round(values / row_scales), "int8")
    # XLA has a fast int8 kernel for matrices only: two rows take it a seventeenth of the time of one.
    rows = tf.shape(values)[0]
    rounded = tf.pad(rounded, [[0, tf.maximum(2 - rows, 0)], [0, 0]])
    sums = tf.matmul(rounded, cast(weight, "int8"), transpose_b=transposed, output_type=tf.int32)[:rows]
    return ops.cast(sums, "float32") * row_scales * cast(scales, "float32")
