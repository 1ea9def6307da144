"""How a task model trains: on data as users have it, which is tokenized in tf.data."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.data.elements import encodings, map_elements
from tensorpiece.layers.collator import Collator
from tensorpiece.layers.token_accuracy import TokenAccuracy
from tensorpiece.options import IGNORED_LABEL
from tensorpiece.tasks import feeding
from tensorpiece.tasks.calling import TextModel


class TrainableModel(TextModel):
    label_keys: ClassVar[tuple[str, ...]] = ("label", "labels")

    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, *args: Any, **kwargs: Any) -> None:
        """Picks the task's loss and metric, unless they are given."""
        if not args[1:]:
            metrics = kwargs.get("metrics")
            kwargs["metrics"] = (
                self._metrics_named(metrics)
                if isinstance(metrics, list | tuple)
                else metrics or self._default_metrics()
            )
        # Batches differ in width, and XLA would compile each anew, with its padding.
        if kwargs.setdefault("jit_compile", False if keras.backend.backend() == "tensorflow" else "auto") is True:
            self.encoder.supports_jit = True
        super().compile(
            optimizer, self._default_loss() if loss is None else _on_logits(loss, self._default_loss()), *args, **kwargs
        )

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def _default_loss(self) -> keras.Loss:
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORED_LABEL)

    def _default_metrics(self) -> list[keras.Metric]:
        return [TokenAccuracy()]

    def _metrics_named(self, metrics: Any) -> list[Any]:
        """Keras's own "accuracy" would count ignored labels as wrong, and take logits for probabilities."""
        own = {metric.name: metric for metric in self._default_metrics()}
        return [own.get(metric, metric) if isinstance(metric, str) else metric for metric in metrics]

    def fit(self, x: Any = None, y: Any = None, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
        """As Keras's, on a dataset, lists, arrays or pandas columns. Texts are tokenized in tf.data."""
        given = inspect.signature(super().fit).bind(x, y, batch_size, *args, **kwargs).arguments
        for name in ("x", "y", "batch_size"):
            del given[name]
        weights, held_out = given.pop("sample_weight", None), given.pop("validation_data", None)
        share, held_out_size = given.pop("validation_split", 0), given.pop("validation_batch_size", None) or batch_size
        if not 0 <= share < 1:
            raise ValueError(f"`validation_split` must be a share from 0 up to 1. Received: {share!r}")
        share = share if held_out is None else 0
        training = self._dataset(x, y, weights, batch_size, given.pop("shuffle", True), (0, 1 - share))
        if share:
            given["validation_data"] = self._dataset(x, y, weights, held_out_size, part=(1 - share, 1))
        elif held_out is not None:
            given["validation_data"] = self._dataset(*feeding.held_out_parts(held_out), held_out_size)
        self._assert_compile_called("fit")
        if given.get("class_weight"):
            given["class_weight"] = self._class_weights(given["class_weight"])
        if given.get("steps_per_epoch") is None and self.steps_per_execution == 1 and training.cardinality() > 0:
            # One iterator then serves all epochs. Each new one would wait for the tokenizer's graph to be optimized.
            given["steps_per_epoch"], training = int(training.cardinality()), training.repeat()
        return super().fit(training, shuffle=False, **given)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if not kwargs.get("_use_cached_eval_dataset"):  # That is `fit`, with data that is ready.
            x = self._dataset(x, y, sample_weight, batch_size)
        return super().evaluate(x, None, None, verbose, None, *args, **kwargs)

    def predict(self, x: Any, batch_size: int | None = None, *args: Any, **kwargs: Any) -> np.ndarray:
        """What a call gives, for any number of examples. Logits for each token are padded with zeros."""
        batches = self._batches(x, None, None, batch_size, labelled=False)
        outputs = super().predict(
            map_elements(batches, lambda batch: self._tokens(self._unlabelled(batch))), None, *args, **kwargs
        )
        return outputs.to_tensor().numpy() if isinstance(outputs, tf.RaggedTensor) else outputs

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None, return_dict: bool = False
    ) -> Any:
        tokens, targets, *weights = self._batch_maker()(self._columns(x, y, sample_weight, labelled=True))
        class_weight = class_weight and self._class_weights(class_weight)
        return super().train_on_batch(tokens, targets, *weights, class_weight=class_weight, return_dict=return_dict)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        batch = self._batch_maker()(self._columns(x, y, sample_weight, labelled=True))
        return super().test_on_batch(*batch, return_dict=return_dict)

    def _class_weights(self, weights: Mapping[Any, float]) -> dict[int, float]:
        raise ValueError(f"A {type(self).__name__} takes no `class_weight`. Give it a loss of your own.")

    def _dataset(
        self,
        x: Any,
        y: Any,
        weights: Any,
        batch_size: int | None,
        shuffle: bool = False,
        part: tuple[float, float] = (0, 1),
    ) -> tf.data.Dataset:
        batches = self._batches(x, y, weights, batch_size, True, shuffle, part)
        return map_elements(batches, self._batch_maker()).prefetch(2)

    def _batch_maker(self) -> Callable[[Any], tuple[Any, ...]]:
        """A batch as users have it -> ids, targets, and weights if there are any."""
        make_examples = self._example_maker()

        def examples(batch: Any) -> tuple[Any, ...]:
            inputs, labels, weights = self._split(batch)
            tokens, targets, owners = make_examples(inputs, labels)
            if owners is not None:
                # Windows may be any number, and each replica needs as many as the others.
                count, replicas = tf.size(owners), self.distribute_strategy.num_replicas_in_sync
                rows = tf.range(-(-count // replicas) * replicas) % count
                tokens, targets, owners = tf.nest.map_structure(lambda v: tf.gather(v, rows), (tokens, targets, owners))
            if weights is None:
                return tokens, targets
            weights = tf.cast(weights if owners is None else tf.gather(weights, owners), tf.float32)
            return (
                tokens,
                targets,
                weights[:, None] if weights.shape.rank < targets.shape.rank and targets.dtype.is_integer else weights,
            )

        return examples

    def _batches(
        self,
        x: Any,
        y: Any,
        weights: Any,
        batch_size: int | None,
        labelled: bool,
        shuffle: bool = False,
        part: tuple[float, float] = (0, 1),
    ) -> tf.data.Dataset:
        if isinstance(x, tf.data.Dataset):
            if y is not None or weights is not None or part != (0, 1):
                raise ValueError("A dataset holds its own labels and weights, and can't be split. Pass it alone.")
            collator = functools.partial(Collator, self.tokenizer, **self._collation())
            return feeding.batched(x, self._is_single(x.element_spec, labelled), batch_size, collator)
        columns = self._columns(x, y, weights, labelled)
        count = feeding.row_count(columns)
        rows = range(int(count * part[0]), int(count * part[1]))
        if not rows:
            raise ValueError(f"`validation_split` leaves none of the {count} examples on one side. Change it.")
        return feeding.from_columns(columns, rows, batch_size or feeding.BATCH_SIZE, shuffle)

    def _columns(self, x: Any, y: Any, weights: Any, labelled: bool) -> Any:
        """Data in memory as one checked batch."""
        columns = feeding.as_columns("x", x)
        if y is not None or weights is not None:
            given = (feeding.as_columns("y", y), feeding.as_columns("sample_weight", weights))
            columns = self._joined(columns, *given)
        elif not labelled and isinstance(columns, tuple):
            columns = (columns,)  # Pairs, and not texts with their labels.
        feeding.row_count(columns)
        if labelled:
            self._check_labels(*self._split(columns)[:2])
        return columns

    def _joined(self, x: Any, y: Any, weights: Any) -> tuple[Any, ...]:
        """An element of a dataset. An empty tuple stands for labels that are within `x`, or not needed."""
        return (x, () if y is None else y, *([] if weights is None else [weights]))

    def _collation(self) -> dict[str, Any]:
        return {"per_example": ["y", "sample_weight", *self.label_keys]}

    def _is_single(self, element_spec: Any, labelled: bool) -> bool:
        """Whether a dataset's elements are examples, and not batches."""
        if encoding := next(encodings(element_spec), None):
            return (encoding["input_ids"].shape.rank or 1) < 2
        return not any(spec.shape.rank for spec in self._text_specs(element_spec)[:1])

    def _text_specs(self, element_spec: Any) -> list[Any]:
        inputs = self._split(element_spec)[0]
        inputs = (
            [inputs[name] for name in self.input_names if name in inputs] or inputs
            if isinstance(inputs, Mapping)
            else inputs
        )
        return [spec for spec in tf.nest.flatten(inputs) if spec.dtype == tf.string]

    def _split(self, element: Any) -> tuple[Any, Any, Any]:
        """Inputs, labels and weights, of a tuple or of a dict that has its labels in it."""
        parts = element if isinstance(element, tuple) else (element,)
        if len(parts) > 3:
            raise ValueError(
                f"An example is `(inputs, label)` or `(inputs, label, weight)`. Received {len(parts)} parts."
            )
        inputs, labels, weights = (*parts, None, None)[:3]
        if not tf.nest.flatten(labels) or labels is None:
            labels = feeding.pick(inputs, *self.label_keys) if isinstance(inputs, Mapping) else None
        return inputs, labels, weights

    def _unlabelled(self, batch: Any) -> Any:
        return self._coerced(self._split(batch)[0])

    def _check_labels(self, inputs: Any, labels: Any) -> None:
        """Raises for labels in memory that would fail later, in the middle of an epoch."""

    def _example_maker(self) -> Callable[[Any, Any], tuple[Any, Any, tf.Tensor | None]]:
        """A batch of inputs and labels -> ids, targets and, if rows are windows, the example that each is of."""
        raise NotImplementedError

    def _require_labels(self, labels: Any, form: str) -> Any:
        if labels is None:
            raise ValueError(f"A {type(self).__name__} trains on {form}. These examples have no labels.")
        return labels


def _on_logits(loss: Any, default: keras.Loss) -> Any:
    """The model gives logits, and a cross-entropy that takes them for probabilities would train on nonsense."""
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", "")
    if "crossentropy" in name.lower() and getattr(loss, "__module__", "keras").startswith("keras"):
        kind = getattr(keras.losses, name.title().replace("_", "") if "_" in name else name)
        return default if isinstance(default, kind) else kind(from_logits=True)
    if isinstance(loss, keras.Loss) and loss.get_config().get("from_logits") is False:
        raise ValueError(f"This model gives logits. Make the loss with `{type(loss).__name__}(from_logits=True)`.")
    return loss
