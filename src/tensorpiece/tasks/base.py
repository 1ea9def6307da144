"""The base of the task models: a `Model` with an encoder, a head, a preprocessor and an objective."""

import inspect
import json
import math
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.checkpoints.writing import Contents, writing_adapter, writing_checkpoint
from tensorpiece.common import configs, exporting, internals, variables
from tensorpiece.common.arguments import one_of, refuse_unknown
from tensorpiece.common.files import Location
from tensorpiece.common.graph import no_autograph
from tensorpiece.common.layer import TakesText
from tensorpiece.common.strings import declares_texts_per_row
from tensorpiece.common.types import AnyTensor, Json, Nest, NumberLike, Store, TextLike
from tensorpiece.encoder.inputs import refuse_unread_inputs
from tensorpiece.encoder.layer import Encoder, backbone_of, contents_of
from tensorpiece.model import gradients
from tensorpiece.model import optimizer as optimizers
from tensorpiece.model.base import Model
from tensorpiece.model.steps import Logs
from tensorpiece.networks.backbone import Backbone, Mode, Tokens
from tensorpiece.networks.blocks.base import Block, Scope
from tensorpiece.networks.heads import Head
from tensorpiece.networks.tensors import Tensor
from tensorpiece.networks.weight_store import Reader, Weights
from tensorpiece.tasks import losses, metrics, options
from tensorpiece.tasks.inference import Served, in_slices, rows_that_fit
from tensorpiece.tasks.losses import LossLike
from tensorpiece.tasks.objective import Objective
from tensorpiece.tasks.preprocessor import TaskPreprocessor
from tensorpiece.tasks.serving import Request, Server
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.outputs import TOKEN_OUTPUTS


