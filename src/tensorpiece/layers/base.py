"""What the layers have in common."""

import dataclasses
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from tensorpiece import internals, storage
from tensorpiece.options import Options
from tensorpiece.running.runner import runner_for
from tensorpiece.spec import Spec

LAYER_ARGUMENTS = ("name", "dtype", "trainable")
KERAS_CALL_ARGUMENTS = ("training", "mask")


class Definition(NamedTuple):
    """All that a tokenizer layer is."""

    spec: Spec
    options: Options


def pop_arguments(arguments: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: arguments.pop(name) for name in names if name in arguments}


class VersionedLayer(keras.layers.Layer):
    """A layer that takes TensorFlow tensors as they come, on any backend, and versions its config."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False  # XLA compiles neither string ops nor shapes that depend on values.
        internals.take_inputs_as_they_come(self)
        self.built = True

    def get_config(self) -> dict[str, Any]:
        policy = keras.dtype_policies.serialize(self.dtype_policy)
        common = {"name": self.name, "trainable": self.trainable, "dtype": policy}
        return common | {"format_version": storage.FORMAT_VERSION} | self._settings()

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        settings = storage.migrated(config, cls.__name__)
        nested = [name for name, value in settings.items() if isinstance(value, dict) and "class_name" in value]
        # What goes wrong with these, such as a class that isn't registered, has a message of its own.
        settings |= {name: keras.saving.deserialize_keras_object(settings[name]) for name in nested}
        with storage.reading(cls.__name__):
            return cls._from_settings(settings)

    def _trace_output_spec(self, *inputs: Any) -> Any:
        """The symbolic outputs of `call`, found by tracing it. Keras's own tracing drops raggedness."""

        def to_spec(value: keras.KerasTensor) -> tf.TypeSpec:
            if value.ragged:
                return tf.RaggedTensorSpec(value.shape, value.dtype, ragged_rank=1)
            return tf.TensorSpec(value.shape, value.dtype)

        def to_symbolic(value: Any) -> keras.KerasTensor:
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


def _role_id(role: str) -> property:
    return property(lambda layer: layer._spec.roles.get(role), doc=f"The {role} token's id, or None.")


class SpecLayer(VersionedLayer):
    """A layer that is a spec and its options."""

    def __init__(self, definition: Definition, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        spec, options = definition
        options.check(spec)
        self._spec, self._options, self._runner = spec, options, runner_for(spec)

    pad_token_id = _role_id("pad")
    unk_token_id = _role_id("unk")
    cls_token_id = _role_id("cls")
    sep_token_id = _role_id("sep")
    mask_token_id = _role_id("mask")
    bos_token_id = _role_id("bos")
    eos_token_id = _role_id("eos")

    @property
    def vocab_size(self) -> int:
        """One more than the highest id, added tokens included: the rows that an embedding needs."""
        return self._spec.vocab_size

    @property
    def max_length(self) -> int | None:
        return self._options.max_length

    def _settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self._options) | {"spec": storage.pack(self._spec)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        spec = storage.unpack(settings.pop("spec"))
        return cls._from_definition(Definition(spec, storage.options_from(settings)), settings)

    @classmethod
    def _from_definition(cls, definition: Definition, arguments: dict[str, Any]) -> Self:
        return cls(definition, **arguments)


def definition_of(layer: SpecLayer) -> Definition:
    """For the rest of this package. It is no method, so that users don't come to rely on it."""
    return Definition(layer._spec, layer._options)
