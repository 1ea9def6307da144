"""Computes each output's loss and metrics over its labels, and leaves out padding and ignored labels.

Keras matches labels, outputs, losses and metrics by its own rules. These functions stand in for it at each output, and
hand one with no tokens back to it. A function of the user's own that gives a value for each token gets 0 where there
is no label, and those values are dropped. Any other gets -100 there.
"""

import inspect
from collections.abc import Sequence

import keras
import tensorflow as tf

from tensorpiece.common import internals
from tensorpiece.common.types import Tensors
from tensorpiece.model.gradients import mean_of_replicas
from tensorpiece.model.labels import Aligned, Output, broadcast_leading
from tensorpiece.model.preprocessor import row_count


def is_from_keras(value: object) -> bool:
    """For a loss or a metric that wraps a function, that function counts."""
    value = internals.wrapped_function(value) or value
    value = getattr(value, "func", value)
    owner = value if inspect.isfunction(value) else type(value)
    return (owner.__module__ or "").startswith("keras.")  # A function from `exec` may have no module.


def _aligned_for(
    owner: keras.Loss | keras.Metric, output: Output, y: Tensors, y_pred: Tensors, weights: tf.Tensor | None
) -> Aligned | Tensors:
    function = internals.wrapped_function(owner)
    axis = function.keywords.get("axis") if function else getattr(owner, "axis", None)
    if axis not in (None, -1, len(getattr(y_pred, "shape", ())) - 1) and internals.get_keras_mask(y) is None:
        return y  # It reduces another axis than the last, so its values aren't for tokens.
    batch = output.aligned(y, y_pred, weights, is_own=not is_from_keras(owner))
    return batch.with_last_axes() if isinstance(batch, Aligned) and is_from_keras(owner) else batch


class _Reduction(keras.Loss):
    """Reduces values that are known already, by Keras's rules for masks, weights and replicas."""

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        return y_pred


