"""From examples to model-ready batches."""

import numbers
from collections.abc import Mapping
from typing import cast

import keras
import tensorflow as tf

from tensorpiece.batching.collation import real_length
from tensorpiece.batching.collator_base import BaseCollator, width_of
from tensorpiece.batching.elements import (
    encodings,
    leaves,
    map_elements,
    require_dataset,
    sequence_lengths,
    with_known_ranks,
)
from tensorpiece.batching.features import LABEL_NAMES
from tensorpiece.batching.grouping import pooled_batches
from tensorpiece.common.arguments import integer, optional_integer
from tensorpiece.common.columns import Column
from tensorpiece.common.conversion import widened
from tensorpiece.common.graph import checked, no_autograph
from tensorpiece.common.types import Fill, Nest
from tensorpiece.tokenizer.options import IGNORED_LABEL
from tensorpiece.tokenizer.sequence.padding import pad


@no_autograph
def batch(
    dataset: tf.data.Dataset,
    batch_size: int,
    pad_value: Fill = 0,
    collator: BaseCollator | None = None,
    group_by_length: bool = False,
    max_tokens: int | None = None,
    drop_remainder: bool = False,
    seed: int | None = None,
    label_pad_value: float | None = None,
) -> tf.data.Dataset:
    """Batches any nest of tuples and dicts, and pads its sequences.

    Args:
        dataset: Single examples. A numeric feature of unknown shape is read as a 1-D sequence.
        batch_size: The most rows in a batch.
        pad_value: Pads numeric sequences when there is no collator. Lists of strings get `""`.
        collator: A `Collator` or `Seq2SeqCollator`, for a dict of tokens, or for `(x, y)` and `(x, y, weight)` with
            such an `x`. Tokens of unequal length need one.
        group_by_length: Shuffles, and sorts each pool of 128 batches by length. Strings count in bytes. The shuffle
            buffer holds 512 batches or 10,000 examples, whichever is more, so shuffle a larger sorted dataset yourself
            first.
        max_tokens: The most rows times width in a batch.
        drop_remainder: Drops the examples that don't fill a batch.
        seed: Makes the shuffling repeatable. Each epoch still has its own order.
        label_pad_value: Pads the numeric sequences in the `y` of `(x, y)` and `(x, y, weight)`, and in a dict's
            `labels`. By default it is -100, which a `tp.Model` leaves out of losses and metrics, or `pad_value` if that
            is negative too.

    Returns:
        A dataset of the same nests, in which each feature is `[batch, ...]` and each numeric sequence is dense.

    Raises:
        ValueError: If both `max_tokens` and `drop_remainder` are given, or the collator doesn't fit the examples.
        tf.errors.InvalidArgumentError: If one example is wider than `max_tokens`, or tokens of unequal length have no
            collator.

    Examples:
        >>> rows = tf.data.Dataset.range(1, 3).map(tf.range)
        >>> next(iter(tp.batch(rows, 2, pad_value=-1))).numpy().tolist()
        [[0, -1], [0, 1]]
    """
    require_dataset(dataset)
    batch_size = integer("batch_size", batch_size)
    max_tokens = optional_integer("max_tokens", max_tokens)
    if max_tokens and drop_remainder:
        raise ValueError("`drop_remainder` fixes the batch size, and `max_tokens` varies it. Use one of them.")
    if collator is not None:
        _check_collator(collator, dataset.element_spec)

    # The map also makes plain tensors of the rows of a ragged tensor.
    examples = map_elements(dataset, with_known_ranks)
    if group_by_length or max_tokens:
        measured = map_elements(examples, lambda example: (example, *_measure(example, collator)))
        batches = pooled_batches(measured, batch_size, group_by_length, max_tokens, drop_remainder, seed)
    else:
        batches = examples.ragged_batch(batch_size, drop_remainder)
    if collator is None:
        if label_pad_value is None:
            label_pad_value = IGNORED_LABEL
            if isinstance(pad_value, numbers.Real) and pad_value < 0:
                label_pad_value = cast(float, pad_value)
        return map_elements(batches, lambda ragged: _padded(ragged, pad_value, label_pad_value))
    return batches.map(collator)


def _check_collator(collator: object, element_spec: Nest) -> None:
    if not isinstance(collator, BaseCollator):
        raise TypeError(
            f"`collator` must be a tensorpiece Collator or Seq2SeqCollator. Received {type(collator).__name__}."
        )
    features = element_spec[0] if isinstance(element_spec, tuple) and len(element_spec) <= 3 else element_spec
    if not isinstance(features, Mapping) or "input_ids" not in features:
        raise ValueError(
            "A collator needs examples that are a dict with `input_ids`, or a tuple that starts with one. "
            f"Map the tokenizer over the dataset first. Received: {element_spec}"
        )
    if tf.TensorShape(features["input_ids"].shape).rank not in (None, 1):
        raise ValueError(f"`input_ids` must be one sequence an example. Received: {features['input_ids']}")


def _measure(example: Nest, collator: BaseCollator | None) -> tuple[tf.Tensor, tf.Tensor]:
    """The length to sort an example by, and the width that it would give a batch."""
    if collator is not None:
        features, y, _ = keras.utils.unpack_x_y_sample_weight(example)
        width = width_of(collator, features, y)
        return tf.maximum(width, real_length(features)), width
    values = dict(leaves(example))
    lengths = {
        path: tf.reduce_sum(tf.strings.length(values[path])) if values[path].dtype == tf.string else length
        for path, length in sequence_lengths(example).items()
        if values[path].dtype == tf.string or values[path].shape[0] is None
    }
    tokens = [tf.shape(encoding["input_ids"])[-1] for encoding in encodings(example)]
    if not tokens and not lengths:
        raise ValueError("`group_by_length` and `max_tokens` need examples with text or a sequence that varies.")
    width = tf.reduce_max(tokens or list(lengths.values()))
    return width, width


def _padded(ragged: Nest, pad_value: Fill, label_pad_value: float) -> Nest:
    # One fill can't be right for ids, masks and labels alike.
    needs_collator = {
        id(encoding[name]): name
        for encoding in encodings(ragged)
        for name in ("input_ids", *LABEL_NAMES)
        if name in encoding
    }

    # The second part of a pair of tokenized texts holds inputs too.
    has_labels = isinstance(ragged, tuple) and len(ragged) in (2, 3) and not any(encodings(ragged[1]))
    labels = {id(value) for value in tf.nest.flatten(ragged[1])} if has_labels else set()
    if isinstance(ragged, Mapping) and "input_ids" not in ragged:
        labels = {id(ragged[name]) for name in LABEL_NAMES if name in ragged}

    def dense(value: Column) -> tf.Tensor:
        if not isinstance(value, tf.RaggedTensor):
            return value
        if id(value) in labels and value.dtype != tf.string:
            return pad(widened(value, label_pad_value), label_pad_value)[0]
        padded, mask = pad(value, pad_value if value.dtype.is_numeric else 0)
        if id(value) not in needs_collator:
            return padded
        return checked(
            padded,
            tf.reduce_all(mask > 0),
            f"`{needs_collator[id(value)]}` has rows of unequal length, and each token feature needs its own fill. "
            "Pass collator=tensorpiece.Collator(tokenizer) to tensorpiece.batch.",
        )

    return tf.nest.map_structure(dense, ragged)
