"""Runs a serving function on any number of texts, and the network on any number of rows, in bounded memory."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tensorpiece.common.arguments import integer
from tensorpiece.common.columns import Column, decoded
from tensorpiece.common.graph import concat_loop
from tensorpiece.common.rows import Rows, lengths_of
from tensorpiece.tokenizer.sequence.padding import pad_rows

Answers = dict[str, Any]
Served = dict[str, tf.Tensor]
Outputs = TypeVar("Outputs", tf.Tensor, Served)

_BYTES_IN_A_BATCH = 2**20
_SECONDS_BEFORE_PROGRESS = 3
# The network takes this many rows at most, which keeps a long row from widening many others.
MOST_ROWS = 128
# Attention needs memory for the square of a row's width, so long rows go a few at a time.
_POSITIONS_AT_ONCE = 2**13


def run_by_length(
    serve: Callable[[list[tf.Tensor], np.ndarray], Served],
    columns: list[Column],
    batch_size: int,
    fills: Mapping[str, int],
) -> Answers:
    """`serve(texts, their numbers)` on batches of like length. The results are in the order of the texts.

    A column has a text for each example, or a list of words. `fills` pads the outputs that aren't padded with 0 or "".
    """
    sizes = np.sum([_sizes(column) for column in columns], axis=0)
    results: dict[str, np.ndarray] = {}
    batches = list(_batches(sizes, integer("batch_size", batch_size)))
    is_quiet = len(batches) < 2  # With one batch, a progress bar would show nothing but its end.
    with tqdm(total=len(sizes), unit="text", delay=_SECONDS_BEFORE_PROGRESS, leave=False, disable=is_quiet) as progress:
        for rows in batches:
            texts = columns if len(sizes) == 1 else [tf.gather(column, rows) for column in columns]
            texts = [each.to_tensor() if isinstance(each, tf.RaggedTensor) else each for each in texts]
            for name, output in serve(texts, rows).items():
                _put(results, name, decoded(output.numpy()), rows, len(sizes), fills.get(name, 0))
            progress.update(len(rows))
    return results


def _sizes(column: Column) -> np.ndarray:
    if column.shape.rank == 1:
        return np.fromiter(map(len, column.numpy()), np.int64, column.shape[0])
    return tf.reduce_sum(tf.strings.length(column), 1).numpy()


def _batches(sizes: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    """The longest first, so that what needs too much memory fails at once. No texts still make one batch."""
    order = np.argsort(-sizes, kind="stable")
    if not len(order):
        yield order
    start = 0
    while start < len(order):
        count = max(1, min(batch_size, _BYTES_IN_A_BATCH // max(sizes[order[start]], 1)))
        yield order[start : start + count]
        start += count


def _put(results: Answers, name: str, values: np.ndarray, rows: np.ndarray, count: int, fill: int) -> None:
    """Writes a batch's rows in their places. The result widens if they are wider than any so far."""
    old = results.get(name)
    if old is None or old.shape[1:] < values.shape[1:]:
        results[name] = np.full((count, *values.shape[1:]), "" if values.dtype == object else fill, values.dtype)
        if old is not None:
            results[name][:, : old.shape[1]] = old
    places: Any = (rows, *map(slice, values.shape[1:]))
    results[name][places] = values


def in_slices(
    run: Callable[[tf.Tensor, tf.Tensor], Outputs], count: tf.Tensor, size_from: Callable[[tf.Tensor], tf.Tensor | int]
) -> Outputs:
    """`run(start, stop)` in a graph, on slices of `count` rows. The outputs of all slices are joined."""

    def run_slice(start: tf.Tensor) -> tuple[tf.Tensor, Outputs]:
        stop = tf.minimum(start + size_from(start), count)
        return stop, run(start, stop)

    return concat_loop(lambda start: start < count, run_slice, tf.constant(0))


def longest_from(lengths: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """The longest of the rows that a batch from `start` on may take, and at least 1."""
    return tf.maximum(tf.reduce_max(lengths[start : start + MOST_ROWS]), 1)


def rows_that_fit(lengths: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """How many rows from `start` on the network takes at once."""
    return tf.clip_by_value(_POSITIONS_AT_ONCE // longest_from(lengths, start), 1, MOST_ROWS)


def in_batches(run: Callable[[dict[str, tf.Tensor]], Outputs], rows: Rows) -> Outputs:
    """`run(features)` in a graph, on a few rows at a time. Each batch is padded on the right, with zeros."""
    lengths = lengths_of(rows.splits)

    def run_batch(start: tf.Tensor, stop: tf.Tensor) -> Outputs:
        splits = rows.splits[start : stop + 1]
        first = splits[0]
        last = splits[-1]
        width = tf.maximum(tf.reduce_max(lengths[start:stop]), 1)
        return run(
            {name: pad_rows(each[first:last], splits - first, width, 0, "right") for name, each in rows.fields.items()}
        )

    return in_slices(run_batch, tf.size(lengths), lambda start: rows_that_fit(lengths, start))
