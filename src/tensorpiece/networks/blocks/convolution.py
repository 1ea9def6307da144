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
            is_neighbour = ops.equal(ops.roll(positions, -offset, axis=0), positions + offset)
            neighbours.append(ops.roll(states, -offset, axis=0) * ops.cast(is_neighbour, states.dtype)[:, None])
        return self(ops.concatenate(neighbours, axis=-1))
