"""Activations, by their names in transformers."""

import math
from collections.abc import Callable

from keras import ops

from tensorpiece.networks.tensors import Tensor


def _gelu(values: Tensor) -> Tensor:
    return values * 0.5 * (1 + ops.erf(values * math.sqrt(0.5)))


def _tanh_gelu(values: Tensor) -> Tensor:
    # A product is several times as fast as TensorFlow's power.
    inner = values * (math.sqrt(2 / math.pi) + values * values * (0.044715 * math.sqrt(2 / math.pi)))
    return values * 0.5 * (1 + ops.tanh(inner))


def _silu(values: Tensor) -> Tensor:
    return values * ops.sigmoid(values)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": _gelu,
    "gelu_new": _tanh_gelu,
    "gelu_fast": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "relu": ops.relu,
    "silu": _silu,
    "swish": _silu,
    "sigmoid": ops.sigmoid,
    "tanh": ops.tanh,
    "linear": lambda values: values,
}
