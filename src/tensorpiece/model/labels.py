"""Labels with an entry for each position. They are always dense, and -100 stands where there is none."""

from typing import NamedTuple

import keras
import tensorflow as tf

from tensorpiece.common.conversion import widened
from tensorpiece.common.graph import checked
from tensorpiece.common.internals import get_keras_mask, set_keras_mask
from tensorpiece.common.types import Nest
from tensorpiece.tokenizer.options import IGNORED_LABEL


class PaddedLabels(NamedTuple):
    """Labels whose length varies, on their way to the step. A Keras mask wouldn't pass through tf.data."""

    values: tf.Tensor
    mask: tf.Tensor  # `[batch, length]`: false where we have padded.


def padded_labels(labels: Nest) -> Nest:
    if isinstance(labels, tf.RaggedTensor):
        if labels.dtype == tf.string:
            return labels.to_tensor()
        labels = widened(labels, IGNORED_LABEL)
        values = labels.to_tensor(tf.cast(IGNORED_LABEL, labels.dtype))
        return PaddedLabels(values, tf.sequence_mask(labels.row_lengths(), tf.shape(values)[1]))
    if isinstance(labels, tf.Tensor) and labels.shape[1:2].as_list() == [None]:  # `tp.batch` may have padded them.
        return PaddedLabels(labels, tf.ones(tf.shape(labels)[:2], tf.bool))
    return labels


def with_masks(data: Nest) -> Nest:
    """A step's data, in which each `PaddedLabels` is one tensor with a Keras mask."""

    def visit(part: Nest) -> tf.Tensor | None:
        if not isinstance(part, PaddedLabels):
            return None  # `traverse` goes on into it.
        values = tf.identity(part.values)
        set_keras_mask(values, part.mask)
        return values

    if not isinstance(data, tuple) or len(data) < 2 or data[1] is None:
        return data
    return (data[0], keras.tree.traverse(visit, data[1]), *data[2:])


class Aligned(NamedTuple):
    """One output with its labels and weights, position by position."""

    labels: tf.Tensor  # With -100 where there is none.
    outputs: tf.Tensor
    weights: tf.Tensor | None
    is_label: tf.Tensor  # It has the leading axes of the labels: `[batch]`, or `[batch, length]`, or more.
    is_padded: bool  # Whether the labels or the outputs come with a mask.

    def filled_labels(self) -> tf.Tensor:
        """With 0 in place of -100, which any loss takes."""
        is_label = broadcast_leading(self.is_label, self.labels)
        return tf.where(is_label, self.labels, tf.zeros_like(self.labels))

    def has_one_for_each_label(self, values: tf.Tensor) -> bool:
        return values.shape[: self.is_label.shape.rank].is_compatible_with(self.is_label.shape)

    def counted(self, values: tf.Tensor) -> tf.Tensor:
        """For each of the `values`, whether it has a label and isn't at the outputs' padding."""
        mask = self.is_label
        if self.is_padded and mask.shape.rank > 1:
            mask = _as_wide(mask, tf.shape(mask)[1], tf.shape(self.outputs)[1])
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


