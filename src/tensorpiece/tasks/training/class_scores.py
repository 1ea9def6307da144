"""F1, precision, recall and AUC for texts, each averaged over the classes, and the first three for entities."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.internals import mark_higher_as_better
from tensorpiece.networks.tensors import Tensor
from tensorpiece.options import IGNORED_LABEL
from tensorpiece.rows import gather, true_indices
from tensorpiece.tasks.tag_schemes import TagScheme
from tensorpiece.tasks.training.metrics import BatchMetric, flat_batch

SCORES = ("f1", "precision", "recall")
# AUC counts log-odds in bins. They are 4e-5 wide near 0, and widen in step with the distance from it, up to 30.
_BINS = 4096
_FINEST_ODDS = 0.01
_WIDEST_WARP = 8.7


def _score(kind: str, hits: Tensor, predicted: Tensor, actual: Tensor) -> Tensor:
    divisors = {"precision": predicted, "recall": actual, "f1": (predicted + actual) / 2}
    return ops.divide_no_nan(hits, divisors[kind])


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
        return ops.divide_no_nan(ops.sum(_score(self._kind, hits, predicted, actual)), ops.sum(counted))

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


@keras.saving.register_keras_serializable(package="tensorpiece")
class EntityScore(BatchMetric):
    """As seqeval counts: an entity is right if its kind, its first word and its last word all are."""

    def __init__(self, kind: str, tags: list[str], name: str) -> None:
        super().__init__(name=name)
        self._config = {"kind": kind, "tags": list(tags), "name": name}
        self._kind = kind
        self._scheme = TagScheme(tags)
        self._counts = self.add_variable((3,), "zeros", name="counts")
        mark_higher_as_better(self)

    def update_from_batch(
        self, tokens: Mapping[str, Tensor], targets: Tensor, logits: Tensor, weights: Tensor | None
    ) -> None:
        def spread(values: Tensor) -> tf.Tensor:
            return tf.broadcast_to(values, tf.shape(targets))[tf.not_equal(targets, IGNORED_LABEL)]

        # A word may have several pieces with a label each. They lie side by side, also across windows.
        is_first = tf.equal(spread(tokens.get("is_later_piece", 0)), 0)
        firsts = true_indices(is_first)
        lasts = tf.concat([firsts, [tf.size(is_first)]], 0)[1:] - 1
        sentences = gather(spread(tokens["example"][:, None]), firsts)
        word_weights = gather(spread(1.0 if weights is None else weights), firsts)

        def entities(piece_tags: tf.Tensor) -> tf.Tensor:
            """For each word that starts an entity, one number for its kind and its length. -1 for other words."""
            tags = self._scheme.of_words(gather(piece_tags, firsts), gather(piece_tags, lasts))
            opens = self._scheme.opens(tags, sentences)
            runs = tf.cumsum(tf.cast(opens, tf.int32)) - 1
            lengths = gather(tf.math.segment_sum(tf.ones_like(runs), runs), runs)
            codes = lengths * len(self._scheme.kinds) + self._scheme.kind_ids(tags)
            return tf.where(opens & self._scheme.is_entity(tags), codes, -1)

        actual = entities(spread(targets))
        predicted = entities(spread(tf.argmax(logits, -1, tf.int32)))
        found = tf.stack([tf.equal(actual, predicted) & (actual >= 0), predicted >= 0, actual >= 0])
        self._counts.assign_add(tf.reduce_sum(tf.cast(found, tf.float32) * word_weights, 1))

    def result(self) -> Tensor:
        return _score(self._kind, *ops.unstack(ops.convert_to_tensor(self._counts)))

    def get_config(self) -> dict[str, Any]:
        return dict(self._config)
