"""Position schemes: the ways in which attention learns how far apart two tokens are."""

import math

import numpy as np
from keras import ops

from tensorpiece.networks.blocks.context import Context
from tensorpiece.networks.blocks.embedding import Embedding
from tensorpiece.networks.blocks.layouts import Group
from tensorpiece.networks.tensors import Tensor, cast, split, take


class PositionScheme:
    """This one does nothing, for families whose embeddings hold the positions."""

    def rotate(self, projected: Tensor, heads: int, context: Context) -> Tensor:
        """Changes the first `heads` of `[tokens, all heads, size]`, which are the queries and the keys."""
        return projected

    def bias(self, group: Group) -> Tensor | None:
        """`[1, heads, queries, keys]` to add to the scores, in every layer that has this scheme."""
        return None

    def scores(self, queries: Tensor, keys: Tensor, group: Group, context: Context) -> Tensor | None:
        """`[rows, heads, queries, keys]` to add to the scores, before they are scaled."""
        return None


NO_POSITIONS = PositionScheme()


def rotary_frequencies(base: float, size: int) -> np.ndarray:
    """In float32 at each step, as PyTorch computes them."""
    exponents = np.arange(0, size, 2, dtype=np.float32) / np.float32(size)
    return np.float32(1) / np.float32(base) ** exponents


class Rotary(PositionScheme):
    """Rotates each pair of a head's first and second half, by the position times the pair's frequency."""

    def __init__(self, frequencies: np.ndarray) -> None:
        self._frequencies = frequencies.astype(np.float32)

    def rotate(self, projected: Tensor, heads: int, context: Context) -> Tensor:
        cosines, sines = context.shared(self, lambda: self._factors(context.positions, projected.dtype))
        rotated, values = split(projected, [heads, projected.shape[1] - heads], axis=1)
        swapped = _swap_halves(rotated)
        return ops.concatenate([rotated * cosines + swapped * sines, values], axis=1)

    def _factors(self, positions: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
        """`[tokens, 1, size]` factors for a vector, and for the vector with its halves swapped."""
        angles = ops.reshape(ops.cast(positions, "float32"), (-1, 1, 1)) * self._frequencies
        cosines = ops.cast(ops.cos(angles), dtype)
        sines = ops.cast(ops.sin(angles), dtype)
        return ops.concatenate([cosines, cosines], axis=-1), ops.concatenate([-sines, sines], axis=-1)


def _swap_halves(vectors: Tensor) -> Tensor:
    first, second = split(vectors, [vectors.shape[-1] // 2] * 2, axis=-1)
    return ops.concatenate([second, first], axis=-1)


def float32_log(values: np.ndarray) -> np.ndarray:
    """Rounded as PyTorch rounds it, since a distance on the border of two buckets must fall on the same side."""
    return np.log(values.astype(np.float32).astype(np.float64)).astype(np.float32)


def by_distance(table: np.ndarray, distances: Tensor) -> Tensor:
    """Looks up distances in a table whose middle entry is for 0. Those beyond its ends get the entry at the end."""
    farthest = len(table) // 2
    return take(ops.convert_to_tensor(table, "int32"), ops.clip(distances, -farthest, farthest) + farthest)


class RelativeBias(PositionScheme):
    """T5's scheme: a learned bias for each head and each bucket of distances.

    Near distances have a bucket each, and far ones share buckets on a log scale. With 32 buckets for both directions,
    the distances 0 to 7 have the buckets 0 to 7, then 8 to 11 share the bucket 8, and 12 to 15 the bucket 9.
    """

    def __init__(self, table: Embedding, max_distance: int, bidirectional: bool) -> None:
        self._table = table
        distances = np.arange(-max_distance, max_distance + 1)
        if bidirectional:
            count = table.rows // 2
            self._buckets = _buckets(abs(distances), count, max_distance) + np.where(distances > 0, count, 0)
        else:
            self._buckets = _buckets(np.maximum(-distances, 0), table.rows, max_distance)

    def bias(self, group: Group) -> Tensor:
        biases = self._table(by_distance(self._buckets, group.distances))
        # With fewer axes than the mask, tf2onnx would move this transpose past their sum, and break the graph.
        return cast(ops.transpose(ops.expand_dims(biases, 0), (0, 3, 1, 2)), self._table.exact_dtype)


def _buckets(distances: np.ndarray, count: int, max_distance: int) -> np.ndarray:
    exact = count // 2
    logs = float32_log(np.maximum(distances, 1) / exact) / np.float32(math.log(max_distance / exact))
    far = np.minimum(exact + (logs * np.float32(count - exact)).astype(int), count - 1)
    return np.where(distances < exact, distances, far)
