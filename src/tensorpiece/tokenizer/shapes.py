"""Flattens inputs of any shape to a batch of texts, and gives the outputs that shape back."""

from typing import Any

import tensorflow as tf

from tensorpiece.common.graph import checked
from tensorpiece.common.types import AnyTensor
from tensorpiece.tokenizer.encoding import SAMPLE_MAPPING, FlatTexts
from tensorpiece.tokenizer.options import Options
from tensorpiece.tokenizer.sequence.padding import rounded_up


def static_batch_shape(text: AnyTensor, as_words: bool) -> tf.TensorShape:
    """The dimensions that count texts, as far as they are known before running."""
    shape = tf.TensorShape(text.shape)
    if not as_words:
        return shape[:1] if shape.rank == 2 and shape[1] == 1 else shape
    if shape.rank == 0:
        raise ValueError("`is_split_into_words=True` takes a list of words. Received one string.")
    return shape if shape.rank is None else shape[:-1]


def output_shapes(options: Options, inputs: dict[str, Any]) -> dict[str, tf.TensorShape]:
    """The static shape of each output. Raises if the inputs don't go together."""
    batch = static_batch_shape(inputs["text"], options.is_split_into_words)
    for name, value in inputs.items():
        other = static_batch_shape(value, options.is_split_into_words and name != "text_target")
        if not batch.is_compatible_with(other):
            raise ValueError(f"`text` and `{name}` must have the same batch size. Their shapes: {batch}, {other}.")
        batch = batch.merge_with(other)
    if options.return_overflowing_tokens:
        batch = tf.TensorShape([None])
    if batch.rank is None and not options.padding:
        raise ValueError("`padding=False` needs text of known rank. Set its shape with `tf.ensure_shape`.")

    def row_shape(options: Options) -> tf.TensorShape:
        length = options.max_length if options.padding == "max_length" else None
        return batch.concatenate([rounded_up(length, options.pad_to_multiple_of)])

    shapes = dict.fromkeys(options.output_names(), row_shape(options))
    if options.return_offsets_mapping:
        shapes["offset_mapping"] = row_shape(options).concatenate([2])
    if options.return_overflowing_tokens:
        shapes[SAMPLE_MAPPING] = batch
    if "text_target" in inputs:
        shapes["labels"] = row_shape(options.for_targets())
    return shapes


def signature(value: tf.Tensor | tf.RaggedTensor) -> tf.TypeSpec:
    """The most general type that is still read as `value` is, so that new shapes need no new trace."""
    shape = value.shape
    dimensions = None if shape.rank is None else [None] * shape.rank
    if isinstance(value, tf.RaggedTensor):
        return tf.RaggedTensorSpec(dimensions, value.dtype, value.ragged_rank, value.row_splits.dtype)
    return tf.TensorSpec([None, 1] if shape.rank == 2 and shape[1] == 1 else dimensions, value.dtype)


def flatten_rows(rows: tf.Tensor | tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The values, the splits of the last axis, and the shape of the other axes."""
    if not isinstance(rows, tf.RaggedTensor):
        shape = tf.shape(rows)
        return tf.reshape(rows, [-1]), tf.range(tf.reduce_prod(shape[:-1]) + 1) * shape[-1], shape[:-1]
    batch_shape = rows.bounding_shape(out_type=tf.int32)[:-1]
    if rows.shape.rank > 2:
        rows = rows.merge_dims(0, -2)
    if not isinstance(rows, tf.RaggedTensor):
        rows = tf.RaggedTensor.from_tensor(rows)
    is_regular = tf.equal(tf.cast(rows.nrows(), tf.int32), tf.reduce_prod(batch_shape))
    batch_shape = checked(batch_shape, is_regular, "Only the last axis may be ragged.")
    return rows.values, tf.cast(rows.row_splits, tf.int32), batch_shape


def flatten_texts(text: tf.Tensor | tf.RaggedTensor, as_words: bool) -> tuple[FlatTexts, tf.Tensor]:
    """The texts in a line, and their batch shape."""
    if as_words:
        words, splits, shape = flatten_rows(text)
        return FlatTexts(words, splits), shape
    shape = tf.shape(text)
    rank = static_batch_shape(text, False).rank
    if rank is None:
        is_column = tf.equal(tf.size(shape), 2) & tf.reduce_all(tf.equal(shape[1:], 1))
        rank = tf.size(shape) - tf.cast(is_column, tf.int32)
    return FlatTexts(tf.reshape(text, [-1]), None), shape[:rank]


def matching(name: str, texts: FlatTexts, shape: tf.Tensor, text_shape: tf.Tensor) -> FlatTexts:
    """`texts`, once their batch shape has been seen to be that of `text`."""
    described = [tf.strings.reduce_join(tf.strings.as_string(s), separator=", ") for s in (text_shape, shape)]
    message = f"`text` and `{name}` must have the same batch size. Their shapes:"
    return texts._replace(strings=checked(texts.strings, tf.equal(*described), message, *described))


def unflatten(
    rows: tf.Tensor | tf.RaggedTensor, batch_shape: tf.Tensor, rank: int | None
) -> tf.Tensor | tf.RaggedTensor:
    """`[texts, length, ...]` as `[*batch_shape, length, ...]`. `rank` is the size of `batch_shape`."""
    if rank == 1:
        return rows
    if not isinstance(rows, tf.RaggedTensor):
        dense = tf.reshape(rows, tf.concat([batch_shape, tf.shape(rows)[1:]], 0))
        return dense if rank is None else tf.ensure_shape(dense, [None] * rank + rows.shape[1:].as_list())
    if not rank:
        return rows.values
    sizes = tf.cast(batch_shape, tf.int64)
    for axis in range(rank - 1, 0, -1):
        rows = tf.RaggedTensor.from_uniform_row_length(rows, sizes[axis], tf.reduce_prod(sizes[:axis]), False)
    return rows
