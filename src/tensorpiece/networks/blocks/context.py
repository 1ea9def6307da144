"""What all blocks of one pass through a network share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import keras

from tensorpiece.networks.blocks.layouts import Layout
from tensorpiece.networks.tensors import Tensor

T = TypeVar("T")


class Dropout(NamedTuple):
    seeds: keras.random.SeedGenerator | None = None  # None outside training.

    def __call__(self, values: Tensor, rate: float) -> Tensor:
        if self.seeds is None or not rate:
            return values
        return keras.random.dropout(values, rate, seed=self.seeds)


NO_DROPOUT = Dropout()


@dataclass
class Context:
    layout: Layout
    positions: Tensor  # `[tokens]`
    dropout: Dropout = NO_DROPOUT
    # For cross-attention: for each of the layout's groups, which keys of the memory its queries see.
    memory_masks: list[Tensor] = field(default_factory=list)
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, once for all the layers that ask with this key."""
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]
