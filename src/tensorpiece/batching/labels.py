"""Moves labels from words and character spans to tokens, and predictions back to words."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tensorpiece.common.arguments import one_of
from tensorpiece.common.columns import Column
from tensorpiece.common.conversion import as_tensor, widened
from tensorpiece.common.graph import checked, no_autograph
from tensorpiece.common.layer import VersionedLayer
from tensorpiece.common.rows import (
    flatten,
    gather,
    lengths_of,
    opens_row,
    previous,
    row_ids,
    shaped_like,
    to_ragged,
    totals_before,
    true_indices,
)
from tensorpiece.common.types import LabelLike, Nest, NumberLike
from tensorpiece.tokenizer.options import IGNORED_LABEL
from tensorpiece.tokenizer.sequence.padding import as_fill, pad


@no_autograph
def align_labels(
    word_ids: NumberLike, labels: LabelLike, strategy: str = "first", label_names: Sequence[str] | None = None
) -> tf.Tensor | tf.RaggedTensor:
    """Gives each token a label from its word, and -100 to special tokens and padding.

    Args:
        word_ids: The tokenizer's `word_ids`, for one example or a batch, dense or ragged.
        labels: One label for each word: integers, or strings from `label_names`.
        strategy: What the later pieces of a word get. With `"first"` they get -100, and with `"all"` the word's label.
            With `"bio"` they get that label with B-X turned into I-X.
        label_names: The name of each label. `"bio"` needs them.

    Returns:
        Integer labels in the shape of `word_ids`.

    Raises:
        tf.errors.InvalidArgumentError: If a row has fewer labels than words.

    Examples:
        >>> tp.align_labels([-1, 0, 1, 1, -1], [0, 2], "bio", ["O", "I-PER", "B-PER"]).numpy().tolist()
        [-100, 0, 2, 1, -100]
    """
    one_of("strategy", strategy, ("first", "all", "bio"))
    inside_labels = _inside_labels(label_names) if strategy == "bio" else None
    word_ids = as_tensor(word_ids)
    words, splits = _flat_rows("word_ids", word_ids, word_ids)
    values, label_splits = _flat_rows("labels", as_tensor(labels), word_ids)
    values = _label_numbers(values, label_names)
    label_splits = checked(
        label_splits,
        tf.equal(tf.size(label_splits), tf.size(splits)),
        "word_ids and labels must have the same number of rows. For windows, gather the labels by "
        "overflow_to_sample_mapping first.",
    )
    words = tf.cast(words, tf.int32)
    owners = row_ids(splits)
    words = checked(
        words,
        tf.reduce_all(words < gather(lengths_of(label_splits), owners)),
        "There are too few labels for the words. Give one label for each word.",
    )
    ignored = tf.constant(IGNORED_LABEL, values.dtype)
    indices = tf.where(words < 0, tf.size(values), gather(label_splits, owners) + words)
    first_labels = later_labels = gather(tf.concat([values, [ignored]], 0), indices)
    if strategy == "first":
        later_labels = ignored
    elif inside_labels is not None:
        inside = gather(tf.constant(inside_labels, values.dtype), tf.maximum(first_labels, 0))
        later_labels = tf.where(first_labels < 0, first_labels, inside)
    aligned = tf.where(_opens_word(words, splits), first_labels, later_labels)
    return shaped_like(word_ids, aligned)


@no_autograph
def word_predictions(
    word_ids: NumberLike, predictions: NumberLike, word_counts: NumberLike | None = None
) -> tf.Tensor | tf.RaggedTensor:
    """Picks one prediction for each word: that of its first piece.

    Args:
        word_ids: The tokenizer's `word_ids`, for one example or a batch, dense or ragged.
        predictions: A label or a vector of scores for each token.
        word_counts: The number of words in each row. Pass it to line the rows up with their tags. Without it, a row
            ends at its last word that has a token.

    Returns:
        `[words, ...]` for one example, and a ragged `[batch, (words), ...]` for a batch. A word with no token, or whose
        tokens were cut, gets -100 (or `""` among strings), so that the others keep their places. In a Functional model
        a batch is dense, so that it can be exported, and the same value fills a shorter row.

    Examples:
        >>> tp.word_predictions([-1, 0, 1, 1, -1], [9, 0, 2, 1, 9]).numpy().tolist()
        [0, 2]
    """
    if any(isinstance(value, keras.KerasTensor) for value in (word_ids, predictions, word_counts)):
        return WordPredictions()(word_ids, predictions, word_counts)
    word_ids = as_tensor(word_ids)
    words, splits = _flat_rows("word_ids", word_ids, word_ids)
    values, value_splits = _flat_rows("predictions", as_tensor(predictions), word_ids, trailing=True)
    words = tf.cast(words, tf.int32)
    owners = row_ids(splits)
    problem = "predictions must have a row for each row of word_ids, and an entry for each token."
    value_splits = checked(value_splits, tf.equal(tf.size(value_splits), tf.size(splits)), problem)
    value_splits = checked(value_splits, tf.reduce_all(lengths_of(value_splits) >= lengths_of(splits)), problem)

    firsts = true_indices(_opens_word(words, splits) & (words >= 0))
    rows = gather(owners, firsts)
    words = gather(words, firsts)
    counts = tf.maximum(tf.math.unsorted_segment_max(words + 1, rows, tf.size(splits) - 1), 0)
    if word_counts is not None:
        given = tf.reshape(tf.cast(as_tensor(word_counts), tf.int32), [-1])
        given = checked(given, tf.equal(tf.size(given), tf.size(counts)), "word_counts needs one number a row.")
        counts = checked(given, tf.reduce_all(given >= counts), "word_ids has more words than word_counts says.")
    word_splits = totals_before(counts)
    places = gather(word_splits, rows) + words
    places = checked(
        places,
        tf.reduce_all(places[1:] > places[:-1]),
        "A row counts its words twice, as a pair does. Set one text's word_ids to -1, using sequence_ids.",
    )
    values = widened(values, IGNORED_LABEL)
    chosen = gather(values, firsts - gather(splits, rows) + gather(value_splits, rows))
    blank = tf.fill(tf.concat([[word_splits[-1]], tf.shape(values)[1:]], 0), _missing(values.dtype))
    result = tf.ensure_shape(tf.tensor_scatter_nd_update(blank, places[:, None], chosen), [None, *values.shape[1:]])
    return to_ragged(result, word_splits) if word_ids.shape.rank == 2 else result


def _missing(dtype: tf.DType) -> tf.Tensor:
    return as_fill("" if dtype == tf.string else IGNORED_LABEL, dtype)


@keras.saving.register_keras_serializable(package="tensorpiece")
class WordPredictions(VersionedLayer):
    """`word_predictions` in a Functional model."""

    @no_autograph
    def call(self, word_ids: tf.Tensor, predictions: tf.Tensor, word_counts: tf.Tensor | None = None) -> tf.Tensor:
        words = word_predictions(word_ids, predictions, word_counts)
        return words.to_tensor(_missing(words.dtype)) if isinstance(words, tf.RaggedTensor) else words

    def compute_output_spec(
        self, word_ids: keras.KerasTensor, predictions: keras.KerasTensor, word_counts: keras.KerasTensor | None = None
    ) -> keras.KerasTensor:
        return self._trace_output_spec(word_ids, predictions, word_counts)

    def _settings(self) -> dict[str, Any]:
        return {}


@no_autograph
def answer_positions(encoding: Mapping[str, Nest], start: NumberLike, end: NumberLike) -> tuple[tf.Tensor, tf.Tensor]:
    """Finds the first and the last token of a span of characters in the second text of a pair.

    Args:
        encoding: Tokenized pairs, with `return_offsets_mapping` and `return_sequence_ids`.
        start: For each example, the span's first character.
        end: For each example, one past its last character. An empty span means that there is no answer.

    Returns:
        `(start_positions, end_positions)`, with an entry for each row or window of `encoding`. Where a row lacks the
        whole span, both point at its first token.

    Raises:
        ValueError: If `encoding` lacks the offsets or the sequence ids.
    """
    if "offset_mapping" not in encoding or not {"sequence_ids", "token_type_ids"} & encoding.keys():
        raise ValueError(
            "`answer_positions` needs an encoding made with `return_offsets_mapping=True` and "
            f"`return_sequence_ids=True`. Received the keys {list(encoding)}."
        )
    is_batch = as_tensor(encoding["offset_mapping"]).shape.rank != 2

    def dense(name: str) -> tf.Tensor:
        value = as_tensor(encoding[name])
        return tf.cast(pad(value if is_batch else value[None])[0], tf.int32)

    starts, ends = tf.unstack(dense("offset_mapping"), 2, axis=2)
    if "sequence_ids" in encoding:
        in_second = dense("sequence_ids") > 0
    else:
        is_second_type = dense("token_type_ids") > 0
        in_second = checked(
            is_second_type & (ends > 0),
            tf.reduce_all(tf.reduce_any(is_second_type, axis=1)),
            "token_type_ids don't mark a second text here. Tokenize pairs with return_sequence_ids=True.",
        )
    samples = encoding.get("overflow_to_sample_mapping", tf.range(tf.shape(starts)[0]))

    def for_each_row(name: str, value: LabelLike) -> tf.Tensor:
        value = tf.reshape(tf.cast(as_tensor(value), tf.int32), [-1])
        count = tf.maximum(tf.reduce_max(tf.cast(samples, tf.int32)) + 1, 0)
        value = checked(value, tf.equal(tf.size(value), count), f"`{name}` needs one number for each example.")
        return gather(value, samples)[:, None]

    start = for_each_row("start", start)
    end = for_each_row("end", end)
    overlaps = in_second & (ends > start) & (starts < end) & (start < end) & (start >= 0)
    needed = (overlaps, in_second & (starts <= start), in_second & (ends >= end))
    is_inside = tf.reduce_all([tf.reduce_any(condition, axis=1) for condition in needed], axis=0)
    columns = tf.range(tf.shape(starts)[1])
    fallback = tf.argmax(dense("attention_mask"), 1, tf.int32) if "attention_mask" in encoding else 0
    first = tf.where(is_inside, tf.reduce_min(tf.where(overlaps, columns, tf.int32.max), axis=1), fallback)
    last = tf.where(is_inside, tf.reduce_max(tf.where(overlaps, columns, 0), axis=1), fallback)
    return (first, last) if is_batch else (first[0], last[0])


def _flat_rows(name: str, value: Column, word_ids: Column, trailing: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
    """The values and splits of `value`, which is one example or a batch as `word_ids` is."""
    rank = word_ids.shape.rank
    if rank not in (1, 2):
        raise ValueError(f"`word_ids` must be [length] or [batch, length]. Received the shape {word_ids.shape}.")
    if value.shape.rank is None:
        value = tf.ensure_shape(value, [None] * rank)
    if value.shape.rank < rank or (value.shape.rank > rank and not trailing):
        raise ValueError(f"`{name}` must have rank {rank}, as `word_ids` has. Received the shape {value.shape}.")
    values, splits = flatten(value if rank == 2 else value[None])
    return values.to_tensor() if isinstance(values, tf.RaggedTensor) else values, splits


def _opens_word(words: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
    return opens_row(splits) | tf.not_equal(words, previous(words))


def _inside_labels(label_names: Sequence[str] | None) -> list[int]:
    """For each label, that of a word's later pieces."""
    if label_names is None:
        raise ValueError('`strategy="bio"` needs `label_names`, such as ["O", "B-PER", "I-PER"].')
    names = list(label_names)
    inside_names = ["I-" + name[2:] if name.startswith("B-") else name for name in names]
    if missing := sorted(set(inside_names) - set(names)):
        raise ValueError(f'`strategy="bio"` needs {missing} in `label_names`, for the later pieces of a word.')
    return [names.index(name) for name in inside_names]


def _label_numbers(labels: tf.Tensor, label_names: Sequence[str] | None) -> tf.Tensor:
    if labels.dtype == tf.string:
        if label_names is None:
            raise ValueError("Labels that are strings need `label_names`.")
        matches = tf.equal(labels[:, None], list(label_names))
        is_named = tf.reduce_any(matches, axis=1)
        # Empty strings pad a dense batch.
        unknown = labels[~is_named & tf.not_equal(labels, "")]
        numbers = tf.where(is_named, tf.argmax(matches, 1, tf.int32), IGNORED_LABEL)
        return checked(numbers, tf.size(unknown) < 1, "These labels are not in label_names:", unknown)
    labels = widened(labels, IGNORED_LABEL)
    if label_names is None:
        return labels
    problem = f"A label is beyond the {len(label_names)} label_names."
    return checked(labels, tf.reduce_all(labels < len(label_names)), problem)
