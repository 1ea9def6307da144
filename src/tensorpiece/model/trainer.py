"""`compile`, `fit`, `evaluate` and `predict` for any form of data, and for strings under any strategy."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import keras
import tensorflow as tf

from tensorpiece.batching.elements import map_elements
from tensorpiece.common import internals
from tensorpiece.common.graph import plain_python, variables_outside_the_trace
from tensorpiece.model import datasets, gradients, predicting
from tensorpiece.model import optimizer as optimizers
from tensorpiece.model.labels import label_count, without_padding
from tensorpiece.model.parser import Examples, Parser
from tensorpiece.model.steps import Logs, has_rows_of_texts, is_users, traced_once
from tensorpiece.networks.tensors import Tensor

# Each worker takes its share of the same batches, so all must shuffle alike.
_SEED_OF_WORKERS = 0


@dataclass
class TrainingState:
    """In an object of its own, so that Keras neither tracks nor stores what is in it."""

    compile_arguments: dict[str, Any] | None = None
    has_rate_from_scratch: bool = False  # `compile` chose the rate, and chose it for new weights.
    traced_for: Hashable = None
    predict_functions: dict[str, Callable[..., Any]] = field(default_factory=dict)
    accumulated_labels: tf.Variable | None = None


class Trainer(internals.TrainerFixes, keras.Model):
    """A subclass gives `_new_parser`. The other methods with an underscore have defaults that suit a user's model."""

    _training: TrainingState
    train_function: Any  # Keras sets these two: None, until a step is made.
    test_function: Any

    def _new_parser(self) -> Parser:
        raise NotImplementedError

    def _trains_pretrained_weights(self) -> bool:
        raise NotImplementedError

    def _graph_revision(self) -> Hashable:
        """Changes when a traced step is out of date."""
        return tuple(map(id, self.trainable_weights))

    def _as_columns(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Data in memory, with a tuple for each list that holds columns."""
        return x, y

    def _prepared(self, x: Any, training: bool) -> Any:
        """A batch of the model's inputs, after the work that tf.data does on it."""
        return x

    # Compiling

    def compile(self, optimizer: Any = optimizers.DEFAULT, *args: Any, **kwargs: Any) -> None:
        """As Keras's. Where pretrained weights train, the default optimizer and a named one have the rate 5e-5."""
        if keras.backend.backend() != "tensorflow":
            raise ValueError(f"A {type(self).__name__} trains on Keras's TensorFlow backend. Use `keras.Model` on ids.")
        arguments = inspect.signature(super().compile).bind(optimizer, *args, **kwargs).arguments
        # Batches differ in width, and XLA would compile each anew, with its padding.
        arguments.setdefault("jit_compile", False)
        rate = optimizers.FINE_TUNING_RATE if self._trains_pretrained_weights() else None
        arguments["optimizer"] = optimizers.resolved(optimizer, rate)
        super().compile(**arguments)
        self._training = TrainingState(arguments, isinstance(optimizer, str) and rate is None)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None and self.built:
            self.optimizer.build(self.trainable_variables)

    # Losses and metrics

    def _for_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        """The labels, the outputs and the weights as losses and metrics see them."""
        if isinstance(getattr(self, "loss", None), keras.losses.CTC) and isinstance(y, tf.RaggedTensor):
            return y.to_tensor(), y_pred, sample_weight  # It takes 0 for padding, and aligns the labels itself.
        return without_padding(y, y_pred, sample_weight, getattr(self, "output_names", []))

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        return super().compute_loss(x, *self._for_loss(x, y, y_pred, sample_weight), training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Logs:
        return super().compute_metrics(x, *self._for_loss(x, y, y_pred, sample_weight))

    def _label_count(self, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> tf.Tensor:
        """How many terms the loss is the mean of. A batch weighs as much in the loss of several."""
        loss = getattr(self, "loss", None)
        if loss is None or isinstance(loss, keras.losses.CTC) or keras.tree.is_nested(y_pred):
            return tf.cast(tf.shape(tf.nest.flatten(x)[0])[0], tf.float32)
        return label_count(loss, *self._for_loss(x, y, y_pred, sample_weight))

    # Steps

    def _forward(self, x: Any, training: bool) -> Any:
        return self(x, training=training) if internals.takes_training(self) else self(x)

    def _tracked_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool
    ) -> tuple[Tensor, tf.Tensor]:
        """This replica's part of the whole batch's loss, and its number of labels."""
        loss = internals.compute_loss(self, x, y, y_pred, sample_weight, training)
        losses = keras.tree.flatten(getattr(self, "loss", None))
        tracker = next(metric for metric in self.metrics if metric.name == "loss")
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        if any(getattr(each, "reduction", "mean") in ("sum", "none", None) for each in losses):
            tracker.update_state(loss * replicas)
            return loss, tf.constant(1.0)
        count = self._label_count(x, y, y_pred, sample_weight)
        tracker.update_state(loss * replicas, sample_weight=count)
        return loss * tf.cast(gradients.replica_share(count), loss.dtype), count

    def train_step(self, data: Any) -> Logs:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            y_pred = self._forward(x, training=True)
            loss, count = self._tracked_loss(x, y, y_pred, sample_weight, training=True)
            loss = self.optimizer.scale_loss(loss)
        weights = self.trainable_weights
        if not weights:
            warnings.warn("The model has no trainable weights.", stacklevel=2)
            return self.compute_metrics(x, y, y_pred, sample_weight)
        if self._training.has_rate_from_scratch and self._trains_pretrained_weights():
            raise ValueError(
                "This model was compiled while no pretrained weights trained, with a rate that would ruin them. "
                "Compile it again."
            )
        with variables_outside_the_trace():
            if not self.optimizer.built:
                self.optimizer.build(weights)
        updates = gradients.for_clipping(self.optimizer, tape.gradient(loss, weights))
        if self._training.accumulated_labels is not None:
            updates = gradients.for_accumulation(
                self.optimizer, updates, weights, count, self._training.accumulated_labels
            )
        # Keras warns of each weight with no gradient. Most models leave an encoder's pooler unused, which is no fault.
        self.optimizer.apply_gradients(
            (update, weight)
            for update, weight in zip(updates, weights, strict=True)
            if update is not None or "/pooler/" not in weight.path
        )
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def test_step(self, data: Any) -> Logs:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        y_pred = self._forward(x, training=False)
        self._tracked_loss(x, y, y_pred, sample_weight, training=False)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def make_train_function(self, force: bool = False) -> None:
        optimizer: Any = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        if optimizer.gradient_accumulation_steps:
            if self.distribute_strategy.num_replicas_in_sync > 1:
                raise ValueError("Keras can't accumulate gradients on several replicas. Use a larger batch instead.")
            if self._training.accumulated_labels is None:
                self._training.accumulated_labels = tf.Variable(gradients.NO_COUNT, trainable=False)
        if self.train_function is None or force:
            self.train_function = self._step_function(self.train_step)

    def make_test_function(self, force: bool = False) -> None:
        if self.test_function is None or force:
            self.test_function = self._step_function(self.test_step)

    def _step_function(self, step: Callable[[Any], Logs]) -> Callable[[Any], Logs]:
        if self._has_several_workers():
            # Keras takes the mean of the workers' logs along their first axis.
            return internals.step_function(self, lambda data: tf.nest.map_structure(lambda log: log[None], step(data)))
        function = internals.step_function(self, step)
        if self.run_eagerly or self.jit_compile or self.steps_per_execution > 1:
            return function
        return traced_once(step, function, self._takes_open_shapes())

    def _takes_open_shapes(self) -> bool:
        arguments = self._training.compile_arguments or {}
        parts = [internals.all_layers(self), *map(arguments.get, ("loss", "metrics", "weighted_metrics"))]
        # Keras weighs the logged loss of each of several outputs by the static size of its batch.
        return len(getattr(self, "outputs", ())) < 2 and not any(map(is_users, keras.tree.flatten(parts)))

    def _has_several_workers(self) -> bool:
        strategy = self.distribute_strategy
        is_collective = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
        return is_collective and strategy.num_replicas_in_sync > len(strategy.extended.worker_devices)

    # Data

    def _examples(self, parser: Parser, x: Any, y: Any, weights: Any, with_labels: bool = True) -> Any:
        """A dataset as it is, or data in memory as checked examples."""
        if not isinstance(x, tf.data.Dataset):
            return datasets.in_memory(parser, *self._as_columns(x, y), weights, with_labels)
        if y is not None or weights is not None:
            raise ValueError("A dataset holds its own labels and weights. Pass it alone.")
        return x

    def _batches(
        self, parser: Parser, examples: Any, batch_size: int | None, shuffle: bool = False, with_labels: bool = True
    ) -> tf.data.Dataset:
        if isinstance(examples, Examples):
            seed = _SEED_OF_WORKERS if self._has_several_workers() else None
            return datasets.from_memory(examples, batch_size, shuffle, seed)
        return datasets.from_dataset(parser, examples, batch_size, with_labels)

    def _step_inputs(self, parser: Parser, batch: Examples, class_weight: Any, training: bool) -> tuple[Any, ...]:
        x, *others = parser.step_inputs(batch, class_weight)
        return self._prepared(x, training), *others

    def _steps(
        self,
        parser: Parser,
        examples: Any,
        batch_size: int | None,
        batches: tf.data.Dataset,
        class_weight: Any,
        training: bool,
    ) -> tf.data.Dataset:
        """What each step takes. `examples` are those that the batches are of."""
        return map_elements(batches, lambda batch: self._step_inputs(parser, batch, class_weight, training))

    def _for_keras(self, steps: tf.data.Dataset, count: int | None) -> tuple[tf.data.Dataset, int | None]:
        """The dataset that Keras gets, and its number of steps if that is known."""
        cardinality = int(steps.cardinality())
        if count is None and cardinality > 0 and self.steps_per_execution == 1:
            # Keras makes a new iterator whenever one ends, and each waits for the tokenizer's graph to be optimized.
            steps = steps.repeat()
            count = cardinality
        return self._as_whole_batches(steps).prefetch(2), count

    def _as_whole_batches(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """A strategy that can find the batch size joins a short batch to the next, whose width is another."""
        if self.distribute_strategy.num_replicas_in_sync == 1:
            return batches
        hidden = batches.flat_map(plain_python(lambda *parts: tf.data.Dataset.from_tensors(parts)))
        if batches.cardinality() == tf.data.UNKNOWN_CARDINALITY:
            return hidden
        return hidden.apply(tf.data.experimental.assert_cardinality(batches.cardinality()))

    @contextlib.contextmanager
    def _with_fresh_traces(self) -> Iterator[None]:
        """Makes Keras trace its steps anew if the weights that train have changed, or if the last run failed."""
        if self._training.traced_for != self._graph_revision():
            self.train_function = None
            self.test_function = None
            self._training.predict_functions.clear()
        self._training.traced_for = None
        yield
        self._training.traced_for = self._graph_revision()

    # What users call

    def fit(self, x: Any = None, y: Any = None, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
        """As Keras's, on a dataset, a table, lists, arrays or pandas columns. Single examples are batched."""
        given = inspect.signature(super().fit).bind(x, y, batch_size, *args, **kwargs).arguments
        for name in ("x", "y", "batch_size"):
            del given[name]
        validation = given.pop("validation_data", None)
        validation_size = given.pop("validation_batch_size", None) or batch_size
        share = given.pop("validation_split", 0) or 0
        if not 0 <= share < 1:
            raise ValueError(f"`validation_split` must be a share from 0 up to 1. Received: {share!r}")
        parser = self._new_parser()
        examples = self._examples(parser, x, y, given.pop("sample_weight", None))
        if validation is not None:  # As in Keras, it takes the place of a split.
            validation = self._examples(parser, *datasets.validation_parts(validation))
        elif share and not isinstance(examples, Examples):
            raise ValueError("A dataset can't be split by `validation_split`. Pass `validation_data`.")
        elif share:
            examples, validation = datasets.held_out(examples, share)
        batches = self._batches(parser, examples, batch_size, given.pop("shuffle", True))
        internals.require_compiled(self, "fit")
        steps = self._steps(parser, examples, batch_size, batches, given.pop("class_weight", None), training=True)
        steps, given["steps_per_epoch"] = self._for_keras(steps, given.get("steps_per_epoch"))
        if validation is not None:
            batches = self._batches(parser, validation, validation_size)
            given["validation_data"], given["validation_steps"] = self._for_keras(
                self._steps(parser, validation, validation_size, batches, None, training=False),
                given.get("validation_steps"),
            )
        with self._with_fresh_traces():
            return super().fit(steps, shuffle=False, **given)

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
        parser = self._new_parser()
        examples = self._examples(parser, x, y, sample_weight)
        batches = self._batches(parser, examples, batch_size)
        internals.require_compiled(self, "evaluate")
        batches, steps = self._for_keras(
            self._steps(parser, examples, batch_size, batches, None, training=False), steps
        )
        with self._with_fresh_traces():
            return super().evaluate(batches, None, None, verbose, None, steps, *args, **kwargs)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        """What a call gives, for any number of examples. Outputs for each token are padded with zeros."""
        parser = self._new_parser()
        batches = self._batches(parser, self._examples(parser, x, None, None, False), batch_size, with_labels=False)
        batches = map_elements(batches, lambda batch: (self._prepared(parser.model_inputs(batch), training=False),))
        with self._with_fresh_traces():
            step = self._predict_function(batches.element_spec, predicting.runs_on_local_replicas(self))
            return predicting.predictions(
                self, step, self._as_whole_batches(batches).prefetch(2), verbose, steps, callbacks
            )

    def _predict_function(self, spec: Any, on_replicas: bool) -> Callable[[Any], Any]:
        """It gives a list with the outputs of each replica."""
        strategy = self.distribute_strategy

        def step(batch: Any) -> Any:
            if on_replicas:
                return list(strategy.experimental_local_results(strategy.run(self.predict_step, args=(batch,))))
            return [self.predict_step(batch)]

        if self.run_eagerly:
            return step
        is_open = spec is not None and not on_replicas and (self._takes_open_shapes() or has_rows_of_texts(spec))
        key = str(spec if is_open else on_replicas)
        if key not in self._training.predict_functions:
            self._training.predict_functions[key] = tf.function(
                plain_python(step),
                input_signature=[spec] if is_open else None,
                reduce_retracing=True,
                jit_compile=self.compiled and self.jit_compile,
            )
        return self._training.predict_functions[key]

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None, return_dict: bool = False
    ) -> Any:
        parser = self._new_parser()
        batch = self._step_inputs(parser, self._examples(parser, x, y, sample_weight), class_weight, training=True)
        with self._with_fresh_traces():
            return super().train_on_batch(*batch, return_dict=return_dict)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        parser = self._new_parser()
        batch = self._step_inputs(parser, self._examples(parser, x, y, sample_weight), None, training=False)
        with self._with_fresh_traces():
            return super().test_on_batch(*batch, return_dict=return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        parser = self._new_parser()
        inputs = self._prepared(parser.model_inputs(self._examples(parser, x, None, None, False)), training=False)
        with self._with_fresh_traces():
            return predicting.joined(self._predict_function(None, on_replicas=False)((inputs,)))
