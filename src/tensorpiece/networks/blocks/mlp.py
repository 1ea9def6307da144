"""The feed-forward part of a layer."""

from tensorpiece.networks.blocks.activations import ACTIVATIONS
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.context import Context
from tensorpiece.networks.blocks.linear import Linear
from tensorpiece.networks.tensors import Tensor, cast, split


class MLP:
    """`down(activation(up(x)))`. If `gated`, `down(activation(gate(x)) * up(x))`."""

    def __init__(
        self,
        scope: Scope,
        width: int,
        inner_width: int,
        activation: str,
        *,
        gated: bool = False,
        bias: bool = True,
        dropout: float = 0.0,
    ) -> None:
        self._activation = ACTIVATIONS[activation]
        self._gated = gated
        self._dropout = dropout
        self.up = Linear(scope / "up", width, {"gate": inner_width, "up": inner_width} if gated else inner_width, bias)
        self.down = Linear(scope / "down", inner_width, width, bias)

    def __call__(self, states: Tensor, context: Context) -> Tensor:
        """`[tokens, width]` -> the same."""
        inner = cast(self.up(states), self.down.compute_dtype)
        if self._gated:
            gate, inner = split(inner, [self.down.inputs] * 2, axis=-1)
            inner = self._activation(gate) * inner
        else:
            inner = self._activation(inner)
        return self.down(context.dropout(inner, self._dropout))
