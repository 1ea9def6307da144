"""Traces a step of `fit` or `evaluate` once for a whole dataset.

Keras 3.16 traces a step for the shapes of the first batch, again for a batch of another width, and a third time for a
short last batch. Each trace of a real network takes 10 seconds or more.
"""

from collections.abc import Callable, Hashable, Iterator

import keras
import tensorflow as tf

from tensorpiece.common import internals
from tensorpiece.common.graph import no_autograph
from tensorpiece.common.types import Nest, Tensors
from tensorpiece.model.gradients import has_several_workers
from tensorpiece.model.labels import map_padded_labels, with_mask
from tensorpiece.model.objective import is_from_keras

Logs = dict[str, tf.Tensor]


def is_user_defined(part: object) -> bool:
    """Whether a layer, a loss or a metric is neither Keras's nor ours. It may then read `shape[0]`."""
    if part is None or isinstance(part, str):
        return False
    if is_from_keras(part):
        return isinstance(part, keras.layers.Lambda)
    return not (getattr(part, "__module__", None) or "").startswith("tensorpiece.")


def has_rows_of_texts(spec: Nest) -> bool:
    """Traced for its own shape, a batch with one text in each row would lose that axis."""
    return any(
        getattr(each, "dtype", None) == tf.string and each.shape.rank == 2 and each.shape[1] is None
        for each in tf.nest.flatten(spec)
    )


def weights_of(model: keras.Model) -> Hashable:
    """A traced step is out of date once this changes."""
    return tuple((id(weight), weight.trainable) for weight in model.weights)


class StepFunction:
    """Runs `step` on an iterator's next batch, as Keras's `train_function` does."""

    def __init__(self, model: keras.Model, step: Callable[[Tensors], Logs], takes_open_shapes: bool) -> None:
        self._model = model
        self._step = step
        self._takes_open_shapes = takes_open_shapes
        self._traced: dict[str, Callable[[Tensors], Logs]] = {}
        self._keras_function = internals.step_function(model, self._run_step)
        self._traced_for: Hashable = None  # It is set after a step, since the first may make the weights.

    @property
    def is_current(self) -> bool:
        """False too until a step has succeeded, since TensorFlow can't use a function again whose tracing failed."""
        return self._traced_for == weights_of(self._model)

    def __call__(self, iterator: Iterator[Tensors]) -> Logs:
        logs = self._next_step(iterator)
        if self._traced_for is None:
            self._traced_for = weights_of(self._model)
        return logs

    def _run_step(self, data: Tensors) -> Logs:
        logs = self._step(map_padded_labels(with_mask, data))
        if has_several_workers(self._model.distribute_strategy):
            return tf.nest.map_structure(lambda log: log[None], logs)  # Keras takes their mean along the first axis.
        return logs

    def _next_step(self, iterator: Iterator[Tensors]) -> Logs:
        model = self._model
        is_plain = not (model.run_eagerly or model.jit_compile or model.steps_per_execution > 1)
        if not (is_plain and isinstance(iterator, tf.data.Iterator)):
            return self._keras_function(iterator)
        if not (self._takes_open_shapes or has_rows_of_texts(iterator.element_spec)):
            return self._keras_function(iterator)
        batch = iterator.get_next_as_optional()  # `next` would log the end of the data as an error.
        if not batch.has_value():
            raise StopIteration
        shapes = str(iterator.element_spec)
        traced = self._traced.get(shapes) or tf.function(no_autograph(self._run_step), [iterator.element_spec])
        logs = traced(batch.get_value())
        self._traced[shapes] = traced
        return logs
