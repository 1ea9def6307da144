"""Labels as a step gets them. They are always dense, and -100 stands where there is none."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import keras
import tensorflow as tf

from tensorpiece.common.columns import Column
from tensorpiece.common.conversion import widened
from tensorpiece.common.graph import checked
from tensorpiece.common.internals import get_keras_mask, set_keras_mask
from tensorpiece.common.types import Nest, Tensors
from tensorpiece.model import alignment
from tensorpiece.tokenizer.options import IGNORED_LABEL


class PaddedLabels(NamedTuple):
    """Labels whose length varies, on their way to the step. A Keras mask wouldn't pass through tf.data."""

    values: tf.Tensor
    # `[batch, length]`, and false where we have padded. For labels that came padded, it is `[batch]` and all true.
    mask: tf.Tensor


def padded_labels(labels: Column | None) -> PaddedLabels | tf.Tensor | None:
    if isinstance(labels, tf.RaggedTensor):
        if labels.dtype == tf.string:
            return labels.to_tensor()
        labels = widened(labels, IGNORED_LABEL)
        values = labels.to_tensor(tf.cast(IGNORED_LABEL, labels.dtype))
        return PaddedLabels(values, tf.sequence_mask(labels.row_lengths(), tf.shape(values)[1]))
    if isinstance(labels, tf.Tensor) and labels.shape[1:2].as_list() == [None]:
        return PaddedLabels(labels, tf.ones(tf.shape(labels)[:1], tf.bool))
    return labels


def map_padded_labels(function: Callable[[PaddedLabels], object], data: Tensors) -> Tensors:
    """A step's data, with `function` of each `PaddedLabels` in its place."""
    if not isinstance(data, tuple) or len(data) < 2 or data[1] is None:
        return data
    # Where the visitor returns None, `traverse` goes on into the part.
    labels = keras.tree.traverse(lambda part: function(part) if isinstance(part, PaddedLabels) else None, data[1])
    return (data[0], labels, *data[2:])


def with_mask(labels: PaddedLabels) -> tf.Tensor:
    values = tf.identity(labels.values)
    set_keras_mask(values, labels.mask)
    return values


def as_placeholder(labels: PaddedLabels) -> keras.KerasTensor:
    rows, _, *inner = labels.values.shape
    return keras.KerasTensor((rows, None, *inner), labels.values.dtype.name)


class Aligned(NamedTuple):
    """One output with its labels and weights, example by example or token by token."""

    labels: tf.Tensor  # With -100 where there is none.
    outputs: tf.Tensor
    weights: tf.Tensor | None
    is_label: tf.Tensor  # It has the leading axes of the labels: `[batch]`, or `[batch, length]`, or more.

    def filled_labels(self) -> tf.Tensor:
        """With 0 in place of -100, which any loss takes."""
        return tf.where(broadcast_leading(self.is_label, self.labels), self.labels, tf.zeros_like(self.labels))

    def has_one_for_each_label(self, values: tf.Tensor) -> bool:
        return values.shape[: self.is_label.shape.rank].is_compatible_with(self.is_label.shape)

    def counted(self, values: tf.Tensor) -> tf.Tensor:
        """For each of the `values`, whether it has a label and isn't at the outputs' padding."""
        mask = self.is_label
        for shown in map(get_keras_mask, (self.outputs, values)):
            if shown is not None and shown.shape.rank <= mask.shape.rank:
                mask &= broadcast_leading(tf.cast(shown, tf.bool), mask)
        return broadcast_leading(mask, values)

    def with_last_axes(self) -> "Aligned":
        """Keras's losses and metrics reduce the last axis, so one number for each position needs an axis of its own."""
        labels = self.labels
        outputs = self.outputs
        if outputs.shape.rank == self.is_label.shape.rank:
            outputs = outputs[..., None]
            set_keras_mask(outputs, get_keras_mask(self.outputs))
        if outputs.shape[-1] == 1 and labels.shape.rank < outputs.shape.rank:
            labels = labels[..., None]
        return self._replace(labels=labels, outputs=outputs)


