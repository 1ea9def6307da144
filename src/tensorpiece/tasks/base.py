"""The base of the task models: how they are called, trained, asked, exported and saved."""

import contextlib
import inspect
import json
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.batching.elements import map_elements
from tensorpiece.batching.token_accuracy import TokenAccuracy
from tensorpiece.checkpoints.writing import Contents, writing_adapter, writing_checkpoint
from tensorpiece.common import configs, internals, variables
from tensorpiece.common.arguments import one_of
from tensorpiece.common.columns import Column
from tensorpiece.common.files import staged_file
from tensorpiece.common.graph import plain_python, variables_outside_the_trace
from tensorpiece.encoder.layer import Encoder, backbone_of, contents_of
from tensorpiece.model import optimizer as optimizers
from tensorpiece.model.steps import takes_open_shapes, traced_once
from tensorpiece.networks.backbone import Backbone, Mode, Tokens
from tensorpiece.networks.blocks.base import Block, Scope
from tensorpiece.networks.config import Json
from tensorpiece.networks.heads import Head
from tensorpiece.networks.tensors import Tensor
from tensorpiece.networks.weight_store import Reader, Weights
from tensorpiece.tasks import calls, datasets, losses, metrics
from tensorpiece.tasks.inference import Answers, Served, run_by_length
from tensorpiece.tasks.parser import Examples, Parser
from tensorpiece.tasks.serving import Graphs, Request, texts_to_infer
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.options import IGNORED_LABEL

Location = str | os.PathLike[str]


