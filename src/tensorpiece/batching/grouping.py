"""Forms batches from pools of examples: by similar length, by a cap on tokens, or both."""

import tensorflow as tf

from tensorpiece.common.graph import checked, concat_loop
from tensorpiece.common.types import Nest

# Sorting this many batches together leaves a few percent of padding, and keeps batches varied.
_BATCHES_IN_A_POOL = 128
_POOLS_SHUFFLED = 4
_FEWEST_SHUFFLED = 10_000


def pooled_batches(
    measured: tf.data.Dataset,
    batch_size: int,
    group_by_length: bool,
    max_tokens: int | None,
    drop_remainder: bool,
    seed: int | None,
) -> tf.data.Dataset:
    """Ragged batches from a dataset of `(example, length, width)`. Length sorts, and width fills the cap."""
    pool_size = batch_size * _BATCHES_IN_A_POOL
    examples = measured.cardinality()
    if group_by_length:
        measured = measured.shuffle(max(pool_size * _POOLS_SHUFFLED, _FEWEST_SHUFFLED), seed)

    @tf.autograph.experimental.do_not_convert
    def batches_of(pool: Nest, lengths: tf.Tensor, widths: tf.Tensor) -> tf.data.Dataset:
        # The remainder goes before sorting, or it would always be the longest examples.
        count = tf.size(lengths) // batch_size * batch_size if drop_remainder else tf.size(lengths)
        order = tf.argsort(lengths[:count], stable=True) if group_by_length else tf.range(count)
        if max_tokens is None:
            starts = tf.range(0, count, batch_size)
        else:
            starts = _starts_within_cap(tf.gather(widths, order), batch_size, max_tokens)

        @tf.autograph.experimental.do_not_convert
        def one_batch(start: tf.Tensor, end: tf.Tensor) -> Nest:
            rows = tf.ensure_shape(order[start:end], [batch_size if drop_remainder else None])
            return tf.nest.map_structure(lambda values: _gather(values, rows), pool)

        return tf.data.Dataset.from_tensor_slices((starts, tf.concat([starts, [count]], 0)[1:])).map(one_batch)

    batches = measured.ragged_batch(pool_size).flat_map(batches_of)
    if group_by_length:
        batches = batches.shuffle(_BATCHES_IN_A_POOL * _POOLS_SHUFFLED, seed)
    if max_tokens is not None:
        return batches
    # Keras shows progress, and ends an epoch quietly, only if it knows the number of batches.
    count = tf.get_static_value(examples)
    if count is None or count < 0:
        return batches
    count = count // batch_size if drop_remainder else -(-count // batch_size)
    return batches.apply(tf.data.experimental.assert_cardinality(count))


def _gather(values: tf.Tensor | tf.RaggedTensor, rows: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
    gathered = tf.gather(values, rows)
    if isinstance(gathered, tf.RaggedTensor) and rows.shape[0] is not None:
        # A ragged gather forgets the static number of rows.
        splits = tf.ensure_shape(gathered.row_splits, [rows.shape[0] + 1])
        return tf.RaggedTensor.from_row_splits(gathered.values, splits, validate=False)
    return gathered


def _starts_within_cap(widths: tf.Tensor, batch_size: int, max_tokens: int) -> tf.Tensor:
    widths = checked(
        widths,
        tf.reduce_max(widths) <= max_tokens,
        f"One example alone is wider than max_tokens={max_tokens}. Raise max_tokens, or truncate. Its width:",
        tf.reduce_max(widths),
    )

    def next_batch(start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """With `max_tokens=8`, the widths `2 3 3 4` allow batches of `4 2 2 2` rows, so this batch takes two."""
        allowed = max_tokens // tf.maximum(widths[start : start + batch_size], 1)
        # A batch that holds a row has at most the rows that this row allows. If that many come before it already, the
        # batch ends there. With `max_tokens=8`, the widths `2 2 8` allow `4 4 1` rows, so the batch is the first two.
        sizes = tf.maximum(allowed, tf.range(tf.size(allowed)))
        return start + tf.minimum(tf.reduce_min(sizes), tf.size(allowed)), start[None]

    return concat_loop(lambda start: start < tf.size(widths), next_batch, tf.constant(0))
