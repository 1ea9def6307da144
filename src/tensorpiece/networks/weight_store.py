"""The Keras layer that holds the variables of a set of blocks, by their stable names."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from tensorpiece.common import internals
from tensorpiece.common.types import Store
from tensorpiece.networks.blocks import int8
from tensorpiece.networks.blocks.base import Block
from tensorpiece.networks.blocks.embedding import Embedding
from tensorpiece.networks.blocks.linear import Linear

# The first value of a block's variable, by the variable's key.
Reader = Callable[[Block, str], np.ndarray]

_VALUES_AT_ONCE = 2**23
_NEW_WEIGHTS_SPREAD = 0.02


def random_weights(shape: tuple[int, ...], spread: float = _NEW_WEIGHTS_SPREAD) -> np.ndarray:
    return ops.convert_to_numpy(keras.initializers.RandomNormal(stddev=spread)(shape, "float32"))


class Weights(keras.layers.Layer):
    """Makes each variable that the blocks declare. Without `read` they are zeros, for a saved file to replace.

    Keras would store them by position, under the name of the attribute that holds this layer. So this layer stores
    nothing, and its owner stores `by_name`.
    """

    def __init__(self, blocks: Iterable[Block], read: Reader | None, owner_name: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.owner_name = owner_name
        self.built = True
        self.blocks = tuple(blocks)
        for block in self.blocks:
            for key, declared in block.declared.items():
                value = np.zeros(declared.shape, np.float32) if read is None else read(block, key)
                self.put(block, key, value, declared.trainable)

    def put(self, block: Block, key: str, value: np.ndarray, trainable: bool = True) -> None:
        """Gives a block a variable, in place of any that has this key."""
        dtype = "int8" if value.dtype == np.int8 else self.variable_dtype
        # A converted array holds its values twice, and a copy of it once. So a large table goes in parts.
        pending = np.array_split(value.astype(dtype, copy=False), max(1, value.size // _VALUES_AT_ONCE))

        def initializer(*_: Any, **__: Any) -> Any:
            pending[:] = [ops.copy(ops.convert_to_tensor(part, dtype)) for part in pending]
            if len(pending) > 1:
                pending[:] = [ops.concatenate(pending)]
            return pending[0]

        # The path is the owner and the stable name, whatever scope is open. An optimizer names its slots after it.
        *parents, last = block.name.split(".")
        with keras.name_scope(last, override_parent="/".join([self.owner_name, *parents])):
            variable = keras.Variable(initializer, value.shape, dtype, trainable, autocast=False, name=key)
        pending.clear()  # The variable keeps its initializer, which mustn't keep the array.
        block.variables[key] = variable
        internals.set_variable(self, f"_{block.name}.{key}".replace(".", "_"), variable)

    def by_name(self) -> dict[str, keras.Variable]:
        return {f"{block.name}.{key}": variable for block in self.blocks for key, variable in block.variables.items()}

    def frozen(self) -> list[str]:
        return [name for name, variable in self.by_name().items() if not variable.trainable]

    def restore_frozen(self, names: list[str]) -> None:
        variables = self.by_name()
        if unknown := set(names) - variables.keys():
            raise ValueError(f"it freezes weights that it doesn't have: {sorted(unknown)}")
        for name, variable in variables.items():
            variable.trainable = name not in names

    def values(self) -> Iterator[tuple[Block, str, np.ndarray]]:
        """Each declared weight in float32, with any LoRA merged into it."""
        for block in self.blocks:
            for key in block.declared:
                yield block, key, _merged(block) if key == "kernel" else _array(block, key)

    @contextlib.contextmanager
    def with_lora_merged(self) -> Iterator[None]:
        """While this lasts, each adapted block computes with one merged kernel."""
        with contextlib.ExitStack() as undo:
            for block in self.blocks:
                if isinstance(block, Linear) and block.adapters:
                    kernel = keras.Variable(_merged(block), dtype=self.variable_dtype, autocast=False)
                    undo.callback(setattr, block, "adapters", block.adapters)
                    undo.callback(setattr, block, "variables", block.variables)
                    block.adapters = []
                    block.variables = block.variables | {"kernel": kernel}
            yield

    def to_int8(self, blocks: Iterable[Block]) -> None:
        """Replaces the kernels and embeddings of these blocks. Any LoRA is merged first."""
        for block in blocks:
            if isinstance(block, Linear):
                key = "kernel"
                values, vectors = int8.quantized(_merged(block).T)
                self._drop_adapters(block)
            elif isinstance(block, Embedding):
                key = "embeddings"
                values, vectors = int8.quantized(_array(block, "embeddings"))
            else:
                continue
            self.put(block, key, values, trainable=False)
            for name, vector in vectors.items():
                self.put(block, name, vector, trainable=False)

    def _drop_adapters(self, block: Linear) -> None:
        for adapter in block.adapters:
            for key in (adapter.a, adapter.b):
                del block.variables[key]
                internals.remove_variable(self, f"_{block.name}.{key}".replace(".", "_"))
        block.adapters = []

    def save_own_variables(self, store: Store) -> None:
        pass

    def load_own_variables(self, store: Store) -> None:
        pass

    @property
    def variables(self) -> list[Any]:
        return internals.as_keras_exports_them(super().variables)


def _array(block: Block, key: str) -> np.ndarray:
    return np.asarray(block.variables[key].numpy(), np.float32)


def _merged(block: Block) -> np.ndarray:
    kernel = _array(block, "kernel")
    if isinstance(block, Linear) and block.adapters:
        kernel = kernel.copy()
        for adapter in block.adapters:
            kernel[:, adapter.start : adapter.stop] += (
                adapter.scale * _array(block, adapter.a) @ _array(block, adapter.b)
            )
    return kernel
