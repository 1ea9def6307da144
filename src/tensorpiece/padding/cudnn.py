"""Keras picks cuDNN for an LSTM or a GRU whenever it sees a GPU. cuDNN needs one, and padding on the right."""

import contextlib
from collections.abc import Iterator

import keras
import tensorflow as tf

from tensorpiece.common.internals import all_layers


def layers_on_cudnn(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Those in `layer` that would try cuDNN here."""
    if keras.backend.backend() != "tensorflow" or not tf.config.get_visible_devices("GPU"):
        return []
    return [each for each in all_layers(layer) if getattr(each, "use_cudnn", False)]


@contextlib.contextmanager
def without_cudnn(layer: keras.layers.Layer) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for each in layers_on_cudnn(layer):
            stack.callback(setattr, each, "use_cudnn", each.use_cudnn)
            each.use_cudnn = False
        yield


def suits_cudnn(mask: tf.Tensor) -> tf.Tensor:
    """Whether each row of a `[batch, length]` mask starts with its tokens, and has some."""
    counts = tf.reduce_sum(tf.cast(mask, tf.int32), 1)
    return tf.reduce_all(tf.equal(mask, tf.sequence_mask(counts, tf.shape(mask)[1]))) & tf.reduce_all(counts > 0)
