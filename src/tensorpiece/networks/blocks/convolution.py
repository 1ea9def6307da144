"""A convolution along the tokens of each text."""

from keras import ops

from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.context import Context
from tensorpiece.networks.blocks.linear import Linear
from tensorpiece.networks.tensors import Tensor


class Convolution(Linear):
    """One product on each token's state beside those of its neighbours. Beyond a text's ends the states are zero."""

    def __init__(self, scope: Scope, width: int, taps: int) -> None:
        super().__init__(scope, taps * width, width)
        self.taps = taps

    def convolve(self, states: Tensor, context: Context) -> Tensor:
        """`[tokens, width]` -> the same.

        In each layout a text's tokens lie side by side. So the flat token at an offset is a neighbour exactly if its
        position differs by that offset. Padding gets a position that is no token's neighbour.
        """
        is_real = context.layout.flatten(ops.cast(context.layout.is_real, "int32")) > 0
        positions = ops.where(is_real, context.positions, -self.taps)
        neighbours = []
        for offset in range(-(self.taps // 2), self.taps // 2 + 1):
            is_neighbour = ops.equal(_rolled(positions, offset), positions + offset)
            neighbours.append(_rolled(states, offset) * ops.expand_dims(ops.cast(is_neighbour, states.dtype), 1))
        return self(ops.concatenate(neighbours, axis=-1))


def _rolled(values: Tensor, offset: int) -> Tensor:
    """The value `offset` places further on, around the end. LiteRT has no `roll`."""
    return ops.concatenate([values[offset:], values[:offset]]) if offset else values
