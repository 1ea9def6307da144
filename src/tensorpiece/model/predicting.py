"""The loop of `predict`. Keras's can't join outputs of unequal width, and with several workers gives each a part."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.batching.elements import leaves
from tensorpiece.batching.labels import WordPredictions
from tensorpiece.common import internals
from tensorpiece.common.graph import no_autograph
from tensorpiece.common.types import Nest
from tensorpiece.model.datasets import Steps
from tensorpiece.tokenizer.options import IGNORED_LABEL


class Predicted(NamedTuple):
    """What a replica gives for a batch. A Keras mask wouldn't leave the traced function."""

    outputs: Nest
    padded_ends: list[tf.Tensor]  # For each output: whether a row has padding at its start, and one at its end.


PredictFunction = Callable[[Nest], list[Predicted]]


class _Padding(NamedTuple):
    """How an output is padded where batches differ in width."""

    value: int = 0  # For signed integers. All others get zeros.
    side: str | None = "right"


def predict_function(model: keras.Model, spec: Nest, on_replicas: bool) -> PredictFunction:
    """With a `spec`, it is traced once for all batches."""
    strategy = model.distribute_strategy

    def on_one_replica(batch: Nest) -> Predicted:
        outputs = model.predict_step(batch)
        given = [column for path, column in leaves(batch) if path[-1:] == ("attention_mask",)]
        return Predicted(outputs, [_padded_ends(each, given) for each in keras.tree.flatten(outputs)])

    def step(batch: Nest) -> list[Predicted]:
        if on_replicas:
            return list(strategy.experimental_local_results(strategy.run(on_one_replica, args=(batch,))))
        return [on_one_replica(batch)]

    if model.run_eagerly:
        return step
    signature = None if spec is None else [spec]
    jit_compile = model.compiled and model.jit_compile
    return tf.function(no_autograph(step), signature, reduce_retracing=True, jit_compile=jit_compile)


def _padded_ends(output: Nest, attention_masks: list[tf.Tensor]) -> tf.Tensor:
    """By the output's Keras mask, or else by the batch's one attention mask."""
    mask = internals.get_keras_mask(output)
    if mask is None and len(attention_masks) == 1:
        mask = attention_masks[0]
    if not isinstance(mask, tf.Tensor) or mask.shape.rank != 2 or not isinstance(output, tf.Tensor):
        return tf.constant([False, False])
    is_token = tf.cast(mask, tf.bool)
    is_padding = ~is_token & tf.reduce_any(is_token, 1, keepdims=True)
    is_as_wide = tf.reduce_any(tf.equal(tf.shape(output)[1:2], tf.shape(mask)[1]))
    return is_as_wide & tf.stack([tf.reduce_any(is_padding[:, :1]), tf.reduce_any(is_padding[:, -1:])])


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
    parts: list[Predicted] = []
    size = model.steps_per_execution
    model.stop_predicting = False
    callbacks.on_predict_begin()
    data.on_epoch_begin()
    remaining = itertools.islice(batches, steps)
    first = 0
    while not model.stop_predicting and (group := list(itertools.islice(remaining, size))):
        callbacks.on_predict_batch_begin(first)
        of_group = [_as_arrays(part) for batch in group for part in step(batch)]
        callbacks.on_predict_batch_end(first + size - 1, {"outputs": _joined_outputs(model, of_group, padding_side)})
        parts += of_group
        first += size
    data.on_epoch_end()
    callbacks.on_predict_end()
    if not parts:
        raise ValueError("There are no examples to predict.")
    return _joined_outputs(model, parts, padding_side)


def _as_arrays(part: Predicted) -> Predicted:
    """Tensors would stay on their device until the last batch, and be fetched from it twice."""
    return Predicted(joined([part.outputs]), [np.asarray(ends) for ends in part.padded_ends])


def _joined_outputs(model: keras.Model, parts: list[Predicted], padding_side: str | None) -> Nest:
    """`padding_side` is that of the model's tokenizer. Ids come as the user has padded them."""
    paddings = []
    producers = map(internals.producer_of, getattr(model, "outputs", ()))
    for at_start, at_end in np.any([part.padded_ends for part in parts], axis=0):
        # A word that is only there to fill a row has no tag, and 0 would be one.
        if isinstance(next(producers, None), WordPredictions):
            paddings.append(_Padding(IGNORED_LABEL))
        else:
            paddings.append(_Padding(0, "left" if at_start and not at_end else padding_side))
    return joined([part.outputs for part in parts], paddings)


def joined(parts: Sequence[Nest], paddings: Sequence[_Padding] = ()) -> Nest:
    """Nests of batches as one nest of arrays. `paddings` has an entry for each array."""
    remaining = iter(paddings)
    return keras.tree.map_structure(lambda *batches: _joined_array(batches, next(remaining, _Padding())), *parts)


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
