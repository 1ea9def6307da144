"""The names of a model's outputs, and labels as users give them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpiece.graph import checked
from tensorpiece.options import IGNORED_LABEL, integer
from tensorpiece.rows import flatten, gather, row_ids, shaped_like


def label_names(labels: Any) -> list[str]:
    """Distinct names, from a list of them or from their number."""
    if isinstance(labels, str | set | frozenset | dict):
        raise TypeError(f"`labels` must be a list of names in the order of their ids. Received: {labels!r:.80}")
    if not isinstance(labels, Iterable):
        return [f"LABEL_{number}" for number in range(integer("labels", labels))]
    names = list(labels)
    if not names or not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise ValueError(f"`labels` must be distinct strings, or their number. Received: {names!r:.200}")
    return list(map(str, names))


def label_ids(labels: Any, names: list[str], blank_is_padding: bool = False) -> Any:
    """Names or whole numbers as int32 ids, in the same shape. With `blank_is_padding`, "" and -100 give -100."""
    values = tf.reshape(getattr(labels, "flat_values", labels), [-1])
    if values.dtype == tf.string:
        matches = tf.equal(values[:, None], names)
        is_known, is_blank = tf.reduce_any(matches, 1), tf.equal(values, "")
        ids = tf.argmax(matches, 1, tf.int32)
    else:
        numbers = tf.cast(values, tf.float64)
        is_known = (numbers >= 0) & (numbers < len(names)) & tf.equal(numbers, tf.round(numbers))
        ids, is_blank = tf.cast(values, tf.int32), tf.equal(numbers, IGNORED_LABEL)
    unknown = values[~(is_known | (is_blank & blank_is_padding))][:3]
    problem = f"A label is not one of the model's {len(names)} names, nor a number below that. "
    problem += f"The names are {names!r:.300}. Received:"
    return shaped_like(labels, required(tf.where(is_known, ids, IGNORED_LABEL), unknown, problem))


def multi_hot(labels: Any, names: list[str]) -> tf.Tensor:
    """Each row's set of labels, or a row with a number from 0 to 1 for each name, as the latter."""
    if labels.shape.rank == 1:
        labels = labels[:, None]
    elif labels.dtype != tf.string and not isinstance(labels, tf.RaggedTensor):
        problem = f"Dense multi-label targets need a number from 0 to 1 for each of the {len(names)} labels. Received"
        labels = required(labels, tf.shape(labels)[1:][tf.shape(labels)[1:] != len(names)], f"{problem} the width")
        return probabilities(labels, problem)
    values, splits = flatten(label_ids(labels, names, blank_is_padding=True))
    counts = tf.math.unsorted_segment_sum(tf.one_hot(values, len(names)), row_ids(splits), tf.size(splits) - 1)
    if labels.dtype == tf.string:
        return tf.minimum(counts, 1)
    problem = "Ragged labels list each label's number once. Make rows of 0 and 1 a dense tensor. Repeated:"
    return required(counts, tf.where(counts > 1)[:3, 1], problem)


def probabilities(labels: tf.Tensor, problem: str) -> tf.Tensor:
    labels = tf.cast(labels, tf.float32)
    return required(labels, labels[~((labels >= 0) & (labels <= 1))][:3], problem)


def required(value: Any, offenders: tf.Tensor, problem: str) -> Any:
    """`value`, if there are no `offenders`. Else an error that shows them."""
    if tf.executing_eagerly() and tf.size(offenders) > 0:
        raise ValueError(f"{problem} {decoded(offenders.numpy()).tolist()}")
    return checked(value, tf.size(offenders) < 1, problem, offenders)


def named(names: list[str], ids: tf.Tensor) -> tf.Tensor:
    with tf.device("CPU"):
        return gather(tf.constant(names), ids)


def decoded(values: np.ndarray) -> np.ndarray:
    """Bytes as `str`, and numbers as they are."""
    if values.dtype != object:
        return values
    return np.array([value.decode(errors="replace") for value in values.flat], object).reshape(values.shape)
