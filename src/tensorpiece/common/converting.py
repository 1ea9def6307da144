"""Tracing for ONNX and LiteRT, whose runtimes lack some of TensorFlow's ops.

The few helpers that use such an op ask `is_converting`, and spell it out in others. Their callers needn't know.
"""

import contextlib
import contextvars
import re
from collections.abc import Iterator

import tensorflow as tf

_IS_CONVERTING = contextvars.ContextVar("is_converting", default=False)


def is_converting() -> bool:
    return _IS_CONVERTING.get()


@contextlib.contextmanager
def converting() -> Iterator[None]:
    token = _IS_CONVERTING.set(True)
    try:
        yield
    finally:
        _IS_CONVERTING.reset(token)


def checked_by_reshape(value: tf.Tensor, condition: tf.Tensor, problem: str) -> tf.Tensor:
    """These runtimes have no `Assert`, but a `Reshape` to a wrong size fails. A bad `Gather` would fail only on a CPU.

    ONNX Runtime's error has the node's name, which is the problem's first sentence, such as `the_outputs_are_nan`.
    The result is added to `value`, because the converters drop whatever no output depends on.
    """
    name = "_".join(re.findall("[a-z0-9]+", problem.split(". ")[0].lower()))
    # An optimizer would work out a single unknown size, and then drop the op.
    shape = tf.where(tf.reshape(condition, [1]), [1, 1], [2, 2])
    zero = tf.reduce_sum(tf.raw_ops.Reshape(tensor=[0], shape=shape, name=name))
    value = tf.convert_to_tensor(value)
    if value.dtype.is_bool:
        return value | (zero > 0)
    return value + tf.cast(zero, value.dtype)
