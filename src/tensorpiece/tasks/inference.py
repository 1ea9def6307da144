"""Runs a serving function on any number of texts, and the network on any number of rows."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tensorpiece.options import integer
from tensorpiece.running.strings import as_strings
from tensorpiece.tasks.labels import decoded

_BYTES_IN_A_BATCH = 2**20
_SECONDS_BEFORE_PROGRESS = 3
# Attention needs memory for the square of a row's width, so a long text's windows go a few at a time.
_POSITIONS_AT_ONCE = 2**13


def run_by_length(serve: Callable[..., Any], inputs: Mapping[str, Any], batch_size: int) -> dict[str, Any]:
    """`serve` on batches of like length, with the results in the order of `inputs`. One text goes with many."""
    columns = [
        np.asarray(as_strings(name, _required(name, value), False).numpy(), object) for name, value in inputs.items()
    ]
    for name, column in zip(inputs, columns, strict=True):
        if column.shape[1:] not in ((), (1,)):
            raise ValueError(
                f"`{name}` must be one text or a list of texts. Pass a pair as two arguments. Its shape: {column.shape}"
            )
    is_single = not any(column.ndim for column in columns)
    if len({column.size for column in columns} - {1}) > 1:
        raise ValueError(
            f"{list(inputs)} must be equally many, or one of them a single text. Received: {[c.size for c in columns]}"
        )
    columns = list(np.broadcast_arrays(*(column.reshape(-1) for column in columns)))
    sizes = np.sum([np.fromiter(map(len, column), np.int64, len(column)) for column in columns], axis=0)

    results: dict[str, np.ndarray] = {}
    batches = list(_batches(sizes, integer("batch_size", batch_size)))
    is_quiet = len(batches) < 2  # A bar could show only the end.
    with tqdm(total=len(sizes), unit="text", delay=_SECONDS_BEFORE_PROGRESS, leave=False, disable=is_quiet) as progress:
        for rows in batches:
            for name, output in serve(*(tf.constant(column[rows], tf.string) for column in columns)).items():
                _put(results, name, decoded(output.numpy()), rows, len(sizes))
            progress.update(len(rows))
    return {name: values[0] for name, values in results.items()} if is_single else results


def _required(name: str, value: Any) -> Any:
    if value is None:
        raise TypeError(f"`{name}` must hold strings. Received None.")
    return value


def _batches(sizes: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    """The longest first, so that what needs too much memory fails at once. No texts still make one batch."""
    order, start = np.argsort(-sizes, kind="stable"), 0
    if not len(order):
        yield order
    while start < len(order):
        count = max(1, min(batch_size, _BYTES_IN_A_BATCH // max(sizes[order[start]], 1)))
        yield order[start : start + count]
        start += count


def _put(results: dict[str, np.ndarray], name: str, values: np.ndarray, rows: np.ndarray, count: int) -> None:
    """Writes a batch's rows in their places. The result widens if they have more entities than any so far."""
    old = results.get(name)
    if old is None or old.shape[1:] < values.shape[1:]:
        results[name] = np.full((count, *values.shape[1:]), "" if values.dtype == object else 0, values.dtype)
        if old is not None:
            results[name][:, : old.shape[1]] = old
    places: Any = (rows, *map(slice, values.shape[1:]))
    results[name][places] = values


def in_chunks(run: Callable[[dict[str, tf.Tensor]], tf.Tensor], features: dict[str, tf.Tensor]) -> tf.Tensor:
    """`run(features)` in a graph, on a few rows at a time."""
    rows, width = tf.shape(features["input_ids"])[0], tf.shape(features["input_ids"])[1]
    size = tf.maximum(_POSITIONS_AT_ONCE // tf.maximum(width, 1), 1)
    count = tf.maximum((rows + size - 1) // size, 1)
    shapes = []

    def run_chunk(index: tf.Tensor, done: tf.TensorArray) -> list[Any]:
        output = tf.cast(
            run({name: values[index * size : (index + 1) * size] for name, values in features.items()}), tf.float32
        )
        shapes.append(output.shape)
        return [index + 1, done.write(index, output)]

    start = [0, tf.TensorArray(tf.float32, count, infer_shape=False)]
    _, done = tf.while_loop(lambda index, _: index < count, run_chunk, start, parallel_iterations=1)
    return tf.ensure_shape(done.concat(), shapes[0])