class TaskModel(keras.Model):
    """A subclass makes its `_parser` and its head, and gives `_outputs` for ids and `_serve` for answers."""

    task: ClassVar[str] = ""
    input_names: ClassVar[tuple[str, ...]] = ("text",)
    _parser: Parser
    _head: Head
    _head_weights: Weights
    train_function: Any  # Keras sets these two: None, until a step is made.
    test_function: Any

    def __init__(self, encoder: Encoder, tied: bool = True, **kwargs: Any) -> None:
        if not isinstance(encoder, Encoder):
            raise TypeError(f"Make a {type(self).__name__} with `from_pretrained`.")
        super().__init__(**kwargs)
        self.encoder = encoder
        self.built = True
        self._tied = tied  # Whether a head that scores the vocabulary does so with the embedding.
        self._graphs = Graphs(self._serve)
        # In a namespace, so that Keras doesn't track what is in it.
        self._training = SimpleNamespace(arguments=None, batch_metrics=[], traced_for=None)
        internals.take_inputs_as_they_come(self)

    def _add_head(self, outputs: int | None, read: Reader | None) -> None:
        """The family's head for this task. With `outputs` of None it scores the vocabulary."""
        network = self._backbone.network
        scope = Scope(self.compute_dtype) / "head"
        self._head = Head(scope, network.heads[self.task], network.width, outputs, network.embedding, self._tied)
        self._add_head_weights(scope.blocks.values(), read)

    def _add_head_weights(self, blocks: Iterable[Block], read: Reader | None) -> None:
        self._head_weights = Weights(blocks, read, name="head", dtype=self.dtype_policy)
        if not self.trainable:
            self._head_weights.trainable = False
        if self._backbone.is_int8:
            self._quantize_head()

    @property
    def _backbone(self) -> Backbone:
        return backbone_of(self.encoder)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.encoder.tokenizer

    # Calling

    @plain_python
    def __call__(self, inputs: Any = None, text_pair: Any = None, **kwargs: Any) -> Any:
        """Takes texts, texts and their pairs, or a tokenizer's output."""
        kwargs.pop("mask", None)
        if inputs is None:
            inputs = {name: kwargs.pop(name) for name in self.input_names if name in kwargs}
            if text_pair is not None:
                inputs["text_pair"] = text_pair
        elif text_pair is not None:
            inputs = (inputs, text_pair)
        return super().__call__(self._as_tensors(inputs), **kwargs)

    def _as_tensors(self, inputs: Any) -> Any:
        return calls.as_tensors(self._parser, inputs)

    @plain_python
    def call(self, inputs: Any, training: bool | None = None) -> Any:
        tokens = self._parser.tokens(calls.by_name(self._parser, inputs))
        return calls.on_rows(lambda rows: self._outputs(rows, Mode(training=bool(training))), tokens)

    def _outputs(self, tokens: Tokens, mode: Mode) -> Tensor:
        """Logits or vectors for `[rows, length]` ids. By default, the head's logits for each token."""
        return self._head(self._backbone.states(tokens, mode)[-1], self._backbone.dropout(mode))

    # Compiling

    def compile(self, optimizer: Any = optimizers.DEFAULT, loss: Any = None, *args: Any, **kwargs: Any) -> None:
        """As Keras's. By default it uses AdamW at a rate for fine-tuning, and the task's loss and metric."""
        arguments = inspect.signature(super().compile).bind(optimizer, loss, *args, **kwargs).arguments
        outputs = self._output_kind()
        arguments["loss"] = losses.resolved(loss, self._default_loss(), outputs)
        if arguments.get("metrics") is None:
            arguments["metrics"] = self._default_metrics()
        batch_metrics = []
        for name in ("metrics", "weighted_metrics"):
            if arguments.get(name) is not None:
                arguments[name] = metrics.resolved(arguments[name], self._named_metrics(), outputs, type(self).__name__)
                batch_metrics += [(each, name) for each in arguments[name] if isinstance(each, metrics.BatchMetric)]
        self._check_loss(arguments["loss"])
        # Batches differ in width, and XLA would compile each anew, with its padding.
        if arguments.setdefault("jit_compile", False if keras.backend.backend() == "tensorflow" else "auto") is True:
            if batch_metrics:
                raise ValueError(
                    f"The metric {batch_metrics[0][0].name!r} can't run under XLA. Drop `jit_compile=True`."
                )
            self.encoder.supports_jit = True
        # An int8 model can only be evaluated, and slots for an optimizer would make its files larger.
        arguments["optimizer"] = None if self._backbone.is_int8 else optimizers.resolved(optimizer)
        super().compile(**arguments)
        self._training.arguments = arguments
        self._training.batch_metrics = batch_metrics
        if self.optimizer is not None:
            variables.store_slots_by_name(self.optimizer)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def _output_kind(self) -> losses.Outputs:
        return losses.Outputs.CLASSES

    def _default_loss(self) -> keras.Loss:
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORED_LABEL)

    def _default_metrics(self) -> list[keras.Metric]:
        return [TokenAccuracy()]

    def _named_metrics(self) -> metrics.Named:
        return {}

    def _check_loss(self, loss: Any) -> None:
        pass

    def _compared(self, tokens: Any, targets: Tensor, outputs: Any) -> tuple[Tensor, Tensor]:
        """The targets and the logits as losses and metrics see them."""
        return targets, outputs

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        targets, logits = self._compared(x, y, y_pred)
        if self._output_kind() is losses.Outputs.CLASSES:
            targets, sample_weight = losses.fitted_targets(self.loss, targets, logits, sample_weight)
        return super().compute_loss(x, targets, logits, sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Tensor]:
        for metric, kind in self._training.batch_metrics:
            # Under a strategy, Keras builds the metrics on the replicas' mean batch, in which integers became floats.
            tokens, targets = keras.tree.map_structure(lambda values: keras.ops.cast(values, "int32"), (x, y))
            metric.update_from_batch(tokens, targets, y_pred, sample_weight if kind == "weighted_metrics" else None)
        return super().compute_metrics(x, *self._compared(x, y, y_pred), sample_weight)

    # Training

    def fit(self, x: Any = None, y: Any = None, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
        """As Keras's, on a dataset, a table, lists, arrays or pandas columns. Texts are tokenized in tf.data."""
        self._backbone.require_floats("fit")
        given = inspect.signature(super().fit).bind(x, y, batch_size, *args, **kwargs).arguments
        for name in ("x", "y", "batch_size"):
            del given[name]
        held_out = given.pop("validation_data", None)
        held_out_size = given.pop("validation_batch_size", None) or batch_size
        share = given.pop("validation_split", 0) or 0
        if not 0 <= share < 1:
            raise ValueError(f"`validation_split` must be a share from 0 up to 1. Received: {share!r}")
        if held_out is not None:
            share = 0  # As in Keras.
        weights = given.pop("sample_weight", None)
        shuffle = given.pop("shuffle", True)
        training, validation = datasets.batches(self._parser, x, y, weights, batch_size, shuffle, share, held_out_size)
        if held_out is not None:
            validation, _ = datasets.batches(self._parser, *datasets.held_out_parts(held_out), held_out_size)
        training = self._for_keras(training, self._class_weights(given.pop("class_weight", None)))
        internals.require_compiled(self, "fit")
        training, given["steps_per_epoch"] = self._with_steps(training, given.get("steps_per_epoch"))
        if validation is not None:
            given["validation_data"], given["validation_steps"] = self._with_steps(
                self._for_keras(validation), given.get("validation_steps")
            )
        with self._running():
            return super().fit(training, shuffle=False, **given)

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is None or force:
            super().make_train_function(force)
            self.train_function = self._step_function(self.train_step, self.train_function)

    def make_test_function(self, force: bool = False) -> None:
        if self.test_function is None or force:
            super().make_test_function(force)
            self.test_function = self._step_function(self.test_step, self.test_function)

    def _step_function(self, step: Callable[..., Any], keras_function: Callable[..., Any]) -> Callable[..., Any]:
        is_plain_graph = keras.backend.backend() == "tensorflow" and not (self.run_eagerly or self.jit_compile)
        if is_plain_graph and self.steps_per_execution == 1 and takes_open_shapes(self, self._training.arguments or {}):
            return traced_once(step, keras_function)
        return keras_function

    def train_step(self, *args: Any) -> Any:
        if keras.backend.backend() == "tensorflow" and self.trainable_weights and not self.optimizer.built:
            with variables_outside_the_trace():
                self.optimizer.build(self.trainable_weights)
        return super().train_step(*args)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if kwargs.get(internals.VALIDATION_IS_READY):
            return super().evaluate(x, None, None, verbose, None, steps, *args, **kwargs)
        batches, _ = datasets.batches(self._parser, x, y, sample_weight, batch_size)
        internals.require_compiled(self, "evaluate")
        batches, steps = self._with_steps(self._for_keras(batches), steps)
        with self._running():
            return super().evaluate(batches, None, None, verbose, None, steps, *args, **kwargs)

    def predict(self, x: Any, batch_size: int | None = None, *args: Any, **kwargs: Any) -> np.ndarray:
        """What a call gives, for any number of examples. Logits for each token are padded with zeros."""
        batches, _ = datasets.batches(self._parser, x, None, None, batch_size, labelled=False)
        tokens = map_elements(batches, lambda examples: self._parser.tokens(examples.inputs))
        with self._running():
            outputs = super().predict(tokens, None, *args, **kwargs)
        return outputs.to_tensor().numpy() if isinstance(outputs, tf.RaggedTensor) else outputs

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None, return_dict: bool = False
    ) -> Any:
        self._backbone.require_floats("train_on_batch")
        batch = self._step_inputs(
            datasets.in_memory(self._parser, x, y, sample_weight), self._class_weights(class_weight)
        )
        with self._running():
            return super().train_on_batch(*batch, return_dict=return_dict)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        batch = self._step_inputs(datasets.in_memory(self._parser, x, y, sample_weight), None)
        with self._running():
            return super().test_on_batch(*batch, return_dict=return_dict)

    def predict_on_batch(self, x: Any) -> np.ndarray:
        tokens = self._parser.tokens(datasets.in_memory(self._parser, x, labelled=False).inputs)
        with self._running():
            return super().predict_on_batch(tokens)

    def _class_weights(self, class_weight: Any) -> list[float] | None:
        if class_weight is None or class_weight == {}:
            return None
        raise ValueError(f"This {type(self).__name__} takes no `class_weight`. Give it a loss of your own.")

    def _step_inputs(self, examples: Examples, class_weights: list[float] | None) -> tuple[Any, ...]:
        replicas = self.distribute_strategy.num_replicas_in_sync if keras.backend.backend() == "tensorflow" else 1
        return datasets.for_keras(self._parser, examples, class_weights, replicas, bool(self._training.batch_metrics))

    def _for_keras(self, batches: tf.data.Dataset, class_weights: list[float] | None = None) -> tf.data.Dataset:
        return map_elements(batches, lambda examples: self._step_inputs(examples, class_weights)).prefetch(2)

    def _with_steps(self, batches: tf.data.Dataset, steps: int | None) -> tuple[tf.data.Dataset, int | None]:
        """The batches without an end, and their number, if that is known.

        Keras makes a new iterator whenever one ends, and each waits for the tokenizer's graph to be optimized.
        """
        if steps is None and self.steps_per_execution == 1 and batches.cardinality() > 0:
            return batches.repeat(), int(batches.cardinality())
        return batches, steps

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """Makes Keras trace its steps anew if the weights that train have changed, or if the last run failed."""
        state = (self._backbone.revision, [id(weight) for weight in self.trainable_weights])
        if self._training.traced_for != state:
            self.train_function = self.test_function = self.predict_function = None
        self._training.traced_for = None
        yield
        self._training.traced_for = state
        self._parser.warn()

    # Changing the network

    def enable_lora(self, rank: int, alpha: float | None = None, targets: Iterable[str] | str | None = None) -> None:
        """Adds adapters as `Encoder.enable_lora` does. Only they and the head train then. Compile afterwards."""
        self.encoder.enable_lora(rank, alpha, targets)
        if self._training.arguments is not None and self.optimizer is not None and self.optimizer.built:
            # Its slots are for other weights.
            optimizer = self._training.arguments["optimizer"]
            self.compile(
                **self._training.arguments | {"optimizer": type(optimizer).from_config(optimizer.get_config())}
            )

    def quantize(self, mode: str = "int8", **kwargs: Any) -> None:
        """Stores the products' weights and the embeddings in int8. `infer` and `export` then compile by default."""
        one_of("mode", mode, ("int8",))
        config = kwargs.get("config")
        default = keras.quantizers.Int8QuantizationConfig()
        if isinstance(config, type(default)) and config.get_config() == default.get_config():
            del kwargs["config"]  # Keras 3.15 adds this default to each call.
        if others := [name for name, value in kwargs.items() if name != "verbose" and value is not None]:
            raise ValueError(f"A {type(self).__name__} is quantized whole, and takes no `{others[0]}`.")
        self._backbone.to_int8()
        self._quantize_head()
        if self._training.arguments is not None:
            self.compile(**self._training.arguments)

    def _quantize_head(self) -> None:
        """Only an output layer for the whole vocabulary is large enough to matter."""
        rows = self._backbone.network.embedding.rows
        self._head_weights.to_int8(block for block in self._head_weights.blocks if getattr(block, "outputs", 0) == rows)
        for variable in self._head_weights.weights:
            variable.trainable = False

    # Answering

    def _serve(self, request: Request, inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
        """The answers for vectors of strings, in a graph."""
        raise NotImplementedError

    def _request(self, inputs: Iterable[str], jit_compile: bool | None, **static: Hashable) -> Request:
        if jit_compile is None:
            jit_compile = self._backbone.is_int8  # Without XLA, int8 products are slower than floats.
        return Request(tuple(inputs), one_of("jit_compile", jit_compile, (True, False)), tuple(static.items()))

    def _texts(self, **given: Any) -> tuple[dict[str, Column], bool]:
        return texts_to_infer(self._parser, given)

    def _answers(
        self,
        request: Request,
        texts: Mapping[str, Column],
        is_single: bool,
        batch_size: int,
        settings: Mapping[str, np.ndarray] | None = None,
    ) -> Answers:
        serve = self._graphs.function(request, settings or {}, self._backbone.revision)
        tensors = {name: tf.constant(value) for name, value in (settings or {}).items()}
        answers = run_by_length(lambda batch, _: serve(batch, tensors), list(texts.values()), batch_size, {})
        return {name: values[0] for name, values in answers.items()} if is_single else answers

    def _export(
        self, path: Location, request: Request, verbose: bool | None, settings: Mapping[str, np.ndarray] | None = None
    ) -> None:
        with self._backbone.with_lora_merged():
            self._graphs.export(path, request, settings or {})
        if verbose:
            print(f"Wrote {os.fspath(path)}, which takes {' and '.join(request.inputs)}.")

    # Saving

    def save(self, filepath: Any, overwrite: bool = True, zipped: bool | None = None, **kwargs: Any) -> None:
        """As Keras's. If it fails or is interrupted, an earlier file of that name stays."""
        with _safely(filepath, ".keras", overwrite) as path:
            super().save(path, overwrite, zipped, **kwargs)

    def save_weights(self, filepath: Any, overwrite: bool = True, max_shard_size: float | None = None) -> None:
        with _safely(filepath, ".weights.h5", overwrite and max_shard_size is None) as path:
            super().save_weights(path, overwrite, max_shard_size)

    def save_pretrained(self, folder: Location) -> None:
        """Writes a checkpoint that `from_pretrained` and transformers on PyTorch both load. LoRA is merged."""
        with writing_checkpoint(folder, self._contents()) as new:
            self._write_more(new)

    def save_adapter(self, folder: Location, base: str | None = None) -> None:
        """Writes the LoRA and the head as PEFT does. `base` names its base, if that isn't where it was loaded from."""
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

    def save_own_variables(self, store: Any) -> None:
        variables.save_by_name(self._head_weights.by_name(), store)

    def load_own_variables(self, store: Any) -> None:
        variables.load_by_name(self._head_weights.by_name(), store)

    def get_config(self) -> dict[str, Any]:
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
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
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


def _safely(path: Any, ending: str, may_replace: bool) -> contextlib.AbstractContextManager[Any]:
    """Where to write a file. Addresses, open files, other formats and asking before replacing are left to Keras."""
    is_local = isinstance(path, str | os.PathLike) and "://" not in os.fspath(path)
    if is_local and os.fspath(path).endswith(ending) and may_replace:
        return staged_file(path)
    return contextlib.nullcontext(path)
