"""The objective of a classifier, with F1, precision, recall and AUC averaged over the classes."""

import functools
from typing import Any

import keras
from keras import ops

from tensorpiece.common.internals import mark_higher_as_better
from tensorpiece.networks.tensors import Tensor
from tensorpiece.tasks.classification.preprocessor import MULTI, REGRESSION
from tensorpiece.tasks.losses import OutputKind
from tensorpiece.tasks.metrics import SCORES, Named, flat_batch, score_of
from tensorpiece.tasks.objective import Objective

# AUC counts log-odds in bins. They are 4e-5 wide near 0, and widen in step with the distance from it, up to 30.
_BINS = 4096
_FINEST_ODDS = 0.01
_WIDEST_WARP = 8.7


def classification_objective(problem: str, class_count: int) -> Objective:
    if problem == REGRESSION:
        return Objective(OutputKind.NUMBERS)
    is_multi_label = problem == MULTI
    scores: Named = {kind: functools.partial(MacroScore, kind, class_count, is_multi_label) for kind in SCORES}
    named: Named = {**scores, "auc": functools.partial(MacroAUC, class_count, is_multi_label)}
    return Objective(OutputKind.MULTI_LABEL if is_multi_label else OutputKind.CLASSES, named)


def _by_class(targets: Tensor, logits: Tensor, weights: Tensor | None, multi_label: bool) -> tuple[Tensor, Tensor]:
    """`[examples, classes]` 0 and 1 for what is true, and `[examples, 1]` weights."""
    if multi_label:
        weights = ops.ones_like(logits[:, 0]) if weights is None else weights
        return ops.cast(targets >= 0.5, "float32"), ops.reshape(ops.cast(weights, "float32"), (-1, 1))
    ids, _, weights = flat_batch(targets, logits, weights)
    return ops.one_hot(ids, logits.shape[-1]), weights[:, None]


@keras.saving.register_keras_serializable(package="tensorpiece")
class MacroScore(keras.Metric):
    """As scikit-learn's `average="macro"`. For one label a text, classes that never occur or are chosen don't count."""

    def __init__(self, kind: str, classes: int, multi_label: bool, name: str) -> None:
        super().__init__(name=name)
        self._config = {"kind": kind, "classes": classes, "multi_label": multi_label, "name": name}
        self._kind = kind
        self._multi_label = multi_label
        self._counts = self.add_variable((3, classes), "zeros", name="counts")
        mark_higher_as_better(self)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        actual, weights = _by_class(y_true, y_pred, sample_weight, self._multi_label)
        if self._multi_label:
            predicted = ops.cast(y_pred > 0, "float32")
        else:
            predicted = ops.one_hot(ops.argmax(y_pred, axis=-1), y_pred.shape[-1])
        self._counts.assign_add(ops.sum(ops.stack([predicted * actual, predicted, actual]) * weights, axis=1))

    def result(self) -> Tensor:
        hits, predicted, actual = ops.unstack(ops.convert_to_tensor(self._counts))
        counted = ops.ones_like(hits) if self._multi_label else ops.cast(predicted + actual > 0, "float32")
        return ops.divide_no_nan(ops.sum(score_of(self._kind, hits, predicted, actual)), ops.sum(counted))

    def get_config(self) -> dict[str, Any]:
        return dict(self._config)


@keras.saving.register_keras_serializable(package="tensorpiece")
class MacroAUC(keras.Metric):
    """The area under the ROC curve of each class against the rest, averaged over the classes for which there is one."""

    def __init__(self, classes: int, multi_label: bool, name: str) -> None:
        super().__init__(name=name)
        self._config = {"classes": classes, "multi_label": multi_label, "name": name}
        self._classes = classes
        self._multi_label = multi_label
        self._counts = self.add_variable((classes, _BINS, 2), "zeros", name="counts")  # Negatives, then positives.
        mark_higher_as_better(self)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        actual, weights = _by_class(y_true, y_pred, sample_weight, self._multi_label)
        odds = y_pred
        if not self._multi_label:
            # `[examples, classes, classes]`: for each class, the logits of the others.
            others = ops.expand_dims(y_pred, 1) - ops.eye(self._classes) * 1e9
            odds = y_pred - ops.logsumexp(others, axis=-1)
        warped = ops.arcsinh(odds / _FINEST_ODDS) / _WIDEST_WARP
        bins = ops.clip(ops.cast((warped + 1) * (_BINS / 2), "int32"), 0, _BINS - 1)
        places = (ops.arange(self._classes, dtype="int32") * _BINS + bins) * 2 + ops.cast(actual, "int32")
        amounts = ops.reshape(weights * ops.ones_like(actual), (-1,))
        counts = ops.segment_sum(amounts, ops.reshape(places, (-1,)), self._classes * _BINS * 2)
        self._counts.assign_add(ops.reshape(counts, self._counts.shape))

    def result(self) -> Tensor:
        negatives, positives = ops.unstack(ops.convert_to_tensor(self._counts), axis=2)
        # A positive beats the negatives in lower bins, and ties with those in its own.
        wins = ops.sum(positives * (ops.cumsum(negatives, axis=1) - negatives / 2), axis=1)
        pairs = ops.sum(positives, axis=1) * ops.sum(negatives, axis=1)
        return ops.divide_no_nan(ops.sum(ops.divide_no_nan(wins, pairs)), ops.sum(ops.cast(pairs > 0, "float32")))

    def get_config(self) -> dict[str, Any]:
        return dict(self._config)
