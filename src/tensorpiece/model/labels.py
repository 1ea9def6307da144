"""Labels that have an entry for each position, in rows of unequal length."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tensorpiece.common.graph import checked
from tensorpiece.common.internals import get_keras_mask
from tensorpiece.networks.tensors import Tensor


class PaddedLabels(NamedTuple):
    """Ragged labels in shapes that XLA can compile."""

    values: tf.Tensor
    lengths: tf.Tensor


def padded(labels: Any) -> Any:
    if not isinstance(labels, tf.RaggedTensor):
        return labels
    return PaddedLabels(labels.to_tensor(), tf.cast(labels.row_lengths(), tf.int32))


def without_padding(y: Any, y_pred: Any, weights: Any, output_names: list[str]) -> tuple[Any, Any, Any]:
    """The same nests. Where labels are ragged, they and their outputs become one row for each label.

    The labels `[[1, 2], [3]]` and outputs of `[2, 2, classes]` become `[1, 2, 3]` and `[3, classes]`. So any loss and
    any metric leaves padding out, whether or not it knows of masks.
    """
    if isinstance(y, tf.RaggedTensor | PaddedLabels):
        if keras.tree.is_nested(y_pred):
            raise ValueError("This model has several outputs, so its labels must be a tuple or a dict like them.")
        return _at_labels(padded(y), y_pred, weights)
    if not isinstance(y, Mapping | tuple | list) or not keras.tree.is_nested(y_pred):
        if isinstance(y, Mapping) and len(y) == 1:  # The one output, by name.
            return without_padding(next(iter(y.values())), y_pred, weights, output_names)
        return y, y_pred, weights

    keys: list[Any] = list(y) if isinstance(y, Mapping) else list(range(len(y)))
    if not any(isinstance(y[key], tf.RaggedTensor | PaddedLabels) for key in keys):
        return y, y_pred, weights
    by_name = isinstance(y, Mapping) and not isinstance(y_pred, Mapping)
    labels = dict(y) if isinstance(y, Mapping) else list(y)
    outputs = dict(y_pred) if isinstance(y_pred, Mapping) else list(y_pred)
    new_weights: Any = dict.fromkeys(y_pred) if isinstance(y_pred, Mapping) else [None] * len(y_pred)
    for key in keys:
        place = output_names.index(key) if by_name else key
        weight = weights[key] if keras.tree.is_nested(weights) else weights
        labels[key], outputs[place], new_weights[place] = without_padding(y[key], y_pred[place], weight, [])
    return labels, outputs, None if weights is None else new_weights


def _at_labels(labels: PaddedLabels, outputs: Tensor, weights: Any) -> tuple[Tensor, Tensor, Any]:
    if outputs.shape.rank < 2:
        raise ValueError("The labels differ in length, and the model gives one number for each example.")
    width = tf.shape(outputs)[1]
    label_width = tf.shape(labels.values)[1]
    mask = get_keras_mask(outputs)
    is_real = tf.ones(tf.shape(outputs)[:2], tf.bool) if mask is None else tf.cast(mask, tf.bool)
    # If the mask shows a position for each label, those are the positions, on whichever side the padding is.
    follows_mask = tf.reduce_all(tf.equal(tf.reduce_sum(tf.cast(is_real, tf.int32), 1), labels.lengths))
    problem = (
        "The labels differ in length, so the model must give an output for each label: as many as the longest row "
        "has, or with a Keras mask that shows them. The outputs' length and the longest row:"
    )
    is_real = checked(is_real, follows_mask | tf.equal(width, label_width), problem, width, label_width)
    places = tf.where(is_real & (follows_mask | tf.sequence_mask(labels.lengths, width)))
    label_columns = tf.where(
        follows_mask, tf.cumsum(tf.cast(is_real, tf.int64), 1) - 1, tf.range(width, dtype=tf.int64)
    )
    label_places = tf.stack([places[:, 0], tf.gather_nd(label_columns, places)], 1)
    if weights is not None:
        weights = padded(weights).values if isinstance(weights, tf.RaggedTensor | PaddedLabels) else weights
        weights = tf.gather_nd(weights, label_places[:, : weights.shape.rank])
    return tf.gather_nd(labels.values, label_places), tf.gather_nd(outputs, places), weights


def label_count(loss: Any, y: Any, y_pred: Any, weights: Any) -> tf.Tensor:
    """How many terms Keras's loss is the mean of, for a model with one output."""
    config = loss.get_config() if isinstance(loss, keras.Loss) else {}
    mask = get_keras_mask(y_pred)
    counts = tf.ones(tf.shape(y_pred)[: max(y_pred.shape.rank - 1, 1)]) if mask is None else tf.cast(mask, tf.float32)
    if config.get("ignore_class") is not None:
        is_label = tf.not_equal(tf.cast(y, tf.int32), config["ignore_class"])
        counts *= tf.reshape(tf.cast(is_label, tf.float32), tf.shape(counts))
    if config.get("reduction") == "mean_with_sample_weight" and weights is not None:
        counts = tf.transpose(tf.transpose(counts) * tf.transpose(weights))  # Weights broadcast from the first axis.
    return tf.reduce_sum(counts)