class TaskModel(TakesText, internals.SavesPlainVariables, Model):
    """A subclass makes its `_task_preprocessor`, its `_objective` and its head, and has `_outputs` and `_serve`."""

    task: ClassVar[str] = ""
    input_names: ClassVar[tuple[str, ...]] = ("text",)
    _is_portable: ClassVar[bool] = False  # Whether its preprocessor and its `_serve` take `TextBytes`.
    _followed_options: ClassVar[options.Followed] = options.USUAL
    _declares_inputs = True
    _task_preprocessor: TaskPreprocessor
    _objective = Objective()
    _head: Head
    _head_weights: Weights

    def __init__(self, encoder: Encoder, tied: bool = True, **kwargs: Any) -> None:
        if not isinstance(encoder, Encoder):
            raise TypeError(f"Make a {type(self).__name__} with `from_pretrained`.")
        super().__init__(check_padding=False, **kwargs)  # The networks never read padding.
        self.encoder = encoder
        self.built = True
        self._tied = tied  # Whether a head that scores the vocabulary does so with the embedding.
        self._server = Server(self._serve, encoder)
        self._untracked = SimpleNamespace(batch_metrics=[])
        internals.take_inputs_as_they_come(self)

    def _add_head(self, outputs: int | None, read: Reader | None) -> None:
        """The family's head for this task. With `outputs` of None it scores the vocabulary."""
        network = self._backbone.network
        scope = Scope(self.compute_dtype) / "head"
        self._head = Head(scope, network.heads[self.task], network.width, outputs, network.embedding, self._tied)
        self._add_head_weights(scope.blocks.values(), read)

    def _add_head_weights(self, blocks: Iterable[Block], read: Reader | None) -> None:
        self._head_weights = Weights(blocks, read, self.name, name="head", dtype=self.dtype_policy)
        if not self.trainable:
            self._head_weights.trainable = False
        if self._backbone.is_int8:
            self._quantize_head()

    @property
    def _backbone(self) -> Backbone:
        return backbone_of(self.encoder)

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer of its network, which is the attribute `encoder`."""
        return self.encoder.tokenizer

    # Calling

    @no_autograph
    def __call__(
        self,
        inputs: TextLike | Mapping[str, TextLike | NumberLike] | None = None,
        text_pair: TextLike | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Runs the network and the head. For answers, use `infer`.

        Args:
            inputs: Texts, or a tokenizer's output.
            text_pair: The second text of each pair.
            **kwargs: A tokenizer's output as keywords, and `training`.

        Returns:
            Logits, or for a `TextEmbedder` vectors. Each model's class gives their shape.
        """
        kwargs.pop("mask", None)
        preprocessor = self._task_preprocessor
        if inputs is None:
            names = [name for name in kwargs if name not in ("training", "keeps_row_axis")]
            refuse_unread_inputs(names, preprocessor.id_keys, type(self).__name__)
            refuse_unknown(names, (*preprocessor.all_text_keys, *preprocessor.id_keys, *TOKEN_OUTPUTS))
            inputs = {name: kwargs.pop(name) for name in names}
            if text_pair is not None:
                keys = preprocessor.all_text_keys
                inputs[keys[-1] if len(keys) > 1 else "text_pair"] = text_pair
        elif text_pair is not None:
            inputs = (inputs, text_pair)
        named = preprocessor.call_inputs(inputs)
        if isinstance(named, Mapping) and declares_texts_per_row(named.get(preprocessor.text_keys[0])):
            kwargs["keeps_row_axis"] = True
        return super().__call__(named, **kwargs)

    @no_autograph
    def call(
        self, inputs: Mapping[str, AnyTensor], training: bool | None = None, keeps_row_axis: bool = False
    ) -> Tensor:
        """Keras runs this in a call, once the arguments are tensors."""
        tokens = self._tokenize(inputs, keeps_row_axis)
        shape = ops.shape(tokens["input_ids"])
        mode = Mode(training=bool(training))
        if len(shape) == 2:
            return self._outputs(tokens, mode)
        count = math.prod(shape[:-1])
        outputs = self._outputs(
            {name: ops.reshape(each, (count, ops.shape(each)[-1])) for name, each in tokens.items()}, mode
        )
        return ops.reshape(outputs, (*shape[:-1], *ops.shape(outputs)[1:]))

    def _tokenize(self, named: Mapping[str, Tensor], keeps_row_axis: bool = False) -> Tokens:
        if not keeps_row_axis:
            return self._task_preprocessor.tokens(named)
        # A tokenizer reads `[rows, 1]` as a column of texts, and keeps all axes of `[1, rows, 1]`.
        tokens = self._task_preprocessor.tokens({name: texts[None] for name, texts in named.items()})
        return {name: values[0] for name, values in tokens.items()}

    def _outputs(self, tokens: Tokens, mode: Mode) -> Tensor:
        """Logits or vectors for `[rows, length]` ids. By default, the head's logits for each token."""
        return self._head(self._backbone.states(tokens, mode), self._backbone.dropout(mode))

    # Compiling

    def compile(
        self,
        optimizer: str | keras.Optimizer | None = optimizers.DEFAULT,
        loss: LossLike = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """Configures the model for training. It needs no arguments.

        Args:
            optimizer: A Keras optimizer or its name. By default it is AdamW at a rate for fine-tuning.
            loss: A Keras loss or its name, which gets logits. By default it is the task's.
            *args: The further arguments of `keras.Model.compile`. By default `metrics` is the task's.
            **kwargs: The same, by name.

        Raises:
            ValueError: If the loss or a metric has no meaning for this task.
        """
        arguments = inspect.signature(keras.Model.compile).bind(self, optimizer, loss, *args, **kwargs).arguments
        del arguments["self"]
        name = type(self).__name__
        arguments["loss"] = self._objective.resolved_loss(loss, name)
        arguments["metrics"] = self._objective.resolved_metrics(arguments.get("metrics"), name)
        if arguments.get("weighted_metrics") is not None:
            arguments["weighted_metrics"] = self._objective.resolved_metrics(arguments["weighted_metrics"], name)
        batch_metrics = [
            (metric, kind == "weighted_metrics")
            for kind in ("metrics", "weighted_metrics")
            for metric in arguments.get(kind) or ()
            if isinstance(metric, metrics.BatchMetric)
        ]
        if arguments.get("jit_compile") is True:
            if batch_metrics:
                raise ValueError(
                    f"The metric {batch_metrics[0][0].name!r} can't run under XLA. Drop `jit_compile=True`."
                )
            self.encoder.supports_jit = True
        if self._backbone.is_int8:  # It can only be evaluated, and an optimizer's slots would make its files larger.
            arguments["optimizer"] = None
        super().compile(**arguments)
        self._untracked.batch_metrics = batch_metrics
        if self.optimizer is not None:
            variables.store_slots_by_name(self.optimizer, (self.encoder.name, self.name))

    # What `Model` asks of a subclass

    def _preprocessor(self) -> TaskPreprocessor:
        return self._task_preprocessor.for_objective(
            bool(self._untracked.batch_metrics), not losses.is_sparse(self.loss)
        )

    def _input_signature(self) -> dict[str, tf.TensorSpec]:
        return {name: tf.TensorSpec([None], tf.string, name) for name in self.input_names}

    def _trains_pretrained_weights(self) -> bool:
        """A head and adapters have the network's rate, so that the network may be thawed later."""
        return contents_of(self.encoder).origin.pretrained

    def _forward(self, x: Nest, training: bool) -> Tensor:
        if training or not self._untracked.batch_metrics:
            return super()._forward(x, training)
        # A metric sees all windows of its examples at once, so the network takes a few at a time.
        count, width = tf.unstack(tf.shape(x["input_ids"])[:2])
        lengths = tf.fill([count], width)

        def run(start: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
            return tf.cast(self({name: each[start:stop] for name, each in x.items()}, training=False), tf.float32)

        return in_slices(run, count, lambda start: rows_that_fit(lengths, start))

    def make_train_function(self, force: bool = False) -> None:
        """As Keras's. A model in int8 is refused."""
        self._backbone.require_floats("fit")
        super().make_train_function(force)

    def compute_loss(
        self,
        x: Nest = None,
        y: Nest = None,
        y_pred: Nest = None,
        sample_weight: Tensor | None = None,
        training: bool = True,
    ) -> Tensor:
        """As Keras's, with the labels laid out as the task's loss takes them."""
        return super().compute_loss(x, *self._objective.for_loss(self.loss, x, y, y_pred, sample_weight), training)

    def compute_metrics(self, x: Nest, y: Nest, y_pred: Nest, sample_weight: Tensor | None = None) -> Logs:
        """As Keras's, with the labels laid out as the task's metrics take them."""
        if self._untracked.batch_metrics:
            # An example's windows may be on several replicas. Each then counts them all, which changes no ratio.
            tokens, targets, logits, weights = gradients.of_all_replicas((x, y, y_pred, sample_weight))
            for metric, is_weighted in self._untracked.batch_metrics:
                metric.update_from_batch(tokens, targets, logits, weights if is_weighted else None)
        return super().compute_metrics(x, *self._objective.for_metrics(x, y, y_pred, sample_weight))

    # Changing the network

    def enable_lora(self, rank: int, alpha: float | None = None, targets: Iterable[str] | str | None = None) -> None:
        """Adds LoRA adapters. Only they and a head for labels train. Compile the model afterwards.

        Args:
            rank: The rank of the adapters.
            alpha: Their change is multiplied by `alpha / rank`. By default it is the rank.
            targets: The ends of modules' names in the checkpoint, as in PEFT. By default they are the queries and the
                values.
        """
        self.encoder.enable_lora(rank, alpha, targets)
        for block in self._vocabulary_layers():  # As in PEFT, and as where that layer is the embedding.
            for variable in block.variables.values():
                variable.trainable = False
        arguments = self._compiled.arguments
        if arguments and self.optimizer is not None and self.optimizer.built:
            optimizer = arguments["optimizer"]  # Its slots are for other weights.
            self.compile(**arguments | {"optimizer": type(optimizer).from_config(optimizer.get_config())})

    def quantize(self, mode: str = "int8", **kwargs: Any) -> None:
        """Stores the embeddings and the weights of the matrix products in int8.

        `infer` and `export` then have `jit_compile=True` by default. The model can no longer be trained, or written as
        a checkpoint.

        Args:
            mode: Only `"int8"`.
            **kwargs: Keras's further arguments, which must have their defaults.

        Raises:
            ValueError: For any other mode.
        """
        one_of("mode", mode, ("int8",))
        config = kwargs.get("config")
        default = keras.quantizers.Int8QuantizationConfig()
        if isinstance(config, type(default)) and config.get_config() == default.get_config():
            del kwargs["config"]  # Keras 3.15 adds this default to each call.
        if others := [name for name, value in kwargs.items() if name != "verbose" and value is not None]:
            raise ValueError(f"A {type(self).__name__} is quantized whole, and takes no `{others[0]}`.")
        self._backbone.to_int8()
        self._quantize_head()
        if self._compiled.arguments:
            self.compile(**self._compiled.arguments)

    def _quantize_head(self) -> None:
        """Only an output layer for the whole vocabulary is large enough to matter."""
        self._head_weights.to_int8(self._vocabulary_layers())
        for variable in self._head_weights.weights:
            variable.trainable = False

    def _vocabulary_layers(self) -> list[Block]:
        """The head's output layer, if it scores the vocabulary and isn't the embedding."""
        rows = self._backbone.network.embedding.rows
        return [block for block in self._head_weights.blocks if getattr(block, "outputs", 0) == rows]

    # Answering

    def _serve(self, request: Request, inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
        """The answers for vectors of strings, in a graph. `settings["rows"]` has their numbers in the whole request."""
        raise NotImplementedError

    def _destination(self, *arguments: Any) -> exporting.Destination:
        destination = exporting.destination(*arguments)
        if not self._is_portable:
            destination.require_default(f"a {type(self).__name__}")
        return destination

    def _request(self, inputs: Iterable[str], jit_compile: bool | None, static: Hashable = None) -> Request:
        if jit_compile is None:
            jit_compile = self._backbone.is_int8  # Without XLA, int8 products are slower than floats.
        return Request(tuple(inputs), one_of("jit_compile", jit_compile, (True, False)), static)

    # Saving

    def save_pretrained(self, folder: Location) -> None:
        """Writes a checkpoint that `from_pretrained` and transformers on PyTorch both load.

        `from_pretrained` gives the same model with its settings. LoRA is merged. The files of an earlier checkpoint
        that would be read in its place are removed.

        Args:
            folder: A local folder, or any address of `tf.io.gfile`.
        """
        with writing_checkpoint(folder, self._contents()) as new:
            self._write_more(new)

    def save_adapter(self, folder: Location, base: str | None = None) -> None:
        """Writes the LoRA adapters and the head as PEFT does.

        Args:
            folder: A local folder, or any address of `tf.io.gfile`.
            base: The name of the base checkpoint. Pass it if the base has moved, or if it was a local folder and the
                model comes from a `.keras` file.

        Raises:
            ValueError: If there are no adapters, or the base isn't known.
        """
        with writing_adapter(folder, self._contents(), base) as new:
            self._write_more(new)

    def _contents(self) -> Contents:
        self._backbone.require_floats("save_pretrained")
        weights = list(self._head.checkpoint_weights(self._head_weights.values()))
        config = self._head_config() | ({} if self._tied else self._backbone.network.untied_settings())
        return contents_of(self.encoder)._replace(task=self.task, head=weights, head_config=config)

    def _head_config(self) -> Json:
        """What config.json says of the head."""
        return {}

    def _write_more(self, folder: Path) -> None:
        """Writes the files that the task has beyond those of transformers."""

    def save_own_variables(self, store: Store) -> None:
        """Writes its part of a weight file."""
        variables.save_by_name(self._head_weights.by_name(), store, self._weight_metadata())

    def load_own_variables(self, store: Store) -> None:
        """Reads its part of a weight file."""
        variables.load_by_name(self, self._head_weights.by_name(), store, self._weight_metadata())

    def _weight_metadata(self) -> Json:
        """The settings under which the same weights would give other answers."""
        return {}

    def get_config(self) -> dict[str, Any]:
        """Gives the config from which `from_config` makes the same object."""
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "format_version": configs.FORMAT_VERSION,
            "encoder": keras.saving.serialize_keras_object(self.encoder),
            "tied": self._tied,
            "frozen": self._head_weights.frozen(),
            "settings": json.dumps(self._settings()),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: dict[str, Any] | None = None) -> Self:
        """Makes the object from its config, which may be of an earlier format."""
        arguments = configs.migrated(config, cls.__name__)
        for name in ("encoder", "dtype"):
            arguments[name] = keras.saving.deserialize_keras_object(arguments.get(name), custom_objects)
        with configs.reading(cls.__name__):
            frozen = arguments.pop("frozen")
            settings = json.loads(arguments.pop("settings"))
            model = cls(tied=arguments.pop("tied"), **arguments, **settings)
            if settings.keys() != model._settings().keys():
                raise ValueError(f"it has the settings {list(settings)}")
            model._head_weights.restore_frozen(variables.frozen_names(frozen, list(model._head_weights.by_name())))
        return model

    def _settings(self) -> Json:
        """The constructor's own arguments."""
        return {}
