"""The `KeepMask` layer."""

import functools
import inspect
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.common import internals
from tensorpiece.common.graph import checked, no_autograph
from tensorpiece.common.layer import KERAS_CALL_ARGUMENTS, VersionedLayer
from tensorpiece.common.types import AnyTensor, Nest
from tensorpiece.networks.tensors import Tensor
from tensorpiece.padding.cudnn import layers_on_cudnn, suits_cudnn, without_cudnn
from tensorpiece.padding.masks import WHERE_MASKS_COME_FROM, fits, zeroed

# A model's length is open while it is built, so a layer's output is worked out for this one.
_TRIAL_LENGTH = 1000


@keras.saving.register_keras_serializable(package="tensorpiece")
class KeepMask(VersionedLayer):
    """Wraps a layer that keeps the length, so that it gets zeros for padding and doesn't lose the mask.

    The layer gets its inputs with zeros at padding, and with their masks. The inputs keep their masks, whatever the
    layer does. The padding may be on either side. Wrap each convolution of a stack by itself. Zeros don't help a layer
    that counts positions, such as `AveragePooling1D`, and a `tp.Model` refuses that.

    Args:
        layer: Such as `Conv1D` with `padding="same"`, an RNN with `return_sequences=True`, `MultiHeadAttention` or
            `Add`.
        **kwargs: Keras's arguments for a layer, such as `name`.

    Examples:
        >>> convolution = tp.KeepMask(keras.layers.Conv1D(4, 3, padding="same"))
        >>> convolution(keras.ops.ones((1, 3, 2)), mask=keras.ops.array([[1, 1, 0]])).shape
        TensorShape([1, 3, 4])
    """

    def __init__(self, layer: keras.layers.Layer, **kwargs: Any) -> None:
        if not isinstance(layer, keras.layers.Layer):
            raise TypeError(f"KeepMask wraps a Keras layer, such as `keras.layers.Add()`. Received: {layer!r:.80}")
        super().__init__(**kwargs)
        self.layer = layer
        self.supports_jit = True  # Keras asks the wrapped layer too.
        # Otherwise Keras would warn that the mask is lost.
        layer.supports_masking = True
        for inner in internals.all_layers(layer):
            if isinstance(inner, keras.layers.Bidirectional):
                inner.forward_layer.supports_masking = inner.backward_layer.supports_masking = True
        if not self.trainable:
            layer.trainable = False

    @no_autograph
    def __call__(self, *args: Any, **kwargs: Any) -> Nest:
        """Calls the wrapped layer.

        Args:
            *args: Those of the layer.
            **kwargs: Those of the layer. `mask` replaces the mask of the first input.

        Returns:
            What the layer returns. The first output has the mask of the first argument. If that argument is a list, as
            for `Add`, it has the first mask in the list.

        Raises:
            ValueError: If no input has a mask, or the layer changes the length.
        """
        first_name = next(iter(inspect.signature(self.layer.call).parameters), "")
        if not args and first_name in kwargs:
            args = (kwargs.pop(first_name),)
        if hasattr(self.layer, "strides") and len(getattr(args[0], "shape", ())) == 3:  # A convolution, or pooling.
            rows, _, width = args[0].shape
            if self.layer.compute_output_shape((rows, _TRIAL_LENGTH, width))[1] != _TRIAL_LENGTH:
                raise ValueError(self._changes_the_length())
        # Keras refuses `**kwargs` that mix tensors and settings, so the tensors go in a dict of their own.
        names = [name for name in kwargs if name not in (*KERAS_CALL_ARGUMENTS, "named_tensors")]
        named_tensors = {name: kwargs.pop(name) for name in names if _holds_tensors(kwargs[name])}
        if named_tensors:
            kwargs["named_tensors"] = named_tensors
        return super().__call__(*args, **kwargs)

    @no_autograph
    def call(
        self,
        inputs: Nest,
        *args: Any,
        mask: Nest = None,
        training: bool | None = None,
        named_tensors: dict[str, Tensor] | None = None,
        **settings: Any,
    ) -> Nest:
        """Keras runs this in a call, once the arguments are tensors."""
        tensors = keras.tree.flatten((inputs, args, named_tensors))
        masks = {id(tensor): internals.get_keras_mask(tensor) for tensor in tensors if tensor is not None}
        for tensor, given in zip(keras.tree.flatten(inputs), keras.tree.flatten(mask), strict=False):
            if given is not None:
                masks[id(tensor)] = ops.cast(given, "bool")
        # Keras drops the masks when it traces a layer for its shapes.
        if all(each is None for each in masks.values()) and not internals.in_symbolic_scope():
            raise ValueError(f"No input of {self.name!r} has a mask to keep. {WHERE_MASKS_COME_FROM}")

        def masked_copy(tensor: Tensor) -> Tensor:
            """Attention deletes the masks of the tensors that it gets."""
            own_mask = masks.get(id(tensor))
            if own_mask is None:
                return tensor
            copy = zeroed(tensor, own_mask)
            internals.set_keras_mask(copy, own_mask)
            return copy

        copies, named_copies = keras.tree.map_structure(masked_copy, ((inputs, *args), named_tensors or {}))
        if training is not None and internals.takes_training(self.layer):
            settings["training"] = training
        output_mask = self.compute_mask(inputs, [masks.get(id(tensor)) for tensor in keras.tree.flatten(inputs)])
        call = functools.partial(self.layer, *copies, **named_copies, **settings)
        # Keras can't make weights inside a branch. An RNN that isn't built runs once without cuDNN.
        on_cudnn = layers_on_cudnn(self.layer)
        if not on_cudnn or output_mask is None or len(output_mask.shape) != 2:
            outputs = call()
        elif all(each.built for each in on_cudnn):
            outputs = tf.cond(suits_cudnn(output_mask), call, without_cudnn(self.layer)(call))
        else:
            outputs = without_cudnn(self.layer)(call)()
        if output_mask is not None:
            first = keras.tree.flatten(outputs)[0]
            internals.set_keras_mask(first, self._checked_against(first, output_mask))
        return outputs

    def _checked_against(self, output: Tensor, mask: Tensor) -> Tensor:
        problem = self._changes_the_length()
        if not fits(mask, output):
            raise ValueError(problem)
        if internals.is_compiling():  # There all shapes are known.
            return mask
        axis = len(mask.shape) - 1
        return checked(mask, tf.equal(tf.shape(output)[axis], tf.shape(mask)[axis]), problem)

    def _changes_the_length(self) -> str:
        return (
            f"KeepMask is for a layer that keeps the length, and {self.layer.name!r} changes it. Give a convolution "
            '`padding="same"` and no stride, and an RNN `return_sequences=True`. To pool, use `tp.Pooling`.'
        )

    def compute_mask(self, inputs: Nest, previous_mask: AnyTensor | None = None) -> Tensor | None:
        """Gives the output's Keras mask."""
        masks = keras.tree.flatten(previous_mask)
        if isinstance(self.layer, keras.layers.Attention):  # Its list has the queries, and then other sequences.
            masks = masks[:1]
        return next((ops.cast(mask, "bool") for mask in masks if mask is not None), None)

    def _settings(self) -> dict[str, Any]:
        return {"layer": keras.saving.serialize_keras_object(self.layer)}


def _holds_tensors(value: object) -> bool:
    return any(isinstance(each, keras.KerasTensor) or ops.is_tensor(each) for each in keras.tree.flatten(value))
