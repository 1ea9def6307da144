"""Applies a Keras mask to the tensor that it belongs to."""

import tensorflow as tf
from keras import ops

from tensorpiece.networks.tensors import Tensor

WHERE_MASKS_COME_FROM = (
    "A mask comes from `tp.TokenEmbedding` or `tp.Encoder`. Wrap each layer that loses it on the way in `tp.KeepMask`, "
    "and write `x + y` as `tp.KeepMask(keras.layers.Add())([x, y])`. Or pass the tokenizer's `attention_mask` as "
    "`mask=`."
)


def fits(mask: Tensor, values: Tensor) -> bool:
    """Whether the shape of `values` starts with that of `mask`, as far as both are known."""
    leading = tuple(values.shape)[: len(mask.shape)]
    return tf.TensorShape(leading).is_compatible_with(tuple(mask.shape))


def zeroed(values: Tensor, mask: Tensor) -> Tensor:
    """`values` with zeros where the boolean `mask` is false. A product would keep any NaN that is there."""
    for _ in range(len(values.shape) - len(mask.shape)):
        mask = ops.expand_dims(mask, -1)
    return ops.where(mask, values, ops.zeros((), values.dtype))
