"""`Linear`, where weights multiply: in floats, with LoRA, or in int8."""

from collections.abc import Mapping
from typing import NamedTuple

from keras import ops

from tensorpiece.networks.blocks import int8
from tensorpiece.networks.blocks.base import Block, Declared, Scope
from tensorpiece.networks.tensors import Tensor, cast


class LoraPair(NamedTuple):
    """LoRA on the outputs from `start` to `stop`, which get `scale * x @ a @ b` added."""

    a: str  # The name of its `[inputs, rank]` variable.
    b: str  # The name of its `[rank, stop - start]` variable.
    start: int
    stop: int
    scale: float


class Linear(Block):
    """`[..., inputs]` -> `[..., outputs]`, by a kernel of `[inputs, outputs]`. In int8 the kernel is transposed.

    `outputs` may name several layers with their sizes, such as query, key and value. They run as one product.
    """

    def __init__(self, scope: Scope, inputs: int, outputs: int | Mapping[str, int], bias: bool = True) -> None:
        own_name = scope.name.rpartition(".")[2]
        self.parts = dict(outputs) if isinstance(outputs, Mapping) else {own_name: outputs}
        self.inputs = inputs
        self.outputs = sum(self.parts.values())
        self.adapters: list[LoraPair] = []
        declared = {"kernel": Declared((inputs, self.outputs))}
        if bias:
            declared["bias"] = Declared((self.outputs,), fill=0)
        super().__init__(scope, **declared)

    def __call__(self, values: Tensor) -> Tensor:
        if "scales" in self.variables:
            product = self._int8_product(values)
        else:
            values = cast(values, self.compute_dtype)
            product = ops.matmul(values, self._read("kernel"))
        for adapter in self.adapters:
            change = ops.matmul(ops.matmul(values, self._read(adapter.a)) * adapter.scale, self._read(adapter.b))
            other_axes = [[0, 0]] * (len(change.shape) - 1)
            product += ops.pad(change, [*other_axes, [adapter.start, self.outputs - adapter.stop]])
        if "bias" in self.variables:
            product += self._read("bias")
        return product

    def _read(self, name: str) -> Tensor:
        return cast(self.variables[name], self.compute_dtype)

    def _int8_product(self, values: Tensor) -> Tensor:
        rows = ops.reshape(values, (-1, self.inputs))
        product = int8.product(rows, self.variables["kernel"], self.variables)
        return cast(ops.reshape(product, (*ops.shape(values)[:-1], self.outputs)), self.compute_dtype)


class Bias(Block):
    def __init__(self, scope: Scope, size: int, trainable: bool = True) -> None:
        super().__init__(scope, bias=Declared((size,), fill=0, trainable=trainable))

    def __call__(self, values: Tensor) -> Tensor:
        return cast(values, self.exact_dtype) + cast(self.variables["bias"], self.exact_dtype)
