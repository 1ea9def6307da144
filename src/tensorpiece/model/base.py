"""`Model`, for subclassing and as `Model(inputs, outputs)`."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, cast

import keras
import tensorflow as tf

from tensorpiece.common import exporting, internals
from tensorpiece.common.files import Location
from tensorpiece.common.graph import plain_python
from tensorpiece.common.layer import Thaws
from tensorpiece.encoder.text_network import TextNetwork
from tensorpiece.model import labels
from tensorpiece.model.inputs import SeenInputs, as_call_inputs, is_list_of_inputs
from tensorpiece.model.nest_parser import NestParser
from tensorpiece.model.parser import Examples, Parser
from tensorpiece.model.saving import readable, restoring_on_failure, write_whole
from tensorpiece.model.splitting import SplitModel, Tokenized
from tensorpiece.model.trainer import Trainer, TrainingState
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.portable.text_bytes import TextBytes
from tensorpiece.tokenizer.portable.tokenizer import not_portable
from tensorpiece.tokenizer.warmup import warmup_requests

# A subclass that has one of these of its own gets the texts in it, so they aren't tokenized ahead.
_METHODS_THAT_SEE_INPUTS = ("call", "train_step", "test_step", "predict_step", "compute_loss", "compute_metrics")


@keras.saving.register_keras_serializable(package="tensorpiece")
class Model(Thaws, Trainer):
    """A `keras.Model` that takes text. Subclass it, or make one with `Model(inputs, outputs)`.

    `fit`, `evaluate` and `predict` take lists, pandas, dicts of columns, and datasets that are batched or not.
    `export` needs no signature.

    >>> import keras
    >>> text = keras.Input((), dtype="string", name="text")
    >>> ids = Tokenizer.from_vocab(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "tea"], output="input_ids")(text)
    >>> Model(text, keras.layers.Embedding(5, 8)(ids)).predict(["tea", "tea tea"], verbose=0).shape
    (2, 4, 8)
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if internals.has_inputs_and_outputs(args, kwargs):
            return super().__new__(FunctionalModel if cls is Model else cls, *args, **kwargs)
        # A layer keeps its arguments for `get_config`. `keras.Model` drops them, and would store their defaults.
        return keras.layers.Layer.__new__(cls, *args, **kwargs)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if internals.has_inputs_and_outputs(args, kwargs) and not isinstance(self, FunctionalModel):
            # Keras would make every base of the subclass Functional, and with this one all other models too.
            for kind in type(self).__mro__:
                if Model in kind.__bases__:
                    kind.__bases__ = tuple(FunctionalModel if base is Model else base for base in kind.__bases__)
            FunctionalModel.__init__(cast(FunctionalModel, self), *args, **kwargs)
            return
        super().__init__(*args, **kwargs)
        self._training = TrainingState()
        self._seen_inputs = SeenInputs()

    @plain_python
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = tuple(map(as_call_inputs, args))
        outputs = super().__call__(*args, **kwargs)
        # Before Keras has loaded a model that holds this one, it calls that on floats.
        if len(args) == 1 and not (internals.in_symbolic_scope() and self._seen_inputs.first is not None):
            self._seen_inputs.note(args[0], is_call=True)
        return outputs

    # Training

    def _text_networks(self) -> list[TextNetwork]:
        return [layer for layer in internals.all_layers(self) if isinstance(layer, TextNetwork)]

    def _tokenizers(self) -> list[Tokenizer]:
        own = [layer for layer in internals.all_layers(self) if isinstance(layer, Tokenizer)]
        return own + [network.tokenizer for network in self._text_networks()]

    def _trains_pretrained_weights(self) -> bool:
        return any(network._trains_pretrained_weights() for network in self._text_networks())

    def _declared_inputs(self) -> Any:
        return None

    def _new_parser(self) -> Parser:
        needs_labels = getattr(self, "loss", None) is not None
        return NestParser(
            type(self).__name__, self._tokenizers(), self._declared_inputs(), self._seen_inputs.batched(), needs_labels
        )

    def _as_columns(self, x: Any, y: Any) -> tuple[Any, Any]:
        return tuple(x) if is_list_of_inputs(x) else x, y

    def _prepared(self, x: Any, training: bool) -> Any:
        self._seen_inputs.note(x, is_call=False)  # In a dataset's graph, the lengths that vary are open.
        return x

    # Saving

    def get_build_config(self) -> dict[str, Any] | None:
        if self._seen_inputs.first is None:
            return super().get_build_config()
        return {"seen_inputs": self._seen_inputs.to_json()}

    def build_from_config(self, config: dict[str, Any]) -> None:
        """Keras stores only shapes, and would call the model on floats."""
        if "seen_inputs" not in config:
            super().build_from_config(config)
            return
        self._seen_inputs.restore(config["seen_inputs"])
        placeholders = keras.tree.map_structure(
            lambda spec: keras.KerasTensor(tuple(spec.shape), spec.dtype.name), self._seen_inputs.first
        )
        internals.build_by_calling(self, placeholders)

    def save(self, filepath: Any, overwrite: bool = True, zipped: bool | None = None, **kwargs: Any) -> None:
        """As Keras's. If it fails or is interrupted, an earlier save there stays."""
        save = functools.partial(super().save, zipped=zipped, **kwargs)
        write_whole(save, filepath, overwrite, is_folder=zipped is not None and not zipped)

    def save_weights(self, filepath: Any, overwrite: bool = True, max_shard_size: float | None = None) -> None:
        """As Keras's. If it fails or is interrupted, earlier weights there stay."""
        save = functools.partial(super().save_weights, max_shard_size=max_shard_size)
        write_whole(save, filepath, overwrite, is_sharded=max_shard_size is not None)

    def load_weights(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        """As Keras's. If the file is refused, no weight changes."""
        with restoring_on_failure(self):
            super().load_weights(readable(filepath), *args, **kwargs)

    # Exporting

    def _export_inputs(self) -> Any:
        if self._seen_inputs.common is None:
            raise ValueError("This model has seen no inputs yet. Call it or fit it first, or pass `input_signature`.")
        return self._seen_inputs.signature()

    def export(
        self,
        path: Location | None = None,
        format: str | None = None,
        verbose: bool | None = None,
        input_signature: Any = None,
        *,
        portable: bool | None = None,
        warmup: bool = True,
        default_signature: str | None = None,
        filepath: Location | None = None,
    ) -> None:
        """Writes a SavedModel. Its signature is that of the inputs that the model has seen, with open lengths."""
        destination = exporting.destination(path, filepath, format, portable, warmup, default_signature, verbose)
        specs = [self._export_inputs()] if input_signature is None else _named(input_signature)
        if destination.is_portable:
            run, specs = self._without_tf_text(destination, specs)
        else:
            run = functools.partial(self, training=False) if internals.takes_training(self) else self
        flat_specs = tf.nest.flatten(specs)
        warmup = [exporting.request_with(texts, flat_specs) for texts in (["a"], ["a", "a"])]
        if tokenizers := self._tokenizers():
            warmup = warmup_requests(tokenizers[0], flat_specs)

        def serve(*inputs: Any) -> Any:
            outputs = run(*inputs)
            if isinstance(outputs, Mapping):
                return {"_".join(map(str, path)): values for path, values in keras.tree.flatten_with_path(outputs)}
            if destination.is_converted:  # The names that a SavedModel's signature gives them.
                return {f"output_{number}": values for number, values in enumerate(keras.tree.flatten(outputs))}
            return outputs

        children = tf.train.TrackableView(self).descendants()
        tables = [child for child in children if isinstance(child, tf.saved_model.experimental.TrackableResource)]
        with contextlib.ExitStack() as stack:
            for network in self._text_networks():
                stack.enter_context(network._exported_to(destination))
            exporting.write(destination, exporting.Signature(serve, specs, warmup, tries_warmup=True), resources=tables)

    def _without_tf_text(self, destination: exporting.Destination, specs: list[Any]) -> tuple[Callable[..., Any], Any]:
        """What a portable export runs, and its inputs."""
        raise not_portable("a subclassed model: it covers those that `Model(inputs, outputs)` makes")


@keras.saving.register_keras_serializable(package="tensorpiece")
class FunctionalModel(Model, internals.Functional):
    """What `Model(inputs, outputs)` makes. It tokenizes in tf.data, while the step before runs."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        is_plain = all(getattr(type(self), name) is getattr(FunctionalModel, name) for name in _METHODS_THAT_SEE_INPUTS)
        split = SplitModel(self)
        self._split = split if split.is_possible and is_plain else None

    @plain_python
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._split is not None and args and isinstance(args[0], Tokenized):
            return self._split.rest(args[0].tensors, **kwargs)
        return Trainer.__call__(self, *map(as_call_inputs, args), **kwargs)

    @property
    def jit_compile(self) -> bool:
        return super().jit_compile

    @jit_compile.setter
    def jit_compile(self, value: bool) -> None:
        takes_text = any(each.dtype == "string" for each in self.inputs)
        if not (value and takes_text) or self.distribute_strategy.num_replicas_in_sync > 1:
            keras.Model.jit_compile.fset(self, value)
        elif self._split is not None:
            internals.set_jit_compile(self)
        else:
            raise ValueError(
                "XLA can't compile strings, and this model can't be split at its tokens. Call the tokenizer or the "
                "encoder on the input itself, and not inside a layer or a step of your own. Or drop `jit_compile`."
            )

    def _declared_inputs(self) -> Any:
        return internals.input_structure(self)

    def _as_columns(self, x: Any, y: Any) -> tuple[Any, Any]:
        return _as_tuple(x, len(self.inputs)), _as_tuple(y, len(self.outputs))

    def _prepared(self, x: Any, training: bool) -> Any:
        return x if self._split is None else self._split.tokenize(x, training)

    def _step_inputs(self, parser: Parser, batch: Examples, class_weight: Any, training: bool) -> tuple[Any, ...]:
        x, *others = super()._step_inputs(parser, batch, class_weight, training)
        if self.jit_compile:
            others = tf.nest.map_structure(labels.padded, others)
        return x, *others

    def _without_tf_text(self, destination: exporting.Destination, specs: list[Any]) -> tuple[Callable[..., Any], Any]:
        split = self._split
        if split is None:
            raise not_portable("a model that can't be split at its tokens. Call the tokenizer on the input itself")
        for call in split.first_calls:
            layer = getattr(call.operation, "__self__", call.operation)
            if not isinstance(layer, Tokenizer | TextNetwork) and not getattr(layer, "_is_portable", False):
                raise not_portable(f"{type(layer).__name__} {layer.name!r} on strings")
        for spec in tf.nest.flatten(specs):
            if spec.dtype == tf.string and spec.shape[1:].as_list() not in ([], [1]):
                raise not_portable(f"several texts in a row of the input {spec.name!r}")
        are_texts = [spec.dtype == tf.string for spec in tf.nest.flatten(specs)]

        def run(*inputs: Any) -> Any:
            flat = [
                TextBytes(each if destination.is_converted else tf.reshape(each, [-1])) if is_text else each
                for each, is_text in zip(tf.nest.flatten(inputs), are_texts, strict=True)
            ]
            return self(split.tokenize_flat(flat, training=False), training=False)

        return run, tf.nest.map_structure(
            lambda spec: destination.text_spec(spec.name, spec.shape) if spec.dtype == tf.string else spec, specs
        )

    def _export_inputs(self) -> Any:
        structure = internals.input_structure(self)
        specs = [
            tf.TensorSpec(each.shape, each.dtype, path[-1] if path and isinstance(path[-1], str) else each.name)
            for path, each in keras.tree.flatten_with_path(structure)
        ]
        return keras.tree.pack_sequence_as(structure, specs)


def _as_tuple(data: Any, count: int) -> Any:
    """As in Keras, a list has an array for each of a model's several inputs or outputs."""
    if not isinstance(data, list) or len(data) != count or any(isinstance(row, tuple | Mapping) for row in data):
        return data
    return tuple(data) if count > 1 else data


def _named(input_signature: Any) -> list[Any]:
    """Keras's `input_signature` as `TensorSpec`s that all have names."""
    specs = [
        tf.TensorSpec(
            each.shape, each.dtype, each.name or (path[-1] if isinstance(path[-1], str) else f"input_{number}")
        )
        for number, (path, each) in enumerate(keras.tree.flatten_with_path(input_signature))
    ]
    return list(keras.tree.pack_sequence_as(input_signature, specs))
