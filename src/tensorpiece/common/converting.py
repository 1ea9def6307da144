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


def checked_by_gather(value: tf.Tensor, condition: tf.Tensor, problem: str) -> tf.Tensor:
    """These runtimes have no `Assert`, but a `Gather` fails if its index is out of range.

    ONNX Runtime's error has the node's name, which is the problem's first sentence, such as `the_outputs_are_nan`.
    The result is added to `value`, because the converters drop whatever no output depends on.
    """
    name = "_".join(re.findall("[a-z0-9]+", problem.split(". ")[0].lower()))
    index = tf.where(tf.reshape(condition, [1]), 0, 2)
    # A table of zeros alone would be folded away.
    zero = tf.reshape(tf.raw_ops.GatherV2(params=[0, 1], indices=index, axis=0, name=name), [])
    value = tf.convert_to_tensor(value)
    if value.dtype.is_bool:
        return value | (zero > 0)
    return value + tf.cast(zero, value.dtype)
