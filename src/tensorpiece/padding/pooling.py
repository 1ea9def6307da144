"""The `Pooling` layer."""

import math
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from tensorpiece.common import internals
from tensorpiece.common.arguments import one_of
from tensorpiece.common.graph import no_autograph
from tensorpiece.common.layer import VersionedLayer
from tensorpiece.networks.pooling import pool
from tensorpiece.networks.tensors import Tensor
from tensorpiece.padding.masks import WHERE_MASKS_COME_FROM, fits, zeroed

# Each mode's name in sentence-transformers.
_POOLINGS = {"mean": "mean", "max": "max", "first": "cls", "last": "lasttoken"}


@keras.saving.register_keras_serializable(package="tensorpiece")
class Pooling(VersionedLayer):
    """Makes one vector for each text from the vectors of its real tokens. The padding may be on either side.

    Args:
        mode: `"mean"`, `"max"`, `"first"` or `"last"`.
        **kwargs: Keras's arguments for a layer, such as `name`.

    Examples:
        >>> tp.Pooling("max")([[[-3.0], [-2.0], [0.0]]], mask=[[1, 1, 0]]).numpy().tolist()
        [[-2.0]]
    """

    def __init__(self, mode: str = "mean", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mode = one_of("mode", mode, _POOLINGS)
        self.supports_jit = True

    @no_autograph
    def __call__(self, inputs: Tensor | Mapping[str, Tensor], mask: Tensor | None = None, **kwargs: Any) -> Tensor:
        """Pools each text.

        Args:
            inputs: `[..., length, width]` vectors, or an `Encoder`'s dict.
            mask: `[..., length]`, and zero or false at padding. By default it is the Keras mask of `inputs`.
            **kwargs: Keras's arguments for a call.

        Returns:
            `[..., width]` vectors. A text with no token gives zeros.

        Raises:
            ValueError: If there is no mask.
        """
        if isinstance(inputs, Mapping):
            if "last_hidden_state" not in inputs:
                raise TypeError(
                    f"Pooling takes vectors, or an Encoder's dict. Received the keys {list(inputs)}. Put a "
                    "`tp.TokenEmbedding` between a tokenizer and it."
                )
            if mask is None or isinstance(mask, Mapping):  # `keras.Sequential` passes a mask for each key.
                mask = inputs.get("attention_mask")
            inputs = inputs["last_hidden_state"]
        if isinstance(inputs, list):
            inputs = ops.convert_to_tensor(inputs)
        if len(inputs.shape) < 3:
            raise ValueError(f"Pooling takes `[batch, length, width]` vectors. Received the shape {inputs.shape}.")
        if mask is not None:
            kwargs["mask"] = ops.convert_to_tensor(mask) if isinstance(mask, list) else mask
        return super().__call__(inputs, **kwargs)

    @no_autograph
    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        """Keras runs this in a call, once the arguments are tensors."""
        inputs = ops.convert_to_tensor(inputs)
        if mask is None:
            if not internals.in_symbolic_scope():
                raise ValueError(f"{self.name!r} got no mask, so it can't skip the padding. {WHERE_MASKS_COME_FROM}")
            mask = ops.ones(ops.shape(inputs)[:-1])  # Keras drops the masks when it traces a layer for its shapes.
        mask = ops.cast(mask, "bool")
        if len(mask.shape) != len(inputs.shape) - 1 or not fits(mask, inputs):
            raise ValueError(f"A mask of the shape {mask.shape} doesn't fit vectors of the shape {inputs.shape}.")
        states = zeroed(inputs, mask)
        if len(inputs.shape) == 3:
            return ops.cast(pool(_POOLINGS[self.mode], states, mask), self.compute_dtype)
        *leading, length, width = ops.shape(inputs)
        rows = (math.prod(leading), length)
        pooled = pool(_POOLINGS[self.mode], ops.reshape(states, (*rows, width)), ops.reshape(mask, rows))
        return ops.cast(ops.reshape(pooled, (*leading, width)), self.compute_dtype)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """Gives the output's shape, for a Functional model."""
        return (*input_shape[:-2], input_shape[-1])

    def compute_output_spec(self, inputs: keras.KerasTensor, mask: Tensor | None = None) -> keras.KerasTensor:
        """Gives the outputs' shapes and types, for a Functional model."""
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), self.compute_dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> None:
        """No length is left to mask."""

    def _settings(self) -> dict[str, Any]:
        return {"mode": self.mode}
