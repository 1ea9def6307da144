"""The loop of `predict`. Keras's can't join outputs of unequal width, and with several workers gives each a part."""

import itertools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf


def predictions(
    model: keras.Model,
    step: Callable[[Any], Any],
    batches: tf.data.Dataset,
    verbose: Any,
    steps: int | None,
    callbacks: Any,
) -> Any:
    """`step` gives the outputs of each local replica for a batch."""
    count = int(batches.cardinality())
    if count == tf.data.INFINITE_CARDINALITY and steps is None:
        raise ValueError("This dataset never ends. Drop its `repeat`, or pass `steps`.")
    if not isinstance(callbacks, keras.callbacks.CallbackList):
        total = steps or (count if count > 0 else None)
        callbacks = keras.callbacks.CallbackList(
            callbacks, add_progbar=verbose != 0, verbose=verbose, epochs=1, steps=total, model=model
        )
    if runs_on_local_replicas(model):
        batches = model.distribute_strategy.experimental_distribute_dataset(batches)
    parts = []
    model.stop_predicting = False
    callbacks.on_predict_begin()
    for number, batch in enumerate(itertools.islice(batches, steps)):
        callbacks.on_predict_batch_begin(number)
        parts.append(joined(step(batch)))
        callbacks.on_predict_batch_end(number, {"outputs": parts[-1]})
        if model.stop_predicting:
            break
    callbacks.on_predict_end()
    if not parts:
        raise ValueError("There are no examples to predict.")
    return joined(parts)


def runs_on_local_replicas(model: keras.Model) -> bool:
    return isinstance(model.distribute_strategy, tf.distribute.MirroredStrategy)


def joined(parts: Any) -> Any:
    """Nests of batches as one nest of arrays. An axis that differs among them is padded at its end."""
    return keras.tree.map_structure(_joined_array, *parts)


def _joined_array(*batches: Any) -> np.ndarray:
    arrays = [np.asarray(each.to_tensor() if isinstance(each, tf.RaggedTensor) else each) for each in batches]
    arrays = [np.atleast_1d(array) for array in arrays]
    shape = np.max([array.shape for array in arrays], axis=0)
    shape[0] = sum(map(len, arrays))
    result = np.full(shape, b"" if arrays[0].dtype == object else 0, arrays[0].dtype)
    start = 0
    for array in arrays:
        result[(slice(start, start + len(array)), *map(slice, array.shape[1:]))] = array
        start += len(array)
    return result
