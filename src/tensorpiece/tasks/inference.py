"""Runs a serving function on any number of texts, and the network on any number of rows, in bounded memory."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tensorpiece.common.arguments import integer
from tensorpiece.common.columns import Column, decoded
from tensorpiece.common.internals import loop_as_one_op

Answers = dict[str, Any]
Served = dict[str, tf.Tensor]

_BYTES_IN_A_BATCH = 2**20
_SECONDS_BEFORE_PROGRESS = 3
# A graph takes a request in parts of at most this many texts and about this many bytes, which bounds its memory.
_ROWS_IN_A_PART = 128
_BYTES_IN_A_PART = 2**17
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


def in_parts(serve: Callable[[tf.Tensor, tf.Tensor], Served], sizes: tf.Tensor, fills: Mapping[str, int]) -> Served:
    """`serve(start, stop)` in a graph, on runs of the rows that have these sizes in bytes."""
    count = tf.size(sizes)
    ends = tf.cumsum(sizes)

    def stop_after(start: tf.Tensor) -> tf.Tensor:
        fitting = tf.searchsorted(ends, tf.reduce_sum(sizes[:start], keepdims=True) + _BYTES_IN_A_PART, "right")[0]
        return tf.minimum(tf.clip_by_value(fitting, start + 1, start + _ROWS_IN_A_PART), count)

    return _joined_runs(serve, count, stop_after, fills)


def in_slices(run: Callable[[dict[str, tf.Tensor]], Any], features: Mapping[str, tf.Tensor], size: Any) -> Any:
    """`run(features)` in a graph, on `size` rows at a time. It gives a tensor or a dict of them."""

    def run_slice(start: tf.Tensor, stop: tf.Tensor) -> Any:
        return run({name: values[start:stop] for name, values in features.items()})

    return _joined_runs(run_slice, tf.shape(next(iter(features.values())))[0], lambda start: start + size, None)


def a_few_rows_at_a_time(
    run: Callable[[dict[str, tf.Tensor]], tf.Tensor], features: Mapping[str, tf.Tensor]
) -> tf.Tensor:
    """`run(features)` in a graph, in float32."""
    size = tf.maximum(_POSITIONS_AT_ONCE // tf.maximum(tf.shape(features["input_ids"])[1], 1), 1)
    return in_slices(lambda rows: tf.cast(run(rows), tf.float32), features, size)


def _joined_runs(
    run: Callable[[tf.Tensor, tf.Tensor], Any],
    count: tf.Tensor,
    stop_after: Callable[[tf.Tensor], tf.Tensor],
    fills: Mapping[str, int] | None,
) -> Any:
    """The outputs of all runs, one below the other. With `fills` they may differ in width. No rows make one run."""
    traced = tf.function(run, autograph=False).get_concrete_function(*[tf.TensorSpec([], tf.int32)] * 2)
    like = traced.structured_outputs

    def add_run(start: tf.Tensor, number: tf.Tensor, done: Any) -> list[Any]:
        stop = stop_after(start)
        done = tf.nest.map_structure(lambda array, output: array.write(number, output), done, traced(start, stop))
        return [stop, number + 1, done]

    nothing = tf.nest.map_structure(
        lambda output: tf.TensorArray(output.dtype, 0, dynamic_size=True, infer_shape=False, clear_after_read=False),
        like,
    )
    _, _, done = loop_as_one_op(
        lambda start, number, _: (start < count) | (number < 1), add_run, [0, 0, nothing], parallel_iterations=1
    )
    if fills is not None:
        done = {
            name: runs if like[name].shape[1:].is_fully_defined() else _widened(runs, like[name], fills.get(name, 0))
            for name, runs in done.items()
        }
    return tf.nest.map_structure(
        lambda runs, output: tf.ensure_shape(runs.concat(), [None, *output.shape[1:]]), done, like
    )


def _widened(runs: tf.TensorArray, like: tf.Tensor, fill: int) -> tf.TensorArray:
    """Each run's output, padded to the widest."""
    count = runs.size()

    def widest(number: tf.Tensor, sizes: tf.Tensor) -> list[tf.Tensor]:
        return [number + 1, tf.maximum(sizes, tf.reshape(tf.shape(runs.read(number)), [like.shape.rank]))]

    _, sizes = tf.while_loop(lambda number, _: number < count, widest, [0, tf.zeros([like.shape.rank], tf.int32)])

    def pad(number: tf.Tensor, done: tf.TensorArray) -> list[Any]:
        output = runs.read(number)
        after = (sizes - tf.shape(output)) * tf.minimum(tf.range(like.shape.rank), 1)
        value = "" if like.dtype == tf.string else tf.cast(fill, like.dtype)
        return [number + 1, done.write(number, tf.pad(output, tf.stack([0 * after, after], 1), constant_values=value))]

    nothing = tf.TensorArray(like.dtype, count, infer_shape=False)
    return tf.while_loop(lambda number, _: number < count, pad, [0, nothing])[1]
