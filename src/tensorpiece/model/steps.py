"""Traces a step of `fit` or `evaluate` once for a whole dataset.

Keras 3.16 traces a step for the shapes of the first batch, again for a batch of another width, and a third time for a
short last batch. Each trace of a real network takes 10 seconds or more.
"""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tensorpiece.common.graph import plain_python
from tensorpiece.tasks.losses import is_from_keras
from tensorpiece.tasks.metrics import wraps_users_function

Logs = dict[str, tf.Tensor]


def takes_open_shapes(model: keras.Model, compile_arguments: Mapping[str, Any]) -> bool:
    """Whether the model, its loss and its metrics are all Keras's or ours. A user's own may read `shape[0]`."""
    parts = [model, *(compile_arguments.get(name) for name in ("loss", "metrics", "weighted_metrics"))]
    return not any(_is_users(part) for part in keras.tree.flatten(parts) if part is not None)


def _is_users(part: Any) -> bool:
    if is_from_keras(part):
        return wraps_users_function(part)
    return not getattr(part, "__module__", "").startswith("tensorpiece.")


def traced_once(step: Callable[[Any], Logs], keras_function: Callable[[Any], Logs]) -> Callable[[Any], Logs]:
    """Runs `step` on an iterator's next batch. Single batches and a strategy's iterators go to Keras's function."""
    traced: dict[str, Callable[[Any], Logs]] = {}

    def function(iterator: Any) -> Logs:
        if not isinstance(iterator, tf.data.Iterator):
            return keras_function(iterator)
        batch = iterator.get_next_as_optional()  # `next` would log the end of the data as an error.
        if not batch.has_value():
            raise StopIteration
        shapes = str(iterator.element_spec)
        if shapes not in traced:
            traced[shapes] = tf.function(plain_python(step), input_signature=[iterator.element_spec])
        return traced[shapes](batch.get_value())

    return function
