"""Runs a serving function on any number of texts, and the network on any number of rows."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tensorpiece.common.arguments import integer
from tensorpiece.common.columns import Column, decoded

Answers = dict[str, Any]
Served = dict[str, tf.Tensor]

_BYTES_IN_A_BATCH = 2**20
_SECONDS_BEFORE_PROGRESS = 3
# Attention needs memory for the square of a row's width, so a long text's windows go a few at a time.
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
    is_quiet = len(batches) < 2  # A bar could show only the end.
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


def a_few_rows_at_a_time(
    run: Callable[[dict[str, tf.Tensor]], tf.Tensor], features: Mapping[str, tf.Tensor]
) -> tf.Tensor:
    """`run(features)` in a graph, in float32."""
    shape = tf.shape(features["input_ids"])
    size = tf.maximum(_POSITIONS_AT_ONCE // tf.maximum(shape[1], 1), 1)
    count = tf.maximum((shape[0] + size - 1) // size, 1)
    shapes = []

    def run_part(index: tf.Tensor, done: tf.TensorArray) -> list[Any]:
        output = run({name: values[index * size : (index + 1) * size] for name, values in features.items()})
        shapes.append(output.shape)
        return [index + 1, done.write(index, tf.cast(output, tf.float32))]

    start = [0, tf.TensorArray(tf.float32, count, infer_shape=False)]
    _, done = tf.while_loop(lambda index, _: index < count, run_part, start, parallel_iterations=1)
    return tf.ensure_shape(done.concat(), shapes[0])
