"""DeBERTa's position scheme, in which content also attends to positions, and positions to content."""

from collections.abc import Callable

import numpy as np
from keras import ops

from tensorpiece.networks.blocks.context import Context
from tensorpiece.networks.blocks.embedding import Embedding
from tensorpiece.networks.blocks.layouts import Group
from tensorpiece.networks.blocks.norms import LayerNorm
from tensorpiece.networks.blocks.positions import PositionScheme, by_distance, float32_log
from tensorpiece.networks.tensors import Tensor, matmul_transposed, take

# `[buckets, width]` embeddings of distances -> their queries and their keys. One that the scheme doesn't use is None.
Projection = Callable[[Tensor], tuple[Tensor | None, Tensor | None]]


class DistanceEmbeddings:
    """An embedding for each bucket of distances, which all layers share."""

    def __init__(self, table: Embedding, norm: LayerNorm | None, log_buckets: bool, max_distance: int) -> None:
        self._table = table
        self._norm = norm
        span = table.rows // 2
        offsets = np.arange(max_distance, -max_distance - 1, -1)  # A query's column less a key's.
        if log_buckets:
            offsets = _log_buckets(offsets, span // 2, max_distance)
        self._rows = np.clip(offsets + span, 0, table.rows - 1)

    def vectors(self) -> Tensor:
        vectors = self._table(ops.arange(self._table.rows, dtype="int32"))
        return vectors if self._norm is None else self._norm(vectors)

    def rows(self, group: Group) -> Tensor:
        """`[queries, keys]`: the row of the table for each pair."""
        return by_distance(self._rows, group.distances)


def _log_buckets(offsets: np.ndarray, exact: int, max_distance: int) -> np.ndarray:
    """Offsets up to `exact` stay. Those from there to `max_distance` are squeezed into as many buckets again."""
    logs = float32_log(np.maximum(abs(offsets), exact) / exact) / float32_log(np.array((max_distance - 1) / exact))
    far = np.ceil(logs * np.float32(exact - 1)).astype(int) + exact
    return np.where(abs(offsets) <= exact, offsets, far * np.sign(offsets))


class Disentangled(PositionScheme):
    def __init__(self, distances: DistanceEmbeddings, project: Projection, dropout: float) -> None:
        self._distances = distances
        self._project = project
        self._dropout = dropout

    def scores(self, queries: Tensor, keys: Tensor, group: Group, context: Context) -> Tensor | None:
        position_queries, position_keys = context.shared(self, lambda: self._projected(context))
        rows = context.shared((self._distances, id(group)), lambda: self._distances.rows(group))
        scores = None
        if position_keys is not None:
            scores = _picked(queries, position_keys, rows)
        if position_queries is not None:
            by_key = ops.swapaxes(_picked(keys, position_queries, ops.transpose(rows)), -1, -2)
            scores = by_key if scores is None else scores + by_key
        return scores

    def _projected(self, context: Context) -> tuple[Tensor | None, Tensor | None]:
        vectors = context.shared(self._distances, self._distances.vectors)
        return self._project(context.dropout(vectors, self._dropout))


def _picked(content: Tensor, positions: Tensor, rows: Tensor) -> Tensor:
    """Scores `[rows, heads, length, size]` against `[buckets, width]`, and picks the bucket in `rows` for each pair."""
    batch, heads, length, _ = ops.shape(content)
    buckets = positions.shape[0]
    by_head = ops.transpose(ops.reshape(positions, (buckets, -1, content.shape[-1])), (1, 0, 2))
    scores = ops.reshape(matmul_transposed(content, by_head), (batch, heads, length * buckets))
    return take(scores, rows + ops.expand_dims(ops.arange(length, dtype="int32") * buckets, 1), axis=2)