def broadcast_leading(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """`[batch]` -> `[batch, length]` and so on. Broadcasting would start from the last axis."""
    while values.shape.rank < like.shape.rank:
        values = values[..., None]
    return tf.broadcast_to(values, tf.shape(like))


@dataclass
class Output:
    """What the loss and the metrics of one output share.

    It has an axis of tokens if it carries a Keras mask, or if it is `[batch, length, classes]`. `[batch, None]` with no
    mask may also hold scores among the batch's rows, so it has tokens only beside labels that came unpadded.
    """

    has_open_length: Callable[[], bool]  # Whether it is `[batch, None]`. A step may be traced for one batch's shapes.
    pads_left: bool  # Whether the model's own tokenizer does.
    ignore_class: int | None = None  # That of its loss.

    def aligned(self, y: Nest, y_pred: Nest, weights: tf.Tensor | None, is_own: bool) -> Aligned | Nest:
        """Only the labels where Keras's way is right. `is_own` is for a loss or a metric that isn't one of Keras's."""
        given = y
        if isinstance(y, tf.RaggedTensor) and y.dtype != tf.string:
            y = with_mask(cast(PaddedLabels, padded_labels(y)))
        if isinstance(y_pred, tf.RaggedTensor) and get_keras_mask(y) is not None:
            y_pred = with_mask(PaddedLabels(y_pred.to_tensor(), tf.sequence_mask(y_pred.row_lengths())))
        if not isinstance(y, tf.Tensor) or not isinstance(y_pred, tf.Tensor):
            return given
        if not y.shape.rank or not y_pred.shape.rank or y.dtype == tf.string:
            return given
        mask_rank = _mask_rank(y_pred)
        if y.shape.rank > 1 and (mask_rank > 1 or y_pred.shape.rank > 2):
            return self._by_token(y, y_pred, weights, min(max(y_pred.shape.rank - 1, mask_rank), y.shape.rank), is_own)
        if y.shape.rank == y_pred.shape.rank == 2 and (y_pred.shape[1] is None or self.has_open_length()):
            if _mask_rank(y) == 2:
                return self._by_token(y, y_pred, weights, 2, is_own)
            fix = "Give the output a Keras mask or a last axis of 1, or pass the labels unpadded."
            return _refusing(y, ~_are_labels(y), f"An output of the shape [batch, None] may not be for tokens. {fix}")
        return given if is_own else _by_example(y, y_pred, weights)

    def _by_token(self, y: tf.Tensor, y_pred: tf.Tensor, weights: tf.Tensor | None, axes: int, is_own: bool) -> Aligned:
        is_label = tf.reduce_any(_are_labels(y, self.ignore_class), list(range(axes, y.shape.rank)))
        if y.dtype.is_integer and y.shape.rank > axes and not is_own:
            is_mixed = ~_are_labels(y) & broadcast_leading(is_label, y)
            is_label = _refusing(is_label, is_mixed, "It stands beside other labels of its token.")
        has_label = tf.reduce_any(is_label, list(range(2, axes)))
        if _mask_rank(y_pred) == 2:
            move = alignment.to_masked_outputs(y, has_label, get_keras_mask(y_pred), self.pads_left, is_own)
        else:
            move = alignment.to_plain_outputs(y, has_label, y_pred, self.pads_left, is_own)
        if weights is not None and weights.shape.rank > 1 and weights.shape[1:2].as_list() != [1]:
            weights = move(weights, 0)
        elif weights is not None and weights.shape.rank > 1:
            weights = tf.reshape(weights, [-1])
        return Aligned(move(y, IGNORED_LABEL), y_pred, weights, move(is_label, 0))


def _by_example(y: tf.Tensor, y_pred: tf.Tensor, weights: tf.Tensor | None) -> Aligned | tf.Tensor:
    """An example whose one integer label is -100 is left out. No other -100 can be."""
    if _mask_rank(y) == 2:
        problem = "The labels' rows differ in length, and the output has no axis of tokens. Give each as many labels."
        y = checked(y, tf.reduce_all(get_keras_mask(y)), problem)
    if not y.dtype.is_integer:
        return y
    has_one_label = y.shape.rank == 1 or y.shape[1:].as_list() == [1]
    if has_one_label and y_pred.shape.rank == 2 and y_pred.shape[0] == y.shape[0]:
        return Aligned(y, y_pred, weights, tf.reshape(_are_labels(y), tf.shape(y)[:1]))
    fix = "For tokens, give the output a Keras mask or a last axis of 1. If -100 is a target, make the labels floats."
    reason = f"That needs an output for each token, or one label for each row of a matrix. {fix}"
    return _refusing(y, ~_are_labels(y), reason)


def _mask_rank(values: tf.Tensor) -> int:
    mask = get_keras_mask(values)
    return 0 if mask is None else len(mask.shape)


def _are_labels(y: tf.Tensor, ignore_class: int | None = None) -> tf.Tensor:
    numbers = tf.cast(y, tf.float32)
    is_label = tf.not_equal(numbers, IGNORED_LABEL)
    return is_label if ignore_class is None else is_label & tf.not_equal(numbers, ignore_class)


def _refusing(values: tf.Tensor, is_ignored: tf.Tensor, reason: str) -> tf.Tensor:
    return checked(values, ~tf.reduce_any(is_ignored), f"A label of -100 can't be left out here. {reason}")
