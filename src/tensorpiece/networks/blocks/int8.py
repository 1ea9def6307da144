"""Products in 8 bits.

A few inputs of a transformer's layers are far larger than the rest, and their weights are small to match. Rounded as
they are, they would leave the other inputs only a few of the 255 steps. So each input's weights are first divided by
the root of their size, and the input is multiplied by it. Then the weights are rounded with a scale for each output.
Each row of inputs is rounded around the middle of its own range, since activations such as GELU's are lopsided.
"""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tensorpiece.common.converting import is_converting
from tensorpiece.networks.tensors import Tensor, cast

_LARGEST = 127
_TINY = 1e-12


def quantized(weight: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """An `[outputs, inputs]` weight in int8, and the float32 vectors that go with it.

    The weight is about `rounded * scales[:, None] * input_scales`. `sums` has the sum of each row of `rounded`.
    """
    sizes = np.sqrt(np.mean(np.square(weight), axis=0))
    input_scales = np.sqrt(np.maximum(sizes, _TINY))
    evened = weight / input_scales
    scales = np.maximum(np.abs(evened).max(axis=1), _TINY) / _LARGEST
    evened /= scales[:, None]
    rounded = np.ascontiguousarray(np.round(evened), np.int8)
    return rounded, {"scales": scales, "input_scales": input_scales, "sums": rounded.sum(axis=1, dtype=np.float32)}


def product(values: Tensor, weight: Tensor, vectors: Mapping[str, Tensor]) -> Tensor:
    """`[rows, inputs]` times the two results of `quantized` -> `[rows, outputs]` in float32."""
    values = cast(values, "float32") * cast(vectors["input_scales"], "float32")
    if is_converting():
        # The file holds the int8 weight. ONNX Runtime casts it when it loads, and LiteRT multiplies in int8 by itself.
        return tf.matmul(values, cast(weight, "float32"), transpose_b=True) * cast(vectors["scales"], "float32")
    least = tf.reduce_min(values, axis=1, keepdims=True)
    most = tf.reduce_max(values, axis=1, keepdims=True)
    middles = (most + least) / 2
    steps = tf.maximum(most - middles, _TINY) / _LARGEST
    rounded = tf.cast(tf.round((values - middles) / steps), tf.int8)

    # XLA has a fast int8 kernel for matrices only: two rows take it a seventeenth of the time of one.
    rows = tf.shape(values)[0]
    rounded = tf.pad(rounded, [[0, tf.maximum(2 - rows, 0)], [0, 0]])
    # On a few rows, weights as `[outputs, inputs]` are 1.2 to 1.6 times as fast as the reverse.
    products = tf.matmul(rounded, cast(weight, "int8"), transpose_b=True, output_type=tf.int32)[:rows]
    unscaled = tf.cast(products, tf.float32) * steps + middles * cast(vectors["sums"], "float32")
    return unscaled * cast(vectors["scales"], "float32")
