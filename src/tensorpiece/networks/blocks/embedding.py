"""Embeddings: one table, and the sum of several at the start of a network."""

from dataclasses import dataclass

from keras import ops

from tensorpiece.networks.blocks import int8
from tensorpiece.networks.blocks.base import Block, Declared, Scope
from tensorpiece.networks.blocks.context import Context
from tensorpiece.networks.blocks.linear import Linear
from tensorpiece.networks.blocks.norms import LayerNorm
from tensorpiece.networks.tensors import Tensor, cast, matmul_transposed, take


class Embedding(Block):
    """A `[rows, width]` table. As in PyTorch, looking up the row `padding_index` doesn't train it."""

    def __init__(self, scope: Scope, rows: int, width: int, padding_index: int | None = None) -> None:
        super().__init__(scope, embeddings=Declared((rows, width)))
        self.rows = rows
        self.width = width
        self._padding_index = padding_index

    def __call__(self, indices: Tensor) -> Tensor:
        # The reshape makes the gradient dense. A sparse one has a slice for each use of a row, and Keras's optimizers
        # square and clip the slices before they sum them, which makes Adam's step on a frequent token far too long.
        table = ops.reshape(ops.convert_to_tensor(self.variables["embeddings"]), (self.rows, self.width))
        vectors = cast(take(table, indices), self.exact_dtype)
        if "scales" in self.variables:
            scales = take(cast(self.variables["scales"], self.exact_dtype), indices)
            return vectors * ops.expand_dims(scales, -1) * cast(self.variables["input_scales"], self.exact_dtype)
        if self._padding_index is None:
            return vectors
        return ops.where(ops.expand_dims(indices, -1) == self._padding_index, ops.stop_gradient(vectors), vectors)

    def scores(self, states: Tensor) -> Tensor:
        """The table as an output layer: `[..., width]` -> `[..., rows]`."""
        flat = ops.reshape(states, (-1, self.width))
        if "scales" in self.variables:
            scores = int8.product(flat, self.variables["embeddings"], self.variables)
        else:
            table = cast(self.variables["embeddings"], self.compute_dtype)
            scores = matmul_transposed(cast(flat, self.compute_dtype), table)
        return ops.reshape(cast(scores, self.exact_dtype), (*ops.shape(states)[:-1], self.rows))


@dataclass
class InputEmbeddings:
    """Words, plus positions and token types; then a norm and dropout. All but the words are optional."""

    word: Embedding
    position: Embedding | None = None
    token_type: Embedding | None = None
    early_projection: Linear | None = None  # Widens the sum before the norm.
    norm: LayerNorm | None = None
    dropout: float = 0.0
    projection: Linear | None = None  # Widens the result.
    word_scale: float = 1.0
    position_offset: int = 0

    def __call__(self, ids: Tensor, types: Tensor | None, context: Context) -> Tensor:
        """`[tokens]` -> `[tokens, width]`."""
        states = self.word(ids) if context.inputs_embeds is None else cast(context.inputs_embeds, self.word.exact_dtype)
        if self.word_scale != 1:
            states *= self.word_scale
        if self.token_type is not None:
            states += self.token_type(types)
        if self.position is not None:
            states += self.position(context.positions + self.position_offset)
        if self.early_projection is not None:
            states = self.early_projection(states)
        if self.norm is not None:
            states = self.norm(states)
        states = context.dropout(states, self.dropout)
        if self.projection is not None:
            states = cast(self.projection(states), self.word.exact_dtype)
        return states