class OutputLoss:
    """One output's loss. Where that is a mean, it is over the labels of all replicas, and of all batches in the logs.

    Args:
        tracker: Keras's metric for this output, if the model has several.
    """

    def __init__(self, loss: keras.Loss, weight: float | None, tracker: keras.Metric | None, output: Output) -> None:
        self.weight = 1.0 if weight is None else weight
        self.tracker = tracker
        self.is_mean = loss.reduction not in ("sum", "none", None)
        self.count: tf.Tensor | None = None  # The weight of the last batch's loss.
        self._loss = loss
        self._output = output
        if function := internals.wrapped_function(loss):
            output.ignore_class = function.keywords.get("ignore_class")
        if tracker is not None:  # Keras would weigh each batch by its rows.
            update = tracker.update_state
            tracker.update_state = lambda value, sample_weight=None: update(value, self.count)

    def __call__(self, y: Tensors, y_pred: Tensors, weights: tf.Tensor | None) -> tf.Tensor:
        value, count = self._value_and_count(y, y_pred, weights)
        mean_count = mean_of_replicas(count)
        self.count = mean_count
        if mean_count is count or not self.is_mean:
            return value
        return value * tf.cast(tf.math.divide_no_nan(count, mean_count), value.dtype)

    def _value_and_count(self, y: Tensors, y_pred: Tensors, weights: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        loss = self._loss
        count = tf.cast(row_count((y, y_pred)), tf.float32)
        if isinstance(loss, keras.losses.CTC):  # It takes 0 for padding, and aligns the labels itself.
            return loss(tf.maximum(y, 0), tf.identity(y_pred), weights), count
        batch = _aligned_for(loss, self._output, y, y_pred, weights)
        if not isinstance(batch, Aligned):
            return loss(batch, y_pred, weights), count
        if type(loss).__call__ is not keras.Loss.__call__:
            return loss(batch.labels, batch.outputs, batch.weights), count

        def values_for(labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
            converted = tf.cast(outputs, loss.dtype)
            internals.set_keras_mask(converted, internals.get_keras_mask(outputs))
            return tf.cast(loss.call(tf.cast(labels, loss.dtype), converted), loss.dtype)

        reduce = _Reduction(loss.name, loss.reduction, loss.dtype)
        values = values_for(batch.filled_labels(), batch.outputs)
        if not batch.has_one_for_each_label(values):
            if is_from_keras(loss):  # Such as `Dice`, in whose sums zeros don't count.
                values = values_for(batch.filled_labels(), tf.where(batch.counted(batch.outputs), batch.outputs, 0))
            else:
                values = values_for(batch.labels, batch.outputs)
            return reduce(values, values, weights), count
        mask = batch.counted(values)
        values = tf.where(mask, values, tf.zeros_like(values))
        internals.set_keras_mask(values, mask)
        terms = tf.cast(mask, tf.float32)
        weights = _weights_of(values, batch.weights)
        # Keras weighs the batches of an output with no tokens by their examples, whatever the reduction.
        if weights is not None and loss.reduction == "mean_with_sample_weight" and batch.is_label.shape.rank > 1:
            terms *= weights
        if self.is_mean:
            count = tf.reduce_sum(terms)
        return reduce(values, values, weights), count


def update_metrics(
    metrics: Sequence[keras.Metric], output: Output, y: Tensors, y_pred: Tensors, sample_weight: tf.Tensor | None = None
) -> None:
    """Updates the metrics of one output."""
    for metric in metrics:
        batch = _aligned_for(metric, output, y, y_pred, sample_weight)
        function = internals.wrapped_function(metric)
        if not isinstance(batch, Aligned):
            metric.update_state(_with_known_width(metric, batch, y_pred), y_pred, sample_weight=sample_weight)
        elif is_from_keras(metric):
            # With a row for each position, a token counts as much in a wide batch as in a narrow one.
            rows = [_by_position(each, batch.is_label.shape.rank) for each in (batch.filled_labels(), batch.outputs)]
            metric.update_state(*rows, sample_weight=_flat_weights(batch, batch.is_label))
        elif function is not None:
            if batch.labels.dtype.is_floating or batch.labels.shape.rank == batch.outputs.shape.rank:  # No class ids.
                batch = batch._replace(labels=tf.cast(batch.labels, batch.outputs.dtype))
            values = tf.convert_to_tensor(function(batch.filled_labels(), batch.outputs))
            if batch.has_one_for_each_label(values):
                kept = tf.where(batch.counted(values), values, tf.zeros_like(values))
                keras.metrics.Mean.update_state(metric, tf.reshape(kept, [-1]), _flat_weights(batch, values))
            else:
                keras.metrics.Mean.update_state(metric, function(batch.labels, batch.outputs), sample_weight)
        else:
            weights = tf.reshape(_flat_weights(batch, batch.is_label), tf.shape(batch.is_label))
            metric.update_state(batch.labels, batch.outputs, sample_weight=weights)


def _with_known_width(metric: keras.Metric, y: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
    """These metrics make a variable for each column of the labels."""
    if isinstance(metric, keras.metrics.FBetaScore | keras.metrics.R2Score) and y.shape[1:].as_list() == [None]:
        return tf.ensure_shape(y, [None, y_pred.shape[-1]])
    return y


def _weights_of(values: tf.Tensor, weights: tf.Tensor | None) -> tf.Tensor | None:
    if weights is None:
        return None
    if weights.shape.rank > values.shape.rank:
        weights = tf.squeeze(weights, -1)
    return broadcast_leading(tf.cast(weights, tf.float32), values)


def _flat_weights(batch: Aligned, values: tf.Tensor) -> tf.Tensor:
    weights = tf.cast(batch.counted(values), tf.float32)
    return tf.reshape(weights if batch.weights is None else weights * _weights_of(values, batch.weights), [-1])


def _by_position(values: tf.Tensor, axes: int) -> tf.Tensor:
    rows = tf.reshape(values, tf.concat([[tf.reduce_prod(tf.shape(values)[:axes])], tf.shape(values)[axes:]], 0))
    return tf.ensure_shape(rows, [None, *values.shape[axes:]])
