"""Length statistics, for choosing `max_length`."""

from collections import Counter

import numpy as np
import tensorflow as tf

from tensorpiece.batching.elements import (
    Path,
    encodings,
    map_elements,
    require_dataset,
    sequence_lengths,
    with_known_ranks,
)
from tensorpiece.common.types import Nest

_PERCENTILES = (50, 90, 95, 99)


def length_stats(dataset: tf.data.Dataset) -> dict[str, dict[str, float]]:
    """Measures the lengths of each sequence feature, in one pass.

    Args:
        dataset: Single examples. Strings count in bytes, and padding that `attention_mask` shows doesn't count.

    Returns:
        For each feature, a dict with `count`, `mean`, `p50`, `p90`, `p95`, `p99` and `max`. A percentile is the least
        length that holds that share of the examples. A feature is named by its key, or else by its path, such as `"1"`
        for the `y` of `(x, y)`.

    Examples:
        >>> tp.length_stats(tf.data.Dataset.from_tensor_slices({"ids": tf.ragged.range(range(1, 101))}))
        {'ids': {'count': 100, 'mean': 50.5, 'p50': 50, 'p90': 90, 'p95': 95, 'p99': 99, 'max': 100}}
    """
    require_dataset(dataset)
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("This dataset never ends. Measure it before `repeat`, or `take` a part.")
    if any(tf.TensorShape(e["input_ids"].shape).rank == 2 for e in encodings(dataset.element_spec)):
        dataset = dataset.unbatch()
    paths: list[Path] = []

    def measure(example: Nest) -> tf.Tensor:
        lengths = sequence_lengths(with_known_ranks(example))
        if not lengths:
            raise ValueError(f"This dataset has no sequence to measure. Its elements: {dataset.element_spec}")
        paths[:] = lengths
        return tf.stack(list(lengths.values()))

    measured = map_elements(dataset, measure)
    counts: list[Counter[int]] = [Counter() for _ in paths]
    for lengths in measured.batch(4096).as_numpy_iterator():
        for count, column in zip(counts, lengths.T, strict=True):
            count.update(column.tolist())
    if not counts[0]:
        raise ValueError("This dataset is empty, so it has no lengths.")
    return {_name(path, paths): _summary(count) for path, count in zip(paths, counts, strict=True)}


def _name(path: Path, paths: list[Path]) -> str:
    if path and isinstance(path[-1], str) and sum(other[-1:] == path[-1:] for other in paths) == 1:
        return path[-1]
    return "/".join(map(str, path)) or "0"


def _summary(count: Counter[int]) -> dict[str, float]:
    lengths, frequencies = np.array(sorted(count.items())).T
    total = int(frequencies.sum())
    reached = np.cumsum(frequencies) * 100
    percentiles = {f"p{share}": int(lengths[np.searchsorted(reached, share * total)]) for share in _PERCENTILES}
    return {
        "count": total,
        "mean": float(lengths @ frequencies / total),
        **percentiles,
        "max": int(lengths[-1]),
    }
