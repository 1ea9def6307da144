"""Joins and cuts ragged rows of ids. `tf.concat` and `tf.ragged.boolean_mask` would take ten times as many ops."""

from collections.abc import Sequence
from typing import Unpack

import tensorflow as tf

from tensorpiece.common.columns import Column
from tensorpiece.common.rows import Rows, flatten, gather, lengths_of, row_ids, select, spans, to_ragged
from tensorpiece.tasks.tokenized_texts import WHOLE_TEXTS
from tensorpiece.tokenizer.keywords import TokenizerOptions
from tensorpiece.tokenizer.layer import Tokenizer


def ragged_ids(tokenizer: Tokenizer, texts: tf.Tensor, **options: Unpack[TokenizerOptions]) -> tf.RaggedTensor:
    """Without special tokens around them, and whole unless `options` say otherwise."""
    return tokenizer(texts, **WHOLE_TEXTS | options)["input_ids"]


def ids_of(tokenizer: Tokenizer, text: str) -> list[int]:
    """Of a template's text, in which special tokens are meant."""
    with tf.init_scope():
        return ragged_ids(tokenizer, tf.constant([text]), split_special_tokens=False).values.numpy().tolist()


def side_by_side(*parts: tf.RaggedTensor | Sequence[int]) -> tf.RaggedTensor:
    """Each row is that row of each part in turn. A list of ids is the same part for every row.

    `[9]` and the rows `1 2` and `3` have the values `9 1 2 3`. The spans that start at `0 1` and `0 3` are gathered.
    """
    row_count = next(part for part in parts if isinstance(part, tf.RaggedTensor)).nrows(tf.int32)
    values = []
    starts = []
    lengths = []
    values_before = tf.constant(0)
    for part in parts:
        if isinstance(part, tf.RaggedTensor):
            own_values, splits = flatten(part)
            starts.append(values_before + splits[:-1])
            lengths.append(lengths_of(splits))
        else:
            own_values = tf.constant(part, tf.int32)
            starts.append(tf.fill([row_count], values_before))
            lengths.append(tf.fill([row_count], len(part)))
        values.append(own_values)
        values_before += tf.size(own_values)
    indices, splits = spans(tf.reshape(tf.stack(starts, 1), [-1]), tf.reshape(tf.stack(lengths, 1), [-1]))
    return to_ragged(gather(tf.concat(values, 0), indices), splits[:: len(parts)])


def masked(rows: Column, keep: tf.Tensor) -> tf.RaggedTensor:
    """The ids where `keep` holds, which has one entry for each id."""
    values, splits = flatten(rows)
    fields, splits = select(Rows({"ids": values}, splits), tf.reshape(keep, [-1]))
    return to_ragged(fields["ids"], splits)


def places_of(rows: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The row and the column of each id."""
    values, splits = flatten(rows)
    row_numbers = row_ids(splits)
    return row_numbers, tf.range(tf.size(values)) - gather(splits, row_numbers)


def lengths_in(rows: tf.RaggedTensor) -> tf.Tensor:
    return lengths_of(flatten(rows)[1])


def sliced(rows: tf.RaggedTensor, starts: tf.Tensor | int, stops: tf.Tensor | int) -> tf.RaggedTensor:
    """Each row from its start up to its stop."""
    values, splits = flatten(rows)
    indices, new_splits = spans(splits[:-1] + starts, tf.maximum(tf.minimum(lengths_of(splits), stops) - starts, 0))
    return to_ragged(gather(values, indices), new_splits)


def cut(rows: tf.RaggedTensor, room: tf.Tensor | int, side: str, kept: tuple[int, int]) -> tf.RaggedTensor:
    """Rows of at most `room` ids, cut on this side. `kept` ids at the start and at the end stay."""
    lengths = lengths_in(rows)
    excess = tf.maximum(lengths - room, 0)
    kept_at_start, kept_at_end = kept
    first_dropped = tf.fill(tf.shape(lengths), kept_at_start) if side == "left" else lengths - kept_at_end - excess
    row_numbers, columns = places_of(rows)
    from_there = columns - gather(first_dropped, row_numbers)
    return masked(rows, (from_there < 0) | (from_there >= gather(excess, row_numbers)))
