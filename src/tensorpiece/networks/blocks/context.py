"""What all blocks of one pass through a network share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import keras

from tensorpiece.networks.blocks.layouts import Layout
from tensorpiece.networks.tensors import Tensor

T = TypeVar("T")


class DropoutFunction(NamedTuple):
    seeds: keras.random.SeedGenerator | None = None  # None outside training.

    def __call__(self, values: Tensor, rate: float) -> Tensor:
        if self.seeds is None or not rate:
            return values
        return keras.random.dropout(values, rate, seed=self.seeds)


NO_DROPOUT = DropoutFunction()


class Recorder:
    """Sees what passes through a network. The network goes on with what it returns. This one keeps nothing."""

    def states(self, states: Tensor, layout: Layout) -> Tensor:
        """A layer's `[tokens, width]` input."""
        return states

    def attention(self, weights: Tensor, layout: Layout) -> Tensor:
        """Self-attention's `[rows, heads, queries, keys]` weights."""
        return weights


NO_RECORDER = Recorder()


@dataclass
class Context:
    layout: Layout
    positions: Tensor  # `[tokens]`
    dropout: DropoutFunction = NO_DROPOUT
    # For cross-attention: for each of the layout's groups, which keys of the memory its queries see.
    memory_masks: list[Tensor] = field(default_factory=list)
    recorder: Recorder = NO_RECORDER
    inputs_embeds: Tensor | None = None  # `[tokens, width]`, in place of the embeddings of the ids.
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, once for all the layers that ask with this key."""
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]
