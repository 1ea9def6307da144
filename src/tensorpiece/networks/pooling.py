"""One vector for each row of `[rows, length, width]` states. A row with no token gives zeros."""

from keras import ops

from tensorpiece.networks.tensors import Tensor

# By their names in sentence-transformers, in the order in which it joins them.
POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


def pool(mode: str, states: Tensor, mask: Tensor, skipped: Tensor | int = 0) -> Tensor:
    """`[rows, width]`. It leaves out padding, and each row's first `skipped` tokens, which are a prompt's."""
    dtype = "float64" if states.dtype == "float64" else "float32"
    states = ops.cast(states, dtype)
    mask = ops.cast(mask, dtype)
    numbers = ops.cumsum(mask, axis=1)  # Each token's number in its row, from 1.
    kept = mask * ops.cast(numbers > ops.cast(skipped, dtype), dtype)
    count = ops.sum(kept, axis=1, keepdims=True)
    if mode == "cls":
        return _nth_kept(states, kept, 1)
    if mode == "lasttoken":
        return _nth_kept(states, kept, count)
    if mode == "max":
        highest = ops.max(ops.where(ops.expand_dims(kept, -1) > 0, states, -1e9), axis=1, initial=-1e9)
        return highest * ops.minimum(count, 1)
    if mode == "mean":
        return _weighted_mean(states, kept)
    if mode == "mean_sqrt_len_tokens":
        return _weighted_mean(states, kept) * ops.sqrt(count)
    if mode == "weightedmean":
        return _weighted_mean(states, kept * numbers)
    raise ValueError(f"The pooling {mode!r} is none of {POOLINGS}.")


def _weighted_sum(states: Tensor, weights: Tensor) -> Tensor:
    # For a matrix product, oneDNN would keep memory for each number of rows with each length.
    return ops.sum(ops.expand_dims(weights, -1) * states, axis=1)


def _weighted_mean(states: Tensor, weights: Tensor) -> Tensor:
    return _weighted_sum(states, weights) / ops.maximum(ops.sum(weights, axis=1, keepdims=True), 1)


def _nth_kept(states: Tensor, kept: Tensor, number: Tensor | int) -> Tensor:
    """The state of each row's kept token with this number, counted from 1."""
    is_chosen = ops.equal(ops.cumsum(kept, axis=1), number)
    return _weighted_sum(states, kept * ops.cast(is_chosen, kept.dtype))