def aligned(y: Nest, y_pred: Nest, weights: tf.Tensor | None, ignore_class: int | None, kind: str) -> Aligned | None:
    """None where no label can be left out, as for one number for each example. `kind` names the loss or the metric."""
    if isinstance(y, tf.RaggedTensor):
        _, y = with_masks((None, padded_labels(y)))
    if isinstance(y_pred, tf.RaggedTensor) and get_keras_mask(y) is not None:
        y_pred = y_pred.to_tensor()
    if not all(isinstance(each, tf.Tensor) and each.shape.rank for each in (y, y_pred)) or y.dtype == tf.string:
        return None
    given = get_keras_mask(y)
    shown = get_keras_mask(y_pred)
    is_padded = given is not None or shown is not None
    rank = y_pred.shape.rank
    has_no_last_axis = y.shape.rank == rank - 1 or (y.shape.rank == rank and y.shape[-1] == 1)
    has_classes = rank > 2 or (rank == 2 and y_pred.shape[-1] != 1)
    if has_no_last_axis and has_classes and (y.dtype.is_integer or ignore_class is not None):
        axes = rank - 1
    elif given is not None and given.shape.rank == 1:
        axes = 1
    elif not is_padded or min(rank, y.shape.rank) < 2:
        return None
    elif rank == 2 and any(word in kind.lower() for word in ("categorical", "cosine")):
        return None  # The second axis holds classes or features, though its size wasn't declared.
    else:
        axes = min(max(rank - 1, 2), y.shape.rank)

    is_label = tf.ones(tf.shape(y), tf.bool)
    for ignored in {IGNORED_LABEL, ignore_class} - {None}:
        is_label &= tf.not_equal(tf.cast(y, tf.float32), ignored)
    is_label = tf.reduce_any(is_label, list(range(axes, y.shape.rank)))
    if given is not None and given.shape.rank <= axes:
        is_label &= broadcast_leading(given, is_label)
    if given is not None and shown is not None and axes == given.shape.rank == shown.shape.rank == 2 and kind != "CTC":
        columns = _columns(given, tf.cast(shown, tf.bool), is_label)
        y = _picked(widened(y, IGNORED_LABEL), columns, IGNORED_LABEL)
        is_label = _picked(is_label, columns, 0)
        if weights is not None and weights.shape.rank > 1:
            weights = _picked(weights, columns, 0)
    elif given is None and axes > 1 and y_pred.shape[1] is None and kind != "CTC":
        y = _as_wide(y, tf.shape(y)[1], tf.shape(y_pred)[1])
        with tf.control_dependencies([y]):
            is_label = tf.identity(is_label)
    return Aligned(y, y_pred, weights, is_label, is_padded)


def _columns(given: tf.Tensor, shown: tf.Tensor, is_label: tf.Tensor) -> tf.Tensor:
    """For each position of the outputs, the column of its label, or the one past the last.

    Labels are padded on the right, and outputs on either side and to any width. If the outputs' mask `0 1 1` shows a
    position for each of two labels, the columns are `2 0 1`. Otherwise the labels are taken to be in place already.
    """
    width = tf.shape(shown)[1]
    label_width = tf.shape(given)[1]
    counts = tf.reduce_sum(tf.cast(shown, tf.int32), 1)
    lengths = tf.reduce_sum(tf.cast(given, tf.int32), 1)
    has_same_lengths = tf.reduce_all(tf.equal(counts, lengths))
    # Where `tp.batch` has padded, the lengths aren't known. But labels that are in place never stand at padding.
    all_fit = ~tf.reduce_any(is_label & ~tf.sequence_mask(counts, label_width))
    common = tf.minimum(width, label_width)
    is_misplaced = tf.reduce_any(is_label[:, :common] & ~shown[:, :common]) | tf.not_equal(width, label_width)
    follows_mask = has_same_lengths | (all_fit & is_misplaced)
    # A mask may have gaps, as `mask_zero` gives them. Labels that are in place then reach to its last position.
    ends = tf.reduce_max(tf.cast(shown, tf.int32) * tf.range(1, width + 1), 1)
    is_in_place = tf.reduce_all(given) | tf.reduce_all(tf.equal(lengths, ends))
    problem = (
        "A row needs one label for each token. If yours are for words, use `tensorpiece.align_labels`. The rows' "
        "numbers of labels and of tokens:"
    )
    fits = tf.reduce_all(lengths >= counts) & (has_same_lengths | all_fit | is_in_place)
    in_place = checked(tf.range(width), fits, problem, lengths, counts)
    in_place = _as_wide(in_place, tf.where(follows_mask, width, label_width), width)
    following = tf.where(shown, tf.cumsum(tf.cast(shown, tf.int32), 1) - 1, label_width)
    return tf.minimum(tf.where(follows_mask, following, in_place), label_width)


def _picked(values: tf.Tensor, columns: tf.Tensor, fill: int) -> tf.Tensor:
    one_more = [[0, 0], [0, 1], *[[0, 0]] * (values.shape.rank - 2)]
    return tf.gather(tf.pad(values, one_more, constant_values=tf.cast(fill, values.dtype)), columns, batch_dims=1)


def _as_wide(value: tf.Tensor, label_width: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    problem = (
        "The model must give an output for each label: as many as the batch's longest row has, or with a Keras mask "
        "that shows them. Pass the labels unpadded, as a tokenizer with `padding=False` leads to. The outputs' length "
        "and the labels':"
    )
    return checked(value, tf.equal(width, label_width), problem, width, label_width)
