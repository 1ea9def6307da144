"""The layers that hold weights. Each knows its names in a checkpoint, to read them and to write them.

They are called through `apply`, since Keras's `__call__` would take longer than many of them do.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tensorpiece.networks.source import Source, random_weights

Stored = Iterator[tuple[str, np.ndarray]]
_VALUES_AT_ONCE = 2**23


def _tanh_gelu(values: Any) -> Any:
    return ops.gelu(values, approximate=True)


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "gelu": lambda values: values * 0.5 * (1 + ops.erf(values * math.sqrt(0.5))),
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "relu": ops.relu,
    "silu": ops.silu,
    "swish": ops.silu,
    "sigmoid": ops.sigmoid,
    "tanh": ops.tanh,
    "linear": lambda values: values,
}


def cast(values: Any, dtype: str) -> Any:
    values = ops.convert_to_tensor(values) if isinstance(values, keras.Variable) else values
    return values if keras.backend.standardize_dtype(values.dtype) == dtype else ops.cast(values, dtype)


class Part(keras.layers.Layer):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.built = True
        # Sums, norms and softmax would overflow or blur in 16 bits.
        self.exact_dtype = "float64" if self.compute_dtype == "float64" else "float32"

    def part(self, kind: Callable[..., Any], name: str, *arguments: Any) -> Any:
        """A sublayer with this one's types, whose weights have this one's name in their paths."""
        with keras.name_scope(self.name):
            return kind(*arguments, name=name, dtype=self.dtype_policy)

    def stored(self) -> Stored:
        """Each weight by its name, as PyTorch lays it out."""
        for layer in self._layers:
            yield from layer.stored()

    def _weight(self, name: str, value: np.ndarray) -> keras.Variable:
        # The variable keeps its initializer, which mustn't keep the array.
        pending = np.array_split(value.astype(self.variable_dtype, copy=False), max(1, value.size // _VALUES_AT_ONCE))
        shape = value.shape
        del value

        def initializer(*_: Any, **__: Any) -> Any:
            # A converted array holds its values twice, and a copy of it once. So a large table goes in parts.
            pending[:] = [ops.copy(ops.convert_to_tensor(part, self.variable_dtype)) for part in pending]
            if len(pending) > 1:
                pending[:] = [ops.concatenate(pending)]
            return pending[0]

        weight = self.add_weight(shape, initializer, name=name, autocast=False)
        pending.clear()
        return weight

    def _own(self, weight: keras.Variable) -> np.ndarray:
        return np.asarray(weight.numpy(), np.float32)

    @property
    def variables(self) -> list[Any]:
        """Keras's `export` would write each weight twice: as its variable, and as the TensorFlow one inside."""
        frame: Any = sys._getframe(1)
        while frame and frame.f_code.co_name.endswith(("variables", "<listcomp>")):
            frame = frame.f_back
        if frame and frame.f_code.co_name == "_backend_track_layer" and keras.backend.backend() == "tensorflow":
            return [getattr(variable, "_value", variable) for variable in super().variables]
        return super().variables


class Dense(Part):
    """The layers `names` side by side, as one product."""

    def __init__(
        self, source: Source, names: Sequence[str], inputs: int, outputs: int, bias: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._names, each = tuple(names), outputs // len(names)
        kernels = [source.read(f"{name}.weight", (each, inputs)).T for name in names]
        self.kernel, self.bias = self._weight("kernel", np.concatenate(kernels, axis=1)), None
        if bias:
            self.bias = self._weight(
                "bias", np.concatenate([source.read(f"{name}.bias", (each,), 0) for name in names])
            )

    def apply(self, values: Any) -> Any:
        product = ops.matmul(cast(values, self.compute_dtype), cast(self.kernel, self.compute_dtype))
        return product if self.bias is None else ops.add(product, cast(self.bias, self.compute_dtype))

    def stored(self) -> Stored:
        for suffix, weight in (("weight", self.kernel), ("bias", self.bias)):
            if weight is not None:
                parts = np.split(self._own(weight).T, len(self._names))
                yield from ((f"{name}.{suffix}", part) for name, part in zip(self._names, parts, strict=True))


class Norm(Part):
    def __init__(self, source: Source, stored_name: str, width: int, epsilon: float, bias: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._stored_name, self._epsilon = stored_name, epsilon
        self.scale = self._weight("scale", source.read(f"{stored_name}.weight", (width,), 1))
        self.bias = self._weight("bias", source.read(f"{stored_name}.bias", (width,), 0)) if bias else None

    def apply(self, values: Any) -> Any:
        values = cast(values, self.exact_dtype)
        centered = values - ops.mean(values, axis=-1, keepdims=True)
        inverse_spread = ops.rsqrt(ops.mean(ops.square(centered), axis=-1, keepdims=True) + self._epsilon)
        scaled = centered * inverse_spread * cast(self.scale, self.exact_dtype)
        return scaled if self.bias is None else ops.add(scaled, cast(self.bias, self.exact_dtype))

    def stored(self) -> Stored:
        yield f"{self._stored_name}.weight", self._own(self.scale)
        if self.bias is not None:
            yield f"{self._stored_name}.bias", self._own(self.bias)


class Table(Part):
    """An embedding, or a bias for each token. Rows beyond the stored `shape` start near the mean of the others."""

    def __init__(self, source: Source, stored_name: str, shape: Sequence[int], rows: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._stored_name = stored_name
        self.table = self._weight("table", _grown(source.read(stored_name, shape, None if shape[1:] else 0), rows))

    def apply(self, indices: Any, fixed_row: int | None = None) -> Any:
        rows = cast(ops.take(self.table, indices, axis=0), self.exact_dtype)
        return (
            rows
            if fixed_row is None
            else ops.where(ops.expand_dims(indices, -1) == fixed_row, ops.stop_gradient(rows), rows)
        )

    def stored(self) -> Stored:
        yield self._stored_name, self._own(self.table)


def _grown(values: np.ndarray, rows: int) -> np.ndarray:
    if rows <= len(values):
        return values
    new = values.mean(axis=0, dtype=np.float32) + random_weights((rows - len(values), *values.shape[1:]))
    return np.concatenate([values, new.astype(values.dtype)])


class Dropout(Part):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._seeds = keras.random.SeedGenerator()

    def apply(self, values: Any, rate: float, training: bool | None) -> Any:
        return keras.random.dropout(values, rate, seed=self._seeds) if training and rate else values
