"""One vector for each row of `[rows, length, width]` states. A row with no token gives zeros."""

from collections.abc import Callable
from typing import Any

from keras import ops

# States, whether each token counts, and each token's number in its row from 1.
Pool = Callable[[Any, Any, Any], Any]


def _sum(states: Any, weights: Any) -> Any:
    return ops.matmul(ops.expand_dims(weights, 1), states)[:, 0]


def _mean(states: Any, weights: Any) -> Any:
    return _sum(states, weights) / ops.maximum(ops.sum(weights, axis=1, keepdims=True), 1)


def _nth(states: Any, counts: Any, number: Any) -> Any:
    """The state of this one of the tokens that count."""
    return _sum(states, counts * ops.cast(ops.equal(ops.cumsum(counts, axis=1), number), counts.dtype))


def _max(states: Any, counts: Any, _: Any) -> Any:
    highest = ops.max(ops.where(ops.expand_dims(counts, -1) > 0, states, -1e9), axis=1, initial=-1e9)
    return highest * ops.minimum(ops.sum(counts, 1, keepdims=True), 1)


# By their names in sentence-transformers, in the order in which it joins them.
POOLINGS: dict[str, Pool] = {
    "cls": lambda states, counts, _: _nth(states, counts, 1),
    "max": _max,
    "mean": lambda states, counts, _: _mean(states, counts),
    "mean_sqrt_len_tokens": lambda states, counts, _: (
        _mean(states, counts) * ops.sqrt(ops.sum(counts, 1, keepdims=True))
    ),
    "weightedmean": lambda states, counts, numbers: _mean(states, counts * numbers),
    "lasttoken": lambda states, counts, _: _nth(states, counts, ops.sum(counts, 1, keepdims=True)),
}


def pool(mode: str, states: Any, mask: Any, skipped: Any = 0) -> Any:
    """Leaves out each row's first `skipped` tokens."""
    dtype = "float64" if states.dtype == "float64" else "float32"
    mask = ops.cast(mask, dtype)
    numbers = ops.cumsum(mask, axis=1)
    return POOLINGS[mode](ops.cast(states, dtype), mask * ops.cast(numbers > ops.cast(skipped, dtype), dtype), numbers)
