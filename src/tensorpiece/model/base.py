"""`Model`, for subclassing and as `Model(inputs, outputs)`."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self, cast

import keras
import tensorflow as tf

from tensorpiece.common import configs, exporting, internals
from tensorpiece.common.arguments import one_of
from tensorpiece.common.conversion import as_tensor
from tensorpiece.common.files import Location
from tensorpiece.common.graph import no_autograph, variables_outside_the_trace
from tensorpiece.common.layer import TrainableMixin
from tensorpiece.common.types import Data, Nest, Tensors
from tensorpiece.encoder.text_network import text_networks_in, tokenizers_in
from tensorpiece.model import datasets, gradients, predicting, steps
from tensorpiece.model import optimizer as optimizers
from tensorpiece.model.exporting import export_model, named_specs
from tensorpiece.model.inputs import SeenInputs
from tensorpiece.model.labels import Output, as_placeholder, map_padded_labels
from tensorpiece.model.nest_preprocessor import NestPreprocessor
from tensorpiece.model.objective import OutputLoss, update_metrics
from tensorpiece.model.padding_check import PaddingCheck, check_on_made_up_texts
from tensorpiece.model.preprocessor import Batches, ClassWeight, Examples, Preprocessor, row_count, tensors_in
from tensorpiece.model.reading import read_call_inputs
from tensorpiece.model.saving import readable_weights, restoring_on_failure, write_whole
from tensorpiece.model.splitting import SplitModel, Tokenized
from tensorpiece.model.steps import Logs, StepFunction
from tensorpiece.model.trial import Trial
from tensorpiece.model.trial_rows import TrialRows
from tensorpiece.padding.cudnn import layers_on_cudnn, without_cudnn

# A subclass that has one of these of its own gets the texts in it, so they aren't tokenized ahead.
_METHODS_THAT_SEE_INPUTS = ("call", "train_step", "test_step", "predict_step", "compute_loss", "compute_metrics")
# Each worker takes its share of the same batches, so all must shuffle alike.
_SEED_OF_WORKERS = 0
_FIT_SIGNATURE = inspect.signature(keras.Model.fit)

_Mode = Literal["fit", "evaluate", "predict"]
# The loss alone, or with the metrics.
Scores = float | list[float] | dict[str, float]


@dataclass
class _Compiled:
    """What lasts until the next `compile`. It is an object of its own, so that Keras neither tracks nor stores it."""

    arguments: dict[str, Any] = field(default_factory=dict)
    has_rate_from_scratch: bool = False  # `compile` chose the rate, and chose it for new weights.
    has_other_losses: bool = True  # Whether the loss has more terms than those of the outputs.
    traces: dict[Hashable, Callable[..., Nest]] = field(default_factory=dict)
    accumulated_labels: tf.Variable | None = None


@keras.saving.register_keras_serializable(package="tensorpiece")
class Model(TrainableMixin, internals.TrainerFixes, keras.Model):
    """A `keras.Model` that takes text. Subclass it, or make one with `Model(inputs, outputs)`.

    `fit`, `evaluate` and `predict` take all that Keras's take, and also lists, pandas, tables and datasets of single
    examples. A table is a DataFrame, a dict of columns, a list of dicts or a `datasets.Dataset`. `export` needs no
    signature.

    Args:
        *args: `inputs` and `outputs`, for a Functional model.
        check_padding: Whether to refuse a model whose answer for a text depends on the other texts in its batch. That
            is tested on the first rows of `fit`, `evaluate` or `predict`, and at each `export`.
        **kwargs: Those of `keras.Model`, such as `name`.

    Examples:
        >>> text = keras.Input((), dtype="string", name="text")
        >>> tokens = tp.Tokenizer.from_vocab(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "tea"])(text)
        >>> tp.Model(text, tp.TokenEmbedding(5, 8)(tokens)).predict(["tea", "tea tea"], verbose=0).shape
        (2, 4, 8)
    """

    _declares_inputs: ClassVar[bool] = False  # Otherwise the model notes what it is called on.
    train_function: Callable[..., Logs] | None
    test_function: Callable[..., Logs] | None

    def __new__(cls, *args: Any, **kwargs: Any) -> "Model":
        # Keras takes any two arguments for inputs and outputs, also those of a subclass.
        has_tensors = any(isinstance(each, keras.KerasTensor) for each in keras.tree.flatten((args, kwargs)))
        if internals.has_inputs_and_outputs(args, kwargs) and (cls is Model or has_tensors):
            return super().__new__(FunctionalModel if cls is Model else cls, *args, **kwargs)
        # A layer keeps its arguments for `get_config`. `keras.Model` drops them, and would store their defaults.
        return keras.layers.Layer.__new__(cls, *args, **kwargs)

    def __init__(self, *args: Any, check_padding: bool = True, **kwargs: Any) -> None:
        if internals.has_inputs_and_outputs(args, kwargs) and not isinstance(self, FunctionalModel):
            # Keras rewrites `__bases__`. Keep it from changing the shared `tp.Model`.
            for kind in type(self).__mro__:
                if Model in kind.__bases__:
                    kind.__bases__ = tuple(FunctionalModel if base is Model else base for base in kind.__bases__)
            FunctionalModel.__init__(cast(FunctionalModel, self), *args, check_padding=check_padding, **kwargs)
            return
        super().__init__(*args, **kwargs)
        self._checks_padding = one_of("check_padding", check_padding, (True, False))
        self._padding_check = PaddingCheck()
        self._compiled = _Compiled()
        self._seen_inputs = SeenInputs()
        self._split: SplitModel | None = None

    @no_autograph
    def __call__(self, *args: Any, **kwargs: Any) -> Nest:
        """As Keras's. It also takes strings, lists and pandas columns."""
        if layers_on_cudnn(self) and (internals.is_saving() or self.__padding_side() != "right"):
            with without_cudnn(self):
                return self.__call(*args, **kwargs)
        return self.__call(*args, **kwargs)

    def __call(self, *args: Any, **kwargs: Any) -> Nest:
        if args and isinstance(args[0], Tokenized) and self._split is not None:
            return self._split.rest(args[0].tensors, **kwargs)
        args = tuple(read_call_inputs(each, _as_call_input) for each in args)
        outputs = super().__call__(*args, **kwargs)
        # Before Keras has loaded a model that holds this one, it calls that on floats.
        is_loading = internals.in_symbolic_scope() and self._seen_inputs.first is not None
        if len(args) == 1 and not (self._declares_inputs or is_loading):
            self._seen_inputs.note(args[0], is_call=True)
        return outputs

    # What a subclass of ours may replace

    def _preprocessor(self) -> Preprocessor:
        has_own_step = self.__overrides("train_step", "test_step")
        needs_labels = "loss" in self._compiled.arguments and self.loss is not None and not has_own_step
        return NestPreprocessor(self, tokenizers_in(self), self._split, self._seen_inputs.batched(), needs_labels)

    def _input_signature(self) -> Nest:
        """A named `TensorSpec` for each input."""
        if self._seen_inputs.common is None:
            raise ValueError("This model has seen no inputs yet. Call it or fit it first, or pass `input_signature`.")
        return self._seen_inputs.signature()

    def _trains_pretrained_weights(self) -> bool:
        return any(network._trains_pretrained_weights() for network in text_networks_in(self))

    def _forward(self, x: Tensors, training: bool) -> Tensors:
        return self(x, training=training) if internals.takes_training(self) else self(x)

    def __overrides(self, *methods: str) -> bool:
        return any(getattr(type(self), name) is not getattr(Model, name) for name in methods)

    # Compiling

    def compile(self, optimizer: str | keras.Optimizer | None = optimizers.DEFAULT, *args: Any, **kwargs: Any) -> None:
        """Configures the model for training. `jit_compile` is False by default.

        Args:
            optimizer: A Keras optimizer or its name. Where pretrained weights train, the default optimizer and a named
                one have the rate 5e-5.
            *args: The further arguments of `keras.Model.compile`.
            **kwargs: The same, by name.

        Raises:
            ValueError: If Keras's backend isn't TensorFlow.
        """
        if keras.backend.backend() != "tensorflow":
            raise ValueError(f"A {type(self).__name__} trains on Keras's TensorFlow backend. Use `keras.Model` on ids.")
        arguments = inspect.signature(keras.Model.compile).bind(self, optimizer, *args, **kwargs).arguments
        del arguments["self"]
        # Batches differ in width, and XLA would compile each anew, with its padding.
        arguments.setdefault("jit_compile", False)
        rate = optimizers.FINE_TUNING_RATE if self._trains_pretrained_weights() else None
        arguments["optimizer"] = optimizers.resolved(optimizer, rate)
        super().compile(**arguments)
        open_outputs = functools.cache(self.__open_outputs)

        @functools.cache
        def describe(place: int) -> Output:
            return Output(lambda: place in open_outputs(), self.__padding_side() == "left")

        internals.compute_by_output(self, describe, OutputLoss, update_metrics)
        self._compiled = _Compiled(arguments, isinstance(optimizer, str) and rate is None)

    def __open_outputs(self) -> list[int]:
        """The places of the outputs that are `[batch, None]`."""
        outputs = self.output if isinstance(self, internals.Functional) else self._seen_inputs.open_outputs(self)
        shapes = [tuple(getattr(each, "shape", ())) for each in keras.tree.flatten(outputs)]
        return [place for place, shape in enumerate(shapes) if shape[1:] == (None,)]

    def __padding_side(self) -> str | None:
        preprocessor = self._preprocessor()
        return preprocessor.padding_side() if isinstance(preprocessor, NestPreprocessor) else "right"

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """As Keras's, which would skip a model that has a `compile` of its own."""
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None and self.built:
            self.optimizer.build(self.trainable_variables)

    # Steps

    def train_step(self, data: Tensors) -> Logs:
        """As Keras's. Over replicas and accumulated steps, the gradient is that of one large batch."""
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            y_pred = self._forward(x, training=True)
            loss, count = self.__tracked_loss(x, y, y_pred, sample_weight, training=True)
            if self.optimizer is not None:
                loss = self.optimizer.scale_loss(loss)
        weights = self.trainable_weights
        if not weights:
            warnings.warn("The model does not have any trainable weights.", stacklevel=2)
            return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)
        if self._compiled.has_rate_from_scratch and self._trains_pretrained_weights():
            raise ValueError(
                "This model was compiled while no pretrained weights trained, with a rate that would ruin them. "
                "Compile it again."
            )
        with variables_outside_the_trace():
            if not self.optimizer.built:
                self.optimizer.build(weights)
        updates = gradients.for_clipping(self.optimizer, tape.gradient(loss, weights))
        if (seen := self._compiled.accumulated_labels) is not None:
            updates = gradients.for_accumulation(self.optimizer, updates, weights, count, seen)
        # Keras warns of each weight with no gradient. Most models leave an encoder's pooler unused, which is no fault.
        self.optimizer.apply_gradients(
            (update, weight)
            for update, weight in zip(updates, weights, strict=True)
            if update is not None or "/pooler/" not in weight.path
        )
        return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def test_step(self, data: Tensors) -> Logs:
        """As Keras's."""
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        y_pred = self._forward(x, training=False)
        self.__tracked_loss(x, y, y_pred, sample_weight, training=False)
        return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def __tracked_loss(
        self, x: Tensors, y: Tensors, y_pred: Tensors, weights: Tensors, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The batch's loss, and its weight among those of accumulated steps."""
        for output in internals.output_losses(self):
            output.count = None
        loss = internals.compute_loss(self, x, y, y_pred, weights, training)
        outputs = [output for output in internals.output_losses(self) if output.count is not None]
        if len(outputs) > 1:
            self._compiled.has_other_losses = bool(self.losses) or type(self).compute_loss is not Model.compute_loss
        count = outputs[0].count if len(outputs) == 1 else tf.cast(row_count(x), tf.float32)
        tracker = next(metric for metric in self.metrics if metric.name == "loss")
        tracker.update_state(loss * tf.distribute.get_strategy().num_replicas_in_sync, sample_weight=count)
        return loss, count if all(output.is_mean for output in outputs) else tf.constant(1.0)

    def get_metrics_result(self) -> Logs:
        """As Keras's. With several outputs, `loss` is the weighted sum of their means."""
        results = super().get_metrics_result()
        if "loss" in results and not self._compiled.has_other_losses:
            results["loss"] = sum(each.weight * each.tracker.result() for each in internals.output_losses(self))
        return results

    def make_train_function(self, force: bool = False) -> None:
        """As Keras's. It makes a new one too if other weights train now."""
        optimizer = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        if getattr(optimizer, "gradient_accumulation_steps", None):
            if self.distribute_strategy.num_replicas_in_sync > 1:
                raise ValueError("Keras can't accumulate gradients on several replicas. Use a larger batch instead.")
            if self._compiled.accumulated_labels is None:
                self._compiled.accumulated_labels = tf.Variable(gradients.NO_COUNT, trainable=False)
        if force or self.train_function is None or not getattr(self.train_function, "is_current", True):
            self.train_function = StepFunction(self, self.train_step, self.__takes_open_shapes())

    def make_test_function(self, force: bool = False) -> None:
        """As Keras's. It makes a new one too if the model has other weights now."""
        if force or self.test_function is None or not getattr(self.test_function, "is_current", True):
            self.test_function = StepFunction(self, self.test_step, self.__takes_open_shapes())

    def __predict_function(self, spec: Nest, on_replicas: bool) -> predicting.PredictFunction:
        if on_replicas or not (self.__takes_open_shapes() or steps.has_rows_of_texts(spec)):
            spec = None
        key = (str(spec), on_replicas, self.run_eagerly, steps.weights_of(self))
        if key not in self._compiled.traces:
            self._compiled.traces[key] = predicting.predict_function(self, spec, on_replicas)
        return self._compiled.traces[key]

    def __takes_open_shapes(self) -> bool:
        parts = [
            internals.all_layers(self),
            *map(self._compiled.arguments.get, ("loss", "metrics", "weighted_metrics")),
        ]
        return not any(map(steps.is_user_defined, keras.tree.flatten(parts)))

    # Data

    def __steps(
        self,
        preprocessor: Preprocessor,
        batches: Batches,
        mode: _Mode,
        steps: int | None,
        class_weight: ClassWeight = None,
    ) -> datasets.Steps:
        batches = self.__build_and_check(preprocessor, batches, mode == "fit", steps)
        if mode != "fit":
            batches = batches._replace(traces=self._compiled.traces)
        if mode == "predict":
            pack = keras.utils.pack_x_y_sample_weight
            dataset = batches.map(lambda examples: pack(preprocessor.make_inputs(examples)), "inputs")
        else:
            dataset = preprocessor.training_batches(batches, class_weight, training=mode == "fit")
        if not self._declares_inputs:  # In a dataset's spec, the lengths that vary are open.
            self._seen_inputs.note(keras.utils.unpack_x_y_sample_weight(dataset.element_spec)[0], is_call=False)
        return datasets.Steps(dataset, batches, self.distribute_strategy)

    def __build_and_check(
        self, preprocessor: Preprocessor, batches: Batches, will_train: bool, steps: int | None = None
    ) -> Batches:
        """On the first real rows. It returns the batches, with those rows still in them."""
        specs = tensors_in(batches.dataset.element_spec.inputs)
        takes_text = any(spec.dtype == tf.string for spec in specs) or bool(tokenizers_in(self))
        must_check = (
            self._checks_padding and self._padding_check.is_needed(will_train) and datasets.may_be_padded(batches)
        )
        if type(self).call is keras.Model.call or not (must_check or (takes_text and not self.built)):
            return batches
        first, with_first = datasets.first_inputs(batches, steps)
        if not gradients.has_several_workers(self.distribute_strategy):  # They share out the dataset's own files.
            batches = with_first
        all_rows = self._padding_check.taken_apart(first) if first else []
        if all_rows and not self.built and (takes_text or all_rows[0].lengths):
            self.__build(preprocessor, all_rows[0], batches.batch_size or int(row_count(first[0])))
        if must_check and self.built:
            self._padding_check.run(Trial(self, preprocessor.model_inputs, will_train), all_rows)
        return batches

    def __build(self, preprocessor: Preprocessor, rows: TrialRows, batch_size: int) -> None:
        was_from_scratch = not self._trains_pretrained_weights()
        inputs = preprocessor.model_inputs(rows.take(tuple(range(min(batch_size, int(row_count(rows.inputs)))))))
        # A step of the user's own may call the model on other inputs. It then builds the model itself.
        tolerated = [Exception] if self.__overrides("train_step", "test_step", "predict_step") else []
        with contextlib.suppress(*tolerated), self.distribute_strategy.scope():
            self._forward(inputs, training=False)
        for layer in internals.all_layers(self):
            if getattr(layer, "stateful", False) is True and layer.built:
                layer.reset_state()
        if self._compiled.has_rate_from_scratch and was_from_scratch and self._trains_pretrained_weights():
            self.optimizer.learning_rate = optimizers.FINE_TUNING_RATE  # `compile` couldn't see this encoder yet.
            self._compiled.has_rate_from_scratch = False

    def fit(
        self, x: Data = None, y: Data = None, batch_size: int | None = None, *args: Any, **kwargs: Any
    ) -> keras.callbacks.History:
        """Trains the model.

        Args:
            x: Inputs, or examples with their labels: a list, an array, a tensor, a table, a `tf.data.Dataset`, a
                `keras.utils.PyDataset` or a generator of batches. A tuple holds columns, and a list holds rows.
            y: The labels, if `x` is in memory and doesn't hold them.
            batch_size: The examples in a batch, 32 by default. Data that comes in batches takes none.
            *args: The further arguments of `keras.Model.fit`.
            **kwargs: The same, by name.

        Returns:
            A `keras.callbacks.History`.

        Raises:
            ValueError: If the data could be read in two ways, as two lists of two texts can. If a column such as
                `weight` would be ignored. If the model fails the test of `check_padding`.
        """
        if isinstance(x, tf.distribute.DistributedDataset):
            return super().fit(x, y, batch_size, *args, **kwargs)
        given = _FIT_SIGNATURE.bind(self, x, y, batch_size, *args, **kwargs).arguments
        del given["self"], given["x"], given["y"]
        preprocessor = self._preprocessor()
        data: tuple[Data, Data, Data] | Examples = (x, y, given.get("sample_weight"))
        validation = given.get("validation_data")
        share = given.get("validation_split") or 0
        if not 0 <= share < 1:
            raise ValueError(f"`validation_split` must be a share from 0 up to 1. Received: {share!r}")
        if given.get("epochs", 1) - given.get("initial_epoch", 0) > 1:
            for source, name in ((x, "steps_per_epoch"), (validation, "validation_steps")):
                if inspect.isgenerator(source) and given.get(name) is None:
                    raise ValueError(datasets.ONE_PASS)
        if validation is not None:  # As in Keras, it takes the place of a split.
            validation = datasets.validation_parts(preprocessor, validation)
        elif share and not datasets.is_in_memory(x):
            raise ValueError("Only data in memory can be split by `validation_split`. Pass `validation_data`.")
        elif share:
            data, validation = datasets.held_out(datasets.read(preprocessor, *data), share)

        seed = _SEED_OF_WORKERS if gradients.has_several_workers(self.distribute_strategy) else None
        shuffle = bool(given.get("shuffle", True))
        count = given.get("steps_per_epoch")
        batches = datasets.read_batches(preprocessor, data, batch_size, count, shuffle, seed, needs_size=True)
        planned = {"steps_per_epoch": self.__steps(preprocessor, batches, "fit", None, given.get("class_weight"))}
        if validation is not None:
            size = given.get("validation_batch_size")
            count = given.get("validation_steps")
            needs_size = bool(size) and preprocessor.compares_examples
            batches = datasets.read_batches(preprocessor, validation, size or batch_size, count, needs_size=needs_size)
            planned["validation_steps"] = given["validation_data"] = self.__steps(
                preprocessor, batches, "evaluate", count
            )
        for name, each in planned.items():
            if given.get(name) is None and self.steps_per_execution == 1:
                given[name] = each.repeat()
        # Keras ignores the arguments that have been applied here. They go along for tools that log them.
        return super().fit(planned["steps_per_epoch"], **given)

    def evaluate(
        self,
        x: Data = None,
        y: Data = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Data = None,
        steps: int | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Scores:
        """Computes the loss and the metrics.

        Args:
            x: As in `fit`.
            y: As in `fit`.
            batch_size: As in `fit`. Data that comes in batches keeps them.
            verbose: As in Keras.
            sample_weight: A weight for each example or each token, if `x` is in memory.
            steps: As in Keras.
            *args: The further arguments of `keras.Model.evaluate`.
            **kwargs: The same, by name.

        Returns:
            The loss, a list of the loss and the metrics, or with `return_dict=True` a dict of them.

        Raises:
            ValueError: If the data could be read in two ways, as two lists of two texts can. If a column such as
                `weight` would be ignored. If the model fails the test of `check_padding`.
        """
        if not isinstance(x, datasets.Steps | tf.distribute.DistributedDataset):
            preprocessor = self._preprocessor()
            data = (x, y, sample_weight)
            batches = datasets.read_batches(
                preprocessor, data, batch_size, steps, needs_size=preprocessor.compares_examples
            )
            x = self.__steps(preprocessor, batches, "evaluate", steps)
        return super().evaluate(x, None, None, verbose, None, steps, *args, **kwargs)

    def predict(
        self,
        x: Data,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: list[keras.callbacks.Callback] | None = None,
    ) -> Nest:
        """Computes what a call gives, for any number of examples.

        Args:
            x: As in `fit`. Labels in it are left out.
            batch_size: As in `evaluate`.
            verbose: As in Keras.
            steps: As in Keras.
            callbacks: As in Keras.

        Returns:
            A NumPy array of shape `[examples, ...]` for each output. Outputs for each token are padded with zeros to
            the longest row.

        Raises:
            ValueError: If the data could be read in two ways, as two lists of two texts can. If a column such as
                `weight` would be ignored. If the model fails the test of `check_padding`.
        """
        if isinstance(x, tf.distribute.DistributedDataset):
            return super().predict(x, batch_size, verbose, steps, callbacks)
        preprocessor = self._preprocessor()
        batches = datasets.read_batches(preprocessor, (x, None, None), batch_size, steps, with_labels=False)
        data = self.__steps(preprocessor, batches, "predict", steps)
        step = self.__predict_function(data.get_tf_dataset().element_spec, predicting.runs_on_local_replicas(self))
        padding_side = self.__padding_side()
        if padding_side == "left" and not self._declares_inputs:  # A subclass may pad its outputs in its own way.
            padding_side = None
        return predicting.predictions(self, step, data, padding_side, verbose, steps, callbacks)

    def __one_batch(self, data: tuple[Data, Data, Data], class_weight: ClassWeight, mode: _Mode) -> tuple[Tensors, ...]:
        preprocessor = self._preprocessor()
        examples = datasets.read(preprocessor, *data, with_labels=mode != "predict")
        as_batches = Batches(tf.data.Dataset.from_tensors(examples), examples)
        self.__build_and_check(preprocessor, as_batches, will_train=mode == "fit")
        if mode == "predict":
            return keras.utils.pack_x_y_sample_weight(preprocessor.make_inputs(examples))
        return preprocessor.make_batch(examples, class_weight, training=mode == "fit")

    def train_on_batch(
        self,
        x: Data,
        y: Data = None,
        sample_weight: Data = None,
        class_weight: ClassWeight = None,
        return_dict: bool = False,
    ) -> Scores:
        """Runs one step of training.

        Args:
            x: Data in memory, in any form that `fit` takes. All of it is one batch.
            y: As in `fit`.
            sample_weight: As in Keras.
            class_weight: As in Keras.
            return_dict: As in Keras.

        Returns:
            The loss and the metrics, as `evaluate` gives them.
        """
        batch = self.__one_batch((x, y, sample_weight), class_weight, "fit")
        return super().train_on_batch(*batch, return_dict=return_dict)

    def test_on_batch(self, x: Data, y: Data = None, sample_weight: Data = None, return_dict: bool = False) -> Scores:
        """Evaluates one batch.

        Args:
            x: Data in memory, in any form that `fit` takes. All of it is one batch.
            y: As in `fit`.
            sample_weight: As in Keras.
            return_dict: As in Keras.

        Returns:
            The loss and the metrics, as `evaluate` gives them.
        """
        return super().test_on_batch(
            *self.__one_batch((x, y, sample_weight), None, "evaluate"), return_dict=return_dict
        )

    def predict_on_batch(self, x: Data) -> Nest:
        """Predicts one batch.

        Args:
            x: Data in memory, in any form that `fit` takes. All of it is one batch.

        Returns:
            NumPy arrays, as `predict` gives them.
        """
        batch = self.__one_batch((x, None, None), None, "predict")
        (predicted,) = self.__predict_function(None, on_replicas=False)(batch)
        return predicting.joined([predicted.outputs])

    def _for_building(self, batch: Tensors) -> Tensors:
        """What Keras builds the model on under a strategy: the labels as a step gets them, with an open length."""
        return map_padded_labels(as_placeholder, batch)

    # Saving

    def get_build_config(self) -> dict[str, Any] | None:
        """As Keras's, with the inputs' types. Keras stores only shapes, and would call the model on floats."""
        config = super().get_build_config() or {}
        if self._seen_inputs.first is not None:
            config = {"seen_inputs": self._seen_inputs.to_json()}
        return config | _stored_check(self._checks_padding)

    def build_from_config(self, config: dict[str, Any]) -> None:
        """Builds the model from what `get_build_config` gave."""
        config = dict(config)
        self._checks_padding = _pop_check(config)
        if "seen_inputs" in config:
            self._seen_inputs.restore(config["seen_inputs"])
            placeholders = keras.tree.map_structure(
                lambda spec: keras.KerasTensor(tuple(spec.shape), spec.dtype.name), self._seen_inputs.first
            )
            internals.output_specs(self, placeholders)
        elif config:
            super().build_from_config(config)

    def save(self, filepath: Location, overwrite: bool = True, zipped: bool | None = None, **kwargs: Any) -> None:
        """Writes a `.keras` file, from which training resumes offline. If it fails, an earlier file stays.

        Args:
            filepath: A local path, or any address of `tf.io.gfile`.
            overwrite: As in Keras.
            zipped: As in Keras.
            **kwargs: As in Keras.

        Raises:
            ValueError: For Keras's old `.h5` format, from which this model wouldn't load.
        """
        if str(filepath).endswith((".h5", ".hdf5")):
            raise ValueError(f"This model wouldn't load from {filepath}. Name a `.keras` file, or use `save_weights`.")
        save = functools.partial(super().save, zipped=zipped, **kwargs)
        write_whole(save, filepath, overwrite, is_folder=zipped is not None and not zipped)

    def save_weights(self, filepath: Location, overwrite: bool = True, max_shard_size: float | None = None) -> None:
        """Writes a `.weights.h5` file. If it fails, an earlier file stays.

        Args:
            filepath: A local path, or any address of `tf.io.gfile`.
            overwrite: As in Keras.
            max_shard_size: As in Keras.
        """
        save = functools.partial(super().save_weights, max_shard_size=max_shard_size)
        write_whole(save, filepath, overwrite, is_sharded=max_shard_size is not None)

    def load_weights(self, filepath: Location, *args: Any, **kwargs: Any) -> None:
        """Reads weights. If the file is refused, no weight changes.

        Args:
            filepath: A local path, or any address of `tf.io.gfile`.
            *args: The further arguments of `keras.Model.load_weights`.
            **kwargs: The same, by name.

        Raises:
            ValueError: If the file is from a model with other labels, another vocabulary or another LoRA `alpha`.
        """
        with readable_weights(filepath) as path, restoring_on_failure(self):
            super().load_weights(path, *args, **kwargs)

    def export(
        self,
        path: Location | None = None,
        format: str | None = None,
        verbose: bool | None = None,
        input_signature: Nest = None,
        *,
        portable: bool | None = None,
        warmup: bool = True,
        default_signature: str | None = None,
        filepath: Location | None = None,
    ) -> None:
        """Writes the model for serving. By default that is a SavedModel with the signature `serving_default`.

        Args:
            path: A local path, or any address of `tf.io.gfile`, such as `gs://bucket/reviews/1`. Pass an address as a
                string.
            format: `"tf_saved_model"` by default. `"onnx"` and `"litert"` write one file, which takes the texts' bytes.
            verbose: Whether to print what was written.
            input_signature: A `tf.TensorSpec` for each input. By default they are the inputs that the model has
                declared or seen, with open lengths.
            portable: True writes a SavedModel that needs no TF Text.
            warmup: False writes no warm-up requests for TensorFlow Serving. A warm-up file that you have put into the
                folder then stays.
            default_signature: Beside `serving_default`, an export has the signature `examples`, which takes serialized
                `tf.Example`s. `"examples"` makes that one `serving_default`, and names the plain one `tensors`. TFX
                needs this, since it sends `tf.Example`s to `serving_default`, where they would be scored as texts.
            filepath: Keras's name for `path`.

        Raises:
            ValueError: If the model has seen no inputs, if it fails the test of `check_padding`, or if the format
                can't hold one of its parts.
        """
        destination = exporting.destination(path, filepath, format, portable, warmup, default_signature, verbose)
        specs = [self._input_signature()] if input_signature is None else list(named_specs(input_signature))
        if self._checks_padding and len(specs) == 1:
            check_on_made_up_texts(self, specs[0])
        export_model(self, destination, specs)


@keras.saving.register_keras_serializable(package="tensorpiece")
class FunctionalModel(Model, internals.Functional):
    """What `Model(inputs, outputs)` makes. It tokenizes in tf.data, while the step before runs."""

    _declares_inputs = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        is_plain = all(getattr(type(self), name) is getattr(FunctionalModel, name) for name in _METHODS_THAT_SEE_INPUTS)
        split = SplitModel(self)
        self._split = split if split.is_possible and is_plain else None

    @property
    def jit_compile(self) -> bool:
        """As Keras's. On strings, the part behind the tokenizer is compiled."""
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

    def _input_signature(self) -> Nest:
        return named_specs(self.input, keys_first=True)

    def get_config(self) -> dict[str, Any]:
        """As Keras's. It has `check_padding` too, since Keras reads no build config for a model that is built."""
        return super().get_config() | _stored_check(self._checks_padding)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: dict[str, Any] | None = None) -> Self:
        """Makes the model from what `get_config` gave."""
        config = dict(config)
        checks_padding = _pop_check(config)
        model = super().from_config(config, custom_objects)
        model._checks_padding = checks_padding
        return model


def _stored_check(checks_padding: bool) -> dict[str, Any]:
    return {"check_padding": checks_padding, "format_version": configs.FORMAT_VERSION}


def _pop_check(config: dict[str, Any]) -> bool:
    """Before format 6 there was no version here, and the check was weaker. Those models keep their answers."""
    is_on = config.pop("check_padding", False)
    return config.pop("format_version", None) is not None and is_on


def _as_call_input(name: str, values: Data, class_names: list[str] | None) -> tf.Tensor:
    """An array of numbers becomes a tensor of Keras's backend, as it would in Keras."""
    if getattr(getattr(values, "dtype", None), "kind", "O") in "fiubc" and not hasattr(values, "iloc"):
        return keras.ops.convert_to_tensor(values)
    return as_tensor(values, if_empty=tf.string)
