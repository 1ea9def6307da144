"""Brings `[batch, length, ...]` labels to the positions of their tokens, or refuses where those can't be known."""

from collections.abc import Callable

import tensorflow as tf

from tensorpiece.common.conversion import widened
from tensorpiece.common.graph import checked
from tensorpiece.common.internals import get_keras_mask, is_compiling
from tensorpiece.tokenizer.options import IGNORED_LABEL

# The labels or a tensor that goes with them, and its fill -> the same at the outputs' positions.
Move = Callable[[tf.Tensor, int], tf.Tensor]


def to_plain_outputs(y: tf.Tensor, is_label: tf.Tensor, y_pred: tf.Tensor, pads_left: bool, is_own: bool) -> Move:
    """Outputs with no mask. Labels that are wider lose their padding. A function of the user's own may take others."""
    if pads_left:
        problem = (
            "This model's tokenizer pads on the left, and its output has no Keras mask that shows where a row's labels "
            "belong. Keep the mask of `tp.TokenEmbedding` or `tp.Encoder` with `tp.KeepMask`, or pad on the right."
        )
        is_label = checked(is_label, tf.reduce_all(is_label), problem)
    problem = (
        "The model must give an output for each label: as many as the batch's longest row has, or with a Keras mask "
        "that shows them. The outputs' length and the labels':"
    )
    if None not in (y.shape[1], y_pred.shape[1]) and y.shape[1] <= y_pred.shape[1]:
        if y.shape[1] in (1, y_pred.shape[1]) or is_own:
            return _leave
        raise ValueError(f"{problem} {y_pred.shape[1]} and {y.shape[1]}")
    width = tf.shape(y_pred)[1]
    label_width = tf.shape(y)[1]
    fits = (label_width >= width) & ~tf.reduce_any(is_label[:, width:])
    if not is_own:
        width = checked(width, fits, problem, width, label_width)
    elif not is_compiling():
        width = tf.where(fits, width, label_width)
    return lambda values, fill: values[:, :width]


def to_masked_outputs(y: tf.Tensor, is_label: tf.Tensor, mask: tf.Tensor, pads_left: bool, is_own: bool) -> Move:
    """Outputs whose Keras mask shows the tokens.

    Labels that start at their row's first column follow the mask: for `0 1 1` they come from the columns `- 0 1`.
    Labels that are as wide as the outputs may be in place already.
    """
    given = get_keras_mask(y)
    is_token = tf.cast(mask, tf.bool)
    came_unpadded = given is not None and given.shape.rank == 2
    # A function of the user's own may take labels that aren't for tokens, such as the two ends of a span.
    may_be_other_labels = is_own and not came_unpadded
    is_of_other_width = not y.shape[1:2].is_compatible_with(is_token.shape[1:])
    if may_be_other_labels and is_of_other_width and (is_compiling() or (given is None and y.shape[1] < mask.shape[1])):
        return _leave

    width = tf.shape(is_token)[1]
    label_width = tf.shape(y)[1]
    counts = tf.reduce_sum(tf.cast(is_token, tf.int32), 1)
    ends = tf.reduce_max(tf.cast(is_token, tf.int32) * tf.range(1, width + 1), 1)
    lengths = tf.reduce_sum(tf.cast(given, tf.int32), 1) if came_unpadded else tf.zeros_like(counts) + label_width
    is_exact = tf.reduce_all(tf.equal(lengths, counts))
    fit_at_start = tf.reduce_all(lengths >= counts) & ~tf.reduce_any(is_label & ~tf.sequence_mask(counts, label_width))
    if pads_left:
        # `-100 7 -100 -100` for `0 1 1 1` may have been padded on either side, since special tokens have no label.
        fit_at_end = ~tf.reduce_any(is_label & tf.sequence_mask(label_width - counts, label_width))
        is_unclear = fit_at_start & fit_at_end & tf.reduce_any(is_label & (counts < label_width)[:, None])
        follows_mask = is_exact | (fit_at_start & ~is_unclear)
    else:
        is_unclear = tf.constant(False)
        follows_mask = is_exact | (fit_at_start & tf.reduce_all(tf.equal(counts, ends)))
    # A mask may have gaps, as `mask_zero` gives them. Labels that are in place then reach to its last position.
    has_all_places = tf.reduce_all(tf.equal(lengths, label_width) | tf.equal(lengths, ends))
    is_in_place = tf.equal(width, label_width) & has_all_places & ~is_unclear
    following = tf.where(is_token, tf.cumsum(tf.cast(is_token, tf.int32), 1) - 1, label_width)
    columns = tf.minimum(tf.where(follows_mask, following, tf.range(width)), label_width)
    fits = follows_mask | (is_in_place & ~_is_padded_on_the_other_side(_picked(y, columns, IGNORED_LABEL), is_token))

    if may_be_other_labels and not (y.shape[1] is not None and y.shape[1] == mask.shape[1]):
        are_others = ~fits & tf.not_equal(width, label_width) & tf.reduce_all(is_label)
        own_columns = tf.zeros_like(counts)[:, None] + tf.range(label_width)
        columns = tf.cond(are_others, lambda: own_columns, lambda: columns)
        fits |= are_others
    problem = (
        "A row needs one label for each token. Pass the labels unpadded, as lists or ragged rows, so that their places "
        "are known. If they are for words, use `tensorpiece.align_labels`. The rows' numbers of labels and of tokens:"
    )
    known_columns = checked(columns, fits, problem, lengths, counts)
    return lambda values, fill: _picked(values, known_columns, fill)


def _is_padded_on_the_other_side(y: tf.Tensor, is_token: tf.Tensor) -> tf.Tensor:
    """As the labels `5 6 0 0` are for the mask `0 0 1 1`: they vary at its padding, and have only fills opposite."""
    labels = tf.reshape(tf.cast(y, tf.float32), tf.concat([tf.shape(is_token), [tf.reduce_prod(tf.shape(y)[2:])]], 0))
    mirrored = tf.reverse(is_token, [1])
    at_start = tf.sequence_mask(tf.reduce_sum(tf.cast(is_token, tf.int32), 1), tf.shape(is_token)[1])
    has_no_gaps = tf.reduce_all(tf.equal(is_token, at_start)) | tf.reduce_all(tf.equal(mirrored, at_start))
    is_fill = tf.reduce_all(tf.equal(labels, 0) | tf.equal(labels, IGNORED_LABEL), 2)
    highest = tf.reduce_max(tf.where(is_token[..., None], -float("inf"), labels), [0, 1])
    lowest = tf.reduce_min(tf.where(is_token[..., None], float("inf"), labels), [0, 1])
    return has_no_gaps & tf.reduce_all(is_fill | mirrored) & tf.reduce_any(highest > lowest)


def _picked(values: tf.Tensor, columns: tf.Tensor, fill: int) -> tf.Tensor:
    """The column past the last has `fill`."""
    values = widened(values, fill)
    one_more = [[0, 0], [0, 1], *[[0, 0]] * (values.shape.rank - 2)]
    return tf.gather(tf.pad(values, one_more, constant_values=tf.cast(fill, values.dtype)), columns, batch_dims=1)


def _leave(values: tf.Tensor, fill: int) -> tf.Tensor:
    return values
