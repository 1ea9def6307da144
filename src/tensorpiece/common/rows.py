"""Ragged rows as flat values and int32 row splits, which take far fewer ops than `tf.RaggedTensor`."""

from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.converting import is_converting


class Rows(NamedTuple):
    """Aligned per-token fields, and the splits that they share."""

    fields: dict[str, tf.Tensor]
    splits: tf.Tensor


def lengths_of(splits: tf.Tensor) -> tf.Tensor:
    return splits[1:] - splits[:-1]


def totals_before(values: tf.Tensor) -> tf.Tensor:
    """The sum before each position, and then the whole sum. Of row lengths, these are the row splits."""
    return tf.concat([[0], tf.cumsum(values)], 0)


def row_ids(splits: tf.Tensor) -> tf.Tensor:
    """The row of each value: the splits `0 2 2 3` give `0 0 2`."""
    ends = splits[1:]
    rows_ended = tf.scatter_nd(tf.expand_dims(ends, 1), tf.ones_like(ends), [splits[-1] + 1])
    return tf.cumsum(rows_ended)[:-1]


def opens_row(splits: tf.Tensor) -> tf.Tensor:
    """Whether each value is the first of its row."""
    starts = tf.expand_dims(splits[:-1], 1)
    return tf.scatter_nd(starts, tf.ones_like(splits[:-1]), [splits[-1] + 1])[:-1] > 0


def spans(starts: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Every index of each span, and the splits. The starts `5 1` and lengths `2 1` give `5 6 1` and `0 2 3`."""
    if is_converting():
        splits = totals_before(lengths)
        return tf.range(splits[-1]) + gather(starts - splits[:-1], row_ids(splits)), splits
    splits, indices = tf.raw_ops.RaggedRange(starts=starts, limits=starts + lengths, deltas=1, Tsplits=tf.int32)
    return indices, splits


def gather(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """`tf.gather` on the first axis, without its Python overhead."""
    return tf.raw_ops.GatherV2(params=values, indices=indices, axis=0)


def gather_here(table: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """`gather` on this thread. For a few thousand indices that would wake others, which costs more than it saves."""
    if is_converting():
        return gather(table, indices)
    return tf.raw_ops.GatherNd(params=table, indices=tf.expand_dims(indices, 1))


def true_indices(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)


def concat_rows(first: Rows, second: Rows) -> Rows:
    """The rows of `first`, and then those of `second`."""
    fields = {name: tf.concat([values, second.fields[name]], 0) for name, values in first.fields.items()}
    return Rows(fields, tf.concat([first.splits[:-1], second.splits + first.splits[-1]], 0))


def select(rows: Rows, keep: tf.Tensor) -> Rows:
    """The rows with only the values where `keep` holds."""
    indices = true_indices(keep)
    fields = {name: gather(values, indices) for name, values in rows.fields.items()}
    return Rows(fields, tf.searchsorted(indices, rows.splits))


def splice(fields: dict[str, tf.Tensor], places: tf.Tensor, new: Rows, chosen_rows: tf.Tensor) -> Rows:
    """One row for each entry of `fields`: the entry itself, or at each of `places` a chosen row of `new`.

    With the entries `7 8 9`, the place 1 and the row `1 2`, the values are `7 1 2 9` and the splits `0 1 3 4`.
    """
    count = tf.shape(next(iter(fields.values())))[0]
    places = places[:, None]
    indices, splits = spans(
        tf.tensor_scatter_nd_update(tf.range(count), places, count + gather(new.splits, chosen_rows)),
        tf.tensor_scatter_nd_update(tf.ones([count], tf.int32), places, gather(lengths_of(new.splits), chosen_rows)),
    )
    return Rows({name: gather(tf.concat([old, new.fields[name]], 0), indices) for name, old in fields.items()}, splits)


def row_sums(values: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
    """Each row's sum, or its count of true values."""
    return lengths_of(gather(totals_before(tf.cast(values, tf.int32)), splits))


def slices(text: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """The bytes of one text from each start to its end."""
    return tf.strings.substr(text, starts, ends - starts)


def join_rows(strings: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
    bounds = gather(totals_before(tf.strings.length(strings)), splits)
    return slices(tf.strings.reduce_join(strings), bounds[:-1], bounds[1:])


def flatten(batch: tf.Tensor | tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The values and row splits of a dense or ragged `[rows, length, ...]` batch."""
    if isinstance(batch, tf.RaggedTensor):
        return batch.values, tf.cast(batch.row_splits, tf.int32)
    shape = tf.shape(batch)
    values = tf.reshape(batch, tf.concat([[shape[0] * shape[1]], shape[2:]], 0))
    return tf.ensure_shape(values, [None, *batch.shape[2:]]), tf.range(shape[0] + 1) * shape[1]


def to_ragged(values: tf.Tensor, splits: tf.Tensor) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_row_splits(values, tf.cast(splits, tf.int64), validate=False)


def previous(values: tf.Tensor) -> tf.Tensor:
    """The value before each one, and zero before the first."""
    return tf.concat([tf.zeros([1], values.dtype), values], 0)[:-1]


def shaped_like(model: tf.Tensor | tf.RaggedTensor, values: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
    if isinstance(model, tf.RaggedTensor):
        return model.with_flat_values(values)
    return tf.ensure_shape(tf.reshape(values, tf.shape(model)), model.shape)
