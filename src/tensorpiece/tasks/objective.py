"""What a task is trained toward, and how it is measured."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import keras

from tensorpiece.batching.token_accuracy import TokenAccuracy
from tensorpiece.common.types import Nest
from tensorpiece.model.objective import is_from_keras
from tensorpiece.networks.tensors import Tensor
from tensorpiece.tasks import losses, metrics
from tensorpiece.tasks.losses import LossLike, OutputKind
from tensorpiece.tasks.metrics import MetricLike
from tensorpiece.tokenizer.options import IGNORED_LABEL

# The targets, the logits and the weights, as a loss or a metric gets them.
Terms = tuple[Tensor, Tensor, Tensor | None]


@dataclass(frozen=True)
class Objective:
    """The default loss and metric follow from the kind of output."""

    output_kind: OutputKind = OutputKind.CLASSES
    named_metrics: metrics.Named = field(default_factory=dict)
    takes_label_smoothing: bool = True

    def for_metrics(self, tokens: Nest, targets: Tensor, outputs: Nest, weights: Tensor | None) -> Terms:
        return targets, outputs, weights

    def for_loss(self, loss: keras.Loss, tokens: Nest, targets: Tensor, outputs: Nest, weights: Tensor | None) -> Terms:
        """Class ids become one-hot for any of Keras's losses but the sparse one. A user's own loss gets the ids."""
        targets, logits, weights = self.for_metrics(tokens, targets, outputs, weights)
        are_ids = self.output_kind is OutputKind.CLASSES and keras.backend.is_int_dtype(targets.dtype)
        if not are_ids or losses.is_sparse(loss) or not is_from_keras(loss):
            return targets, logits, weights
        one_hot = keras.ops.one_hot(keras.ops.maximum(targets, 0), keras.ops.shape(logits)[-1])
        is_ignored = keras.ops.expand_dims(keras.ops.equal(targets, IGNORED_LABEL), -1)
        return keras.ops.where(is_ignored, float(IGNORED_LABEL), one_hot), logits, weights

    def resolved_loss(self, loss: LossLike, model_name: str) -> LossLike:
        loss = losses.resolved(loss, self._default_loss(), self.output_kind)
        if losses.smoothing_of(loss) and not self.takes_label_smoothing:
            raise ValueError(f"A {model_name} takes no `label_smoothing`, which would move probability onto padding.")
        return loss

    def resolved_metrics(self, given: MetricLike | Iterable[MetricLike] | None, model_name: str) -> list[MetricLike]:
        if given is None:
            given = self._default_metric()
        return metrics.resolved(given, self.named_metrics, self.output_kind, model_name)

    def _default_loss(self) -> keras.Loss:
        if self.output_kind is OutputKind.CLASSES:
            return keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORED_LABEL)
        if self.output_kind is OutputKind.MULTI_LABEL:
            return keras.losses.BinaryCrossentropy(from_logits=True)
        return keras.losses.MeanSquaredError()

    def _default_metric(self) -> keras.Metric:
        if self.output_kind is OutputKind.CLASSES:
            return TokenAccuracy()
        if self.output_kind is OutputKind.MULTI_LABEL:
            return keras.metrics.BinaryAccuracy("accuracy", threshold=0.0)
        return keras.metrics.MeanAbsoluteError()
