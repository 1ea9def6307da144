"""What all our layers have in common."""

from typing import Any, Self

import keras
import tensorflow as tf

from tensorpiece.common import configs, internals
from tensorpiece.common.arguments import one_of
from tensorpiece.common.types import AnyTensor, Nest

LAYER_ARGUMENTS = ("name", "dtype", "trainable")
KERAS_CALL_ARGUMENTS = ("training", "mask")


class TakesText:
    """For a layer that may come first in a `Sequential` with no `Input`, which takes its dtype for the input's."""

    dtype_policy: keras.DTypePolicy

    @property
    def compute_dtype(self) -> str:
        return "string" if internals.is_asked_by_sequential() else self.dtype_policy.compute_dtype


class TrainableMixin:
    """`trainable = True` thaws all weights. Keras would skip it if the layer itself is trainable already."""

    def __setattr__(self, name: str, value: object) -> None:
        if name == "trainable":
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)


class VersionedLayer(keras.layers.Layer):
    """A layer that takes TensorFlow tensors as they come, on any backend, and versions its config."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False  # XLA compiles neither string ops nor shapes that depend on values.
        internals.take_inputs_as_they_come(self)
        self.built = True

    @property
    def output(self) -> Nest:
        """The symbolic outputs of the first call, or of a later one whose arguments asked for more.

        When Keras makes a Functional model, it takes no call of a layer to have more outputs than these.
        """
        first = super().output
        most = max(internals.outputs_of_calls(self), key=len)
        return most if len(most) > len(keras.tree.flatten(first)) else first

    def get_config(self) -> dict[str, Any]:
        """Gives the config from which `from_config` makes the same object."""
        policy = keras.dtype_policies.serialize(self.dtype_policy)
        common = {"name": self.name, "trainable": self.trainable, "dtype": policy}
        return common | {"format_version": configs.FORMAT_VERSION} | self._settings()

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Makes the object from its config, which may be of an earlier format."""
        settings = configs.migrated(config, cls.__name__)
        nested = [name for name, value in settings.items() if isinstance(value, dict) and "class_name" in value]
        # What goes wrong with these, such as a class that isn't registered, has a message of its own.
        settings |= {name: keras.saving.deserialize_keras_object(settings[name]) for name in nested}
        with configs.reading(cls.__name__):
            return cls._from_settings(settings)

    def _trace_output_spec(self, *inputs: AnyTensor) -> Nest:
        """The symbolic outputs of `call`, found by tracing it. Keras's own tracing drops raggedness."""

        def to_spec(value: keras.KerasTensor) -> tf.TypeSpec:
            if value.ragged:
                return tf.RaggedTensorSpec(value.shape, value.dtype, ragged_rank=1)
            return tf.TensorSpec(value.shape, value.dtype)

        def to_symbolic(value: AnyTensor | tf.TypeSpec) -> keras.KerasTensor:
            ragged = isinstance(value, tf.RaggedTensor | tf.RaggedTensorSpec)
            return keras.KerasTensor(tuple(value.shape), value.dtype.name, ragged=ragged)

        specs = tf.nest.map_structure(lambda value: None if value is None else to_spec(value), inputs)
        graph = tf.function(lambda *values: self.call(*values), autograph=False).get_concrete_function(*specs)
        return tf.nest.map_structure(to_symbolic, graph.structured_outputs)

    def _settings(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(**settings)


def chosen_output(outputs: dict[str, Any], name: str | None) -> Nest:
    """All outputs, or with a layer's `output=` only that one."""
    return outputs if name is None else outputs[one_of("output", name, outputs)]
