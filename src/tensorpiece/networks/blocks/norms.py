"""Norms over the last axis. They compute in 32 bits under any policy."""

from keras import ops

from tensorpiece.networks.blocks.base import Block, Declared, Scope
from tensorpiece.networks.tensors import Tensor, cast


class RMSNorm(Block):
    def __init__(self, scope: Scope, width: int, epsilon: float) -> None:
        super().__init__(scope, scale=Declared((width,), fill=1))
        self._epsilon = epsilon

    def __call__(self, values: Tensor) -> Tensor:
        values = cast(values, self.exact_dtype)
        mean_square = ops.mean(ops.square(values), axis=-1, keepdims=True)
        return values * ops.rsqrt(mean_square + self._epsilon) * cast(self.variables["scale"], self.exact_dtype)


class LayerNorm(RMSNorm):
    """An RMS norm of the centred values, with an optional bias."""

    def __init__(self, scope: Scope, width: int, epsilon: float, bias: bool = True) -> None:
        super().__init__(scope, width, epsilon)
        if bias:
            self.declared["bias"] = Declared((width,), fill=0)

    def __call__(self, values: Tensor) -> Tensor:
        values = cast(values, self.exact_dtype)
        normalized = super().__call__(values - ops.mean(values, axis=-1, keepdims=True))
        if "bias" in self.variables:
            normalized += cast(self.variables["bias"], self.exact_dtype)
        return normalized


Norm = LayerNorm | RMSNorm
