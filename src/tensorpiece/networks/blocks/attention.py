"""Multi-head attention, to a row's own tokens or to an encoder's states."""

from dataclasses import dataclass

from keras import ops

from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.cache import KeyValues
from tensorpiece.networks.blocks.context import Context
from tensorpiece.networks.blocks.layouts import Group, Layout
from tensorpiece.networks.blocks.linear import Linear
from tensorpiece.networks.blocks.norms import RMSNorm
from tensorpiece.networks.blocks.positions import NO_POSITIONS, PositionScheme
from tensorpiece.networks.tensors import Tensor, cast, matmul_transposed, softmax, split

_UNSEEN = -1e9


@dataclass(frozen=True)
class Heads:
    """The shape of an attention. Several query heads may share each key head."""

    queries: int
    keys: int
    size: int
    scale: float  # Multiplies the scores.

    @classmethod
    def of(cls, width: int, count: int) -> "Heads":
        """The usual shape: the heads share the width out, and scores are divided by the root of their size."""
        return cls(count, count, width // count, (width // count) ** -0.5)


class _Attention:
    def __init__(self, scope: Scope, heads: Heads, dropout: float) -> None:
        self.heads = heads
        self._dropout = dropout
        self._exact_dtype = scope.exact_dtype

    def _attend(self, queries: Tensor, seen: KeyValues, bias: Tensor, context: Context) -> Tensor:
        """`[rows, heads, length, size]` queries -> the weighted values, in the same shape."""
        heads = self.heads
        rows, _, length, _ = ops.shape(queries)
        is_grouped = heads.keys != heads.queries
        if heads.scale != 1:
            queries *= heads.scale
        if is_grouped:
            # The queries that share a key head go one below the other, so that no key has to be repeated.
            stacked = (rows, heads.keys, heads.queries // heads.keys * length)
            key_count = ops.shape(seen.keys)[2]
            scores = matmul_transposed(ops.reshape(queries, (*stacked, heads.size)), seen.keys)
            scores = ops.reshape(scores, (rows, heads.queries, length, key_count))
        else:
            scores = matmul_transposed(queries, seen.keys)
        weights = softmax(cast(scores, self._exact_dtype) + bias)
        weights = self._recorded(context.dropout(ops.cast(weights, queries.dtype), self._dropout), context)
        if not is_grouped:
            return ops.matmul(weights, seen.values)
        attended = ops.matmul(ops.reshape(weights, (*stacked, key_count)), seen.values)
        return ops.reshape(attended, (rows, heads.queries, length, heads.size))

    def _recorded(self, weights: Tensor, context: Context) -> Tensor:
        return weights

    def _masking(self, is_seen: Tensor) -> Tensor:
        return (1 - ops.cast(is_seen, self._exact_dtype)) * _UNSEEN


class Attention(_Attention):
    """Self-attention.

    Args:
        causal: A token sees no later one.
        window: A token sees none that is further away than this.
        head_norm_epsilon: Adds an RMS norm of each query and each key.
    """

    def __init__(
        self,
        scope: Scope,
        width: int,
        heads: Heads,
        *,
        bias: bool = True,
        output_bias: bool | None = None,
        dropout: float = 0.0,
        positions: PositionScheme = NO_POSITIONS,
        causal: bool = False,
        window: int | None = None,
        head_norm_epsilon: float | None = None,
    ) -> None:
        super().__init__(scope, heads, dropout)
        self.positions = positions
        self._causal = causal
        self._window = window
        self._counts = (heads.queries, heads.keys, heads.keys)
        sizes = {name: count * heads.size for name, count in zip(("query", "key", "value"), self._counts, strict=True)}
        self.qkv = Linear(scope / "qkv", width, sizes, bias)
        self.output = Linear(scope / "output", sizes["query"], width, bias if output_bias is None else output_bias)
        self._head_norms = []
        if head_norm_epsilon is not None:
            self._head_norms = [
                RMSNorm(scope / name, heads.size, head_norm_epsilon) for name in ("query_norm", "key_norm")
            ]

    def __call__(
        self, states: Tensor, context: Context, cache: KeyValues | None = None, index: Tensor | None = None
    ) -> tuple[Tensor, KeyValues | None]:
        """`[tokens, width]` -> the same, and the cache with these tokens from the column `index` on."""
        projected = ops.reshape(self.qkv(states), (-1, sum(self._counts), self.heads.size))
        if self._head_norms:
            queries, keys, values = split(projected, list(self._counts), axis=1)
            normalized = [norm(part) for norm, part in zip(self._head_norms, (queries, keys), strict=True)]
            projected = ops.concatenate([*(ops.cast(part, values.dtype) for part in normalized), values], axis=1)
        projected = self.positions.rotate(projected, self.heads.queries + self.heads.keys, context)

        attended = []
        by_group = context.layout.to_heads(projected, self._counts)
        for group, (queries, keys, values) in zip(context.layout.groups, by_group, strict=True):
            seen = KeyValues(keys, values)
            if cache is not None:
                seen = cache = cache.update(seen, index)
            bias = self._bias(group, context)
            if (position_scores := self.positions.scores(queries, keys, group, context)) is not None:
                bias = bias + cast(position_scores, self._exact_dtype) * self.heads.scale
            attended.append(self._attend(queries, seen, bias, context))
        return self.output(context.layout.from_heads(attended, self.heads.queries, self.heads.size)), cache

    def _recorded(self, weights: Tensor, context: Context) -> Tensor:
        return context.recorder.attention(weights, context.layout)

    def _bias(self, group: Group, context: Context) -> Tensor:
        """What is added to a group's scores. Layers with the same settings share it."""

        def masking() -> Tensor:
            is_seen = group.is_seen
            if self._causal:
                is_seen = ops.logical_and(is_seen, group.distances <= 0)
            if self._window is not None:
                is_seen = ops.logical_and(is_seen, ops.abs(group.distances) <= self._window)
            return self._masking(is_seen)

        def with_positions() -> Tensor:
            position_bias = self.positions.bias(group)
            return mask if position_bias is None else mask + position_bias

        key = (id(group), self._causal, self._window)
        mask = context.shared(key, masking)
        return context.shared((key, self.positions), with_positions)


class CrossAttention(_Attention):
    """Attention from a decoder's tokens to an encoder's states, which are called the memory."""

    def __init__(self, scope: Scope, width: int, heads: Heads, bias: bool = True, dropout: float = 0.0) -> None:
        super().__init__(scope, heads, dropout)
        key_size = heads.keys * heads.size
        self.query = Linear(scope / "query", width, heads.queries * heads.size, bias)
        self.key_value = Linear(scope / "key_value", width, {"key": key_size, "value": key_size}, bias)
        self.output = Linear(scope / "output", heads.queries * heads.size, width, bias)

    def memory(self, states: Tensor, layout: Layout) -> list[KeyValues]:
        """An encoder's `[tokens, width]` states -> the keys and values of each of the layout's groups."""
        projected = ops.reshape(self.key_value(states), (-1, 2 * self.heads.keys, self.heads.size))
        return [KeyValues(*group) for group in layout.to_heads(projected, (self.heads.keys, self.heads.keys))]

    def __call__(self, states: Tensor, context: Context, memory: list[KeyValues]) -> Tensor:
        projected = ops.reshape(self.query(states), (-1, self.heads.queries, self.heads.size))
        biases = context.shared("memory", lambda: [self._masking(mask) for mask in context.memory_masks])
        by_group = context.layout.to_heads(projected, (self.heads.queries,))
        attended = [
            self._attend(queries, seen, bias, context)
            for (queries,), seen, bias in zip(by_group, memory, biases, strict=True)
        ]
        return self.output(context.layout.from_heads(attended, self.heads.queries, self.heads.size))
