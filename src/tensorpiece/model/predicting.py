"""The loop of `predict`. Keras's can't join outputs of unequal width, and with several workers gives each a part."""

import itertools
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.batching.labels import WordPredictions
from tensorpiece.common import internals
from tensorpiece.common.graph import plain_python
from tensorpiece.model.datasets import Steps
from tensorpiece.model.preprocessor import Nest
from tensorpiece.tokenizer.options import IGNORED_LABEL

# A batch -> the outputs of each local replica.
PredictFunction = Callable[[Nest], list[Nest]]


def predict_function(model: keras.Model, spec: Nest, on_replicas: bool) -> PredictFunction:
    """With a `spec`, it is traced once for all batches."""
    strategy = model.distribute_strategy

    def step(batch: Nest) -> list[Nest]:
        if on_replicas:
            return list(strategy.experimental_local_results(strategy.run(model.predict_step, args=(batch,))))
        return [model.predict_step(batch)]

    if model.run_eagerly:
        return step
    signature = None if spec is None else [spec]
    jit_compile = model.compiled and model.jit_compile
    return tf.function(plain_python(step), signature, reduce_retracing=True, jit_compile=jit_compile)


def runs_on_local_replicas(model: keras.Model) -> bool:
    return isinstance(model.distribute_strategy, tf.distribute.MirroredStrategy)


def predictions(
    model: keras.Model,
    step: PredictFunction,
    data: Steps,
    verbose: int | str,
    steps: int | None,
    callbacks: keras.callbacks.CallbackList,
) -> Nest:
    batches = data.get_tf_dataset()
    if batches.cardinality() == tf.data.INFINITE_CARDINALITY and steps is None:
        raise ValueError("This dataset never ends. Drop its `repeat`, or pass `steps`.")
    if not isinstance(callbacks, keras.callbacks.CallbackList):
        callbacks = keras.callbacks.CallbackList(
            callbacks, add_progbar=verbose != 0, verbose=verbose, epochs=1, steps=steps or data.num_batches, model=model
        )
    if runs_on_local_replicas(model):
        batches = model.distribute_strategy.experimental_distribute_dataset(batches)
    # A word that is only there to fill a row has no tag, and 0 would be one.
    producers = map(internals.producer_of, getattr(model, "outputs", ()))
    fills = [IGNORED_LABEL if isinstance(each, WordPredictions) else 0 for each in producers]
    parts: list[Nest] = []
    size = model.steps_per_execution
    model.stop_predicting = False
    callbacks.on_predict_begin()
    data.on_epoch_begin()
    remaining = itertools.islice(batches, steps)
    while not model.stop_predicting and (group := list(itertools.islice(remaining, size))):
        first = len(parts) * size
        callbacks.on_predict_batch_begin(first)
        parts.append(joined([outputs for batch in group for outputs in step(batch)], fills))
        callbacks.on_predict_batch_end(first + size - 1, {"outputs": parts[-1]})
    data.on_epoch_end()
    callbacks.on_predict_end()
    if not parts:
        raise ValueError("There are no examples to predict.")
    return joined(parts, fills)


def joined(parts: Sequence[Nest], fills: Sequence[int] = ()) -> Nest:
    """Nests of batches as one nest of arrays. An axis that differs among them is padded at its end.

    Signed integers get their entry of `fills`, and all others zeros.
    """
    remaining = iter(fills)
    return keras.tree.map_structure(lambda *batches: _joined_array(batches, next(remaining, 0)), *parts)


def _joined_array(batches: Sequence[Nest], fill: int) -> np.ndarray | tf.RaggedTensor | tf.SparseTensor | None:
    if batches[0] is None:
        return None
    if isinstance(batches[0], tf.RaggedTensor):
        return tf.concat(batches, 0)
    if isinstance(batches[0], tf.SparseTensor):
        return tf.sparse.concat(0, batches, expand_nonconcat_dims=True)
    arrays = [np.atleast_1d(np.asarray(each)) for each in batches]
    shape = np.max([array.shape for array in arrays], axis=0)
    shape[0] = sum(map(len, arrays))
    result = np.full(shape, {"O": b"", "i": fill}.get(arrays[0].dtype.kind, 0), arrays[0].dtype)
    start = 0
    for array in arrays:
        result[(slice(start, start + len(array)), *map(slice, array.shape[1:]))] = array
        start += len(array)
    return result
