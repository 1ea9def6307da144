"""Traces a step of `fit`, `evaluate` or `predict` once for a whole dataset.

Keras 3.16 traces a step for the shapes of the first batch, again for a batch of another width, and a third time for a
short last batch. Each trace of a real network takes 10 seconds or more.
"""

import inspect
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tensorpiece.common.graph import plain_python
from tensorpiece.common.internals import wrapped_function

Logs = dict[str, tf.Tensor]


def is_from_keras(value: Any) -> bool:
    owner = value if inspect.isfunction(value) else type(value)
    return owner.__module__.startswith("keras.")


def wraps_users_function(metric: Any) -> bool:
    return type(metric) is keras.metrics.MeanMetricWrapper and not is_from_keras(wrapped_function(metric))


def is_users(part: Any) -> bool:
    """Whether a layer, a loss or a metric is neither Keras's nor ours. It may then read `shape[0]`."""
    if part is None or isinstance(part, str):
        return False
    if is_from_keras(part):
        return wraps_users_function(part) or isinstance(part, keras.layers.Lambda)
    return getattr(part, "__module__", "").partition(".")[0] != "tensorpiece"


def has_rows_of_texts(spec: Any) -> bool:
    """Traced for its own shape, a batch with one text in each row would lose that axis."""
    return any(
        getattr(each, "dtype", None) == tf.string and each.shape.rank == 2 and each.shape[1] is None
        for each in tf.nest.flatten(spec)
    )


def traced_once(
    step: Callable[[Any], Logs], keras_function: Callable[[Any], Logs], takes_open_shapes: bool
) -> Callable[[Any], Logs]:
    """Runs `step` on an iterator's next batch. Single batches and a strategy's iterators go to Keras's function."""
    traced: dict[str, Callable[[Any], Logs]] = {}

    def function(iterator: Any) -> Logs:
        if not isinstance(iterator, tf.data.Iterator):
            return keras_function(iterator)
        if not (takes_open_shapes or has_rows_of_texts(iterator.element_spec)):
            return keras_function(iterator)
        batch = iterator.get_next_as_optional()  # `next` would log the end of the data as an error.
        if not batch.has_value():
            raise StopIteration
        shapes = str(iterator.element_spec)
        if shapes not in traced:
            traced[shapes] = tf.function(plain_python(step), input_signature=[iterator.element_spec])
        return traced[shapes](batch.get_value())

    return function
