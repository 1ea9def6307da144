"""Fits the metrics that a user names to a model that gives logits, and whose labels may be -100."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import keras
from keras import ops

from tensorpiece.batching.token_accuracy import TokenAccuracy
from tensorpiece.common.internals import copy_direction
from tensorpiece.model.objective import is_from_keras
from tensorpiece.networks.tensors import Tensor
from tensorpiece.tasks.losses import OutputKind
from tensorpiece.tokenizer.options import IGNORED_LABEL

# A name that a task knows -> what makes that metric under the name as the user spelled it.
Named = Mapping[str, Callable[[str], keras.Metric]]
MetricLike: TypeAlias = str | keras.Metric | Callable[..., Tensor]

SCORES = ("f1", "precision", "recall")
_ACCURACIES = ("accuracy", "acc", "sparse_categorical_accuracy", "categorical_accuracy", "binary_accuracy")
# Where a task doesn't define these, Keras's meaning makes no sense for it.
_TASK_NAMES = ("f1", "f1_score", "precision", "recall", "auc", "exact_match")


class BatchMetric(keras.Metric):
    """A metric that needs more of a batch than its labels, so that the model updates it itself."""

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        pass

    def update_from_batch(
        self, tokens: Mapping[str, Tensor], targets: Tensor, logits: Tensor, weights: Tensor | None
    ) -> None:
        raise NotImplementedError


def resolved(
    metrics: MetricLike | Iterable[MetricLike], named: Named, outputs: OutputKind, model_name: str
) -> list[MetricLike]:
    if not isinstance(metrics, list | tuple | dict):
        metrics = [metrics]
    return [_resolved(metric, named, outputs, model_name) for metric in keras.tree.flatten(metrics)]


def _resolved(metric: MetricLike, named: Named, outputs: OutputKind, model_name: str) -> MetricLike:
    name = metric.__name__ if inspect.isfunction(metric) and is_from_keras(metric) else metric
    if isinstance(name, str):
        known = {"f1_score": "f1"}.get(name.lower(), name.lower())
        if known in named:
            return named[known](name)
        if known in _ACCURACIES and outputs is OutputKind.CLASSES:
            return TokenAccuracy(name=name)
        if known in _ACCURACIES and outputs is OutputKind.MULTI_LABEL:
            return keras.metrics.BinaryAccuracy(name, threshold=0.0)
        if known in (*_ACCURACIES, *_TASK_NAMES):
            others = [*named, "mae" if outputs is OutputKind.NUMBERS else "accuracy"]
            raise ValueError(f"The metric {name!r} has no meaning for this {model_name}. It has {others}.")
        metric = keras.metrics.get(metric)
        if not isinstance(metric, keras.Metric):
            metric = keras.metrics.MeanMetricWrapper(metric)
        metric.name = name
    if isinstance(metric, keras.Metric) and is_from_keras(metric) and outputs is not OutputKind.NUMBERS:
        takes_these_logits = outputs is OutputKind.MULTI_LABEL and _takes_logits(metric)
        if not takes_these_logits:
            return OnProbabilities(metric, outputs is OutputKind.MULTI_LABEL)
    return metric


def _takes_logits(metric: keras.Metric) -> bool:
    """A threshold of 0 shows that the user has thought of logits."""
    config = metric.get_config()
    return bool(config.get("from_logits")) or 0 in (config.get("threshold"), config.get("thresholds"))


def flat_batch(targets: Tensor, logits: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """For a choice of one class: `[labels]` ids, their `[labels, classes]` logits, and weights that are 0 for -100."""
    if len(targets.shape) == len(logits.shape):
        targets = ops.argmax(targets, axis=-1)
    counts = ops.cast(ops.not_equal(targets, IGNORED_LABEL), "float32")
    if weights is not None:
        counts *= ops.cast(weights, "float32")
    ids = ops.reshape(ops.maximum(ops.cast(targets, "int32"), 0), (-1,))
    return ids, ops.reshape(logits, (-1, ops.shape(logits)[-1])), ops.reshape(counts, (-1,))


@keras.saving.register_keras_serializable(package="tensorpiece")
class OnProbabilities(keras.Metric):
    """Gives one of Keras's metrics what it expects: probabilities, labels in its own form, and none that is -100."""

    def __init__(self, metric: keras.Metric, multi_label: bool) -> None:
        super().__init__(name=metric.name)
        self._metric = metric
        self._multi_label = multi_label
        copy_direction(metric, self)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        metric = self._metric
        config = self._metric.get_config()
        if self._multi_label:
            metric.update_state(y_true, ops.sigmoid(y_pred), sample_weight)
            return
        ids, logits, weights = flat_batch(y_true, y_pred, sample_weight)
        is_binary = {"thresholds", "num_thresholds"} & config.keys() or type(metric).__name__.startswith("Binary")
        picks_classes = any(config.get(name) for name in ("top_k", "multi_label")) or config.get("class_id") is not None
        if is_binary and not picks_classes and logits.shape[-1] == 2:
            # As with one sigmoid, the second class is the positive one.
            odds = logits[:, 1:] - logits[:, :1]
            labels = ops.cast(ids[:, None], "float32")
            metric.update_state(labels, odds if _takes_logits(metric) else ops.sigmoid(odds), weights)
            return
        takes_ids = "sparse" in f"{type(metric).__name__} {metric.name}".lower() or config.get("sparse_y_true")
        labels = ids if takes_ids else ops.one_hot(ids, ops.shape(logits)[-1])
        if config.get("sparse_y_pred"):
            metric.update_state(labels, ops.argmax(logits, axis=-1), weights)
        else:
            metric.update_state(labels, logits if _takes_logits(metric) else ops.softmax(logits), weights)

    def result(self) -> Tensor:
        return self._metric.result()

    def reset_state(self) -> None:
        self._metric.reset_state()

    def get_config(self) -> dict[str, Any]:
        return {"metric": keras.saving.serialize_keras_object(self._metric), "multi_label": self._multi_label}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "OnProbabilities":
        return cls(keras.saving.deserialize_keras_object(config["metric"]), config["multi_label"])


def score_of(kind: str, hits: Tensor, predicted: Tensor, actual: Tensor) -> Tensor:
    divisors = {"precision": predicted, "recall": actual, "f1": (predicted + actual) / 2}
    return ops.divide_no_nan(hits, divisors[kind])
