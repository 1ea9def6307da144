"""One layer of a transformer, and a stack of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from keras import ops

from tensorpiece.networks.blocks.attention import Attention, CrossAttention
from tensorpiece.networks.blocks.cache import KeyValues
from tensorpiece.networks.blocks.context import Context
from tensorpiece.networks.blocks.embedding import InputEmbeddings
from tensorpiece.networks.blocks.layouts import Layout
from tensorpiece.networks.blocks.mlp import MLP
from tensorpiece.networks.blocks.norms import Norm
from tensorpiece.networks.tensors import Tensor


@dataclass
class Residual:
    """The sum around attention or an MLP. Its norm comes after the sum, or with `norm_first` before the branch."""

    norm: Norm | None
    dropout: float
    norm_first: bool = False

    def branch_input(self, states: Tensor) -> Tensor:
        return self.norm(states) if self.norm and self.norm_first else states

    def add(self, states: Tensor, branch_output: Tensor, context: Context) -> Tensor:
        states = states + ops.cast(context.dropout(branch_output, self.dropout), states.dtype)
        return self.norm(states) if self.norm and not self.norm_first else states


@dataclass
class Layer:
    name: str  # What the names of its blocks begin with.
    attention: Attention
    attention_residual: Residual
    mlp: MLP
    mlp_residual: Residual
    cross_attention: CrossAttention | None = None
    cross_residual: Residual | None = None

    def __call__(
        self,
        states: Tensor,
        context: Context,
        memory: list[KeyValues] | None = None,
        cache: KeyValues | None = None,
        index: Tensor | None = None,
    ) -> tuple[Tensor, KeyValues | None]:
        """`[tokens, width]` -> the same, and the updated cache."""
        attended, cache = self.attention(self.attention_residual.branch_input(states), context, cache, index)
        states = self.attention_residual.add(states, attended, context)
        if self.cross_attention and self.cross_residual and memory:
            attended = self.cross_attention(self.cross_residual.branch_input(states), context, memory)
            states = self.cross_residual.add(states, attended, context)
        fed = self.mlp(self.mlp_residual.branch_input(states), context)
        return self.mlp_residual.add(states, fed, context), cache


@dataclass
class Stack:
    """An encoder or a decoder: embeddings, layers, and an optional last norm."""

    embeddings: InputEmbeddings
    layers: list[Layer]
    final_norm: Norm | None = None
    final_dropout: float = 0.0

    def __call__(
        self, ids: Tensor, types: Tensor | None, context: Context, memory: Sequence[list[KeyValues]] = ()
    ) -> Tensor:
        """`[tokens]` ids -> the last `[tokens, width]` states."""
        states = self.embeddings(ids, types, context)
        for number, layer in enumerate(self.layers):
            states = context.recorder.states(states, context.layout)
            states, _ = layer(states, context, memory[number] if memory else None)
        return self._finish(states, context)

    def step(
        self, ids: Tensor, context: Context, memory: Sequence[KeyValues], caches: Sequence[KeyValues], index: Tensor
    ) -> tuple[Tensor, tuple[KeyValues, ...]]:
        """The last states of tokens that follow those in the caches, and the updated caches."""
        states = self.embeddings(ids, None, context)
        updated = []
        for number, layer in enumerate(self.layers):
            states, cache = layer(states, context, [memory[number]] if memory else None, caches[number], index)
            updated.append(cache)
        return self._finish(states, context), tuple(cache for cache in updated if cache)

    def memory(self, states: Tensor, layout: Layout) -> list[list[KeyValues]]:
        """An encoder's flat states -> the keys and values for each layer's cross-attention."""
        return [layer.cross_attention.memory(states, layout) for layer in self.layers if layer.cross_attention]

    def _finish(self, states: Tensor, context: Context) -> Tensor:
        if self.final_norm is not None:
            states = self.final_norm(states)
        return context.dropout(states, self.final_dropout)
