"""The loop of `predict`. Keras's can't join outputs of unequal width, and with several workers gives each a part."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.batching.labels import WordPredictions
from tensorpiece.common import internals
from tensorpiece.common.graph import no_autograph
from tensorpiece.common.types import Nest
from tensorpiece.model.datasets import Steps
from tensorpiece.tokenizer.options import IGNORED_LABEL

# A batch -> the outputs of each local replica.
PredictFunction = Callable[[Nest], list[Nest]]


class _Padding(NamedTuple):
    """How an output is padded where batches differ in width."""

    value: int = 0  # For signed integers. All others get zeros.
    side: str | None = "right"


_ZEROS_ON_THE_RIGHT = _Padding()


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
    return tf.function(no_autograph(step), signature, reduce_retracing=True, jit_compile=jit_compile)


def runs_on_local_replicas(model: keras.Model) -> bool:
    return isinstance(model.distribute_strategy, tf.distribute.MirroredStrategy)


def predictions(
    model: keras.Model,
    step: PredictFunction,
    data: Steps,
    padding_side: str | None,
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
    for_tokens = _Padding(0, padding_side)
    producers = map(internals.producer_of, getattr(model, "outputs", ()))
    paddings = [_Padding(IGNORED_LABEL) if isinstance(each, WordPredictions) else for_tokens for each in producers]
    join = functools.partial(joined, paddings=paddings, default=for_tokens)
    parts: list[Nest] = []
    size = model.steps_per_execution
    model.stop_predicting = False
    callbacks.on_predict_begin()
    data.on_epoch_begin()
    remaining = itertools.islice(batches, steps)
    while not model.stop_predicting and (group := list(itertools.islice(remaining, size))):
        first = len(parts) * size
        callbacks.on_predict_batch_begin(first)
        parts.append(join([outputs for batch in group for outputs in step(batch)]))
        callbacks.on_predict_batch_end(first + size - 1, {"outputs": parts[-1]})
    data.on_epoch_end()
    callbacks.on_predict_end()
    if not parts:
        raise ValueError("There are no examples to predict.")
    return join(parts)


def joined(parts: Sequence[Nest], paddings: Sequence[_Padding] = (), default: _Padding = _ZEROS_ON_THE_RIGHT) -> Nest:
    """Nests of batches as one nest of arrays. `paddings` has an entry for each output of a Functional model."""
    remaining = iter(paddings)
    return keras.tree.map_structure(lambda *batches: _joined_array(batches, next(remaining, default)), *parts)


def _joined_array(batches: Sequence[Nest], padding: _Padding) -> np.ndarray | tf.RaggedTensor | tf.SparseTensor | None:
    if batches[0] is None:
        return None
    if isinstance(batches[0], tf.RaggedTensor):
        return tf.concat(batches, 0)
    if isinstance(batches[0], tf.SparseTensor):
        return tf.sparse.concat(0, list(batches), expand_nonconcat_dims=True)
    arrays = [np.atleast_1d(np.asarray(each)) for each in batches]
    if len({array.shape[1:] for array in arrays}) == 1:
        return np.concatenate(arrays)
    if padding.side is None:
        raise ValueError(
            "This model's tokenizer pads on the left, and its outputs differ in width among the batches, so they can't "
            "be joined. Use `predict_on_batch`, or give the tokenizer `padding='max_length'`."
        )
    shape = np.max([array.shape[1:] for array in arrays], axis=0)
    fill = {"O": b"", "i": padding.value}.get(arrays[0].dtype.kind, 0)
    result = np.full([sum(map(len, arrays)), *shape], fill, arrays[0].dtype)
    start = 0
    for array in arrays:
        offsets = shape - array.shape[1:] if padding.side == "left" else np.zeros_like(shape)
        places = map(slice, offsets, offsets + array.shape[1:])
        result[(slice(start, start + len(array)), *places)] = array
        start += len(array)
    return result
