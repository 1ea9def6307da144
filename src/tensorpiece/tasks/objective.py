"""What a task is trained toward, and how it is measured."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import keras

from tensorpiece.batching.token_accuracy import TokenAccuracy
from tensorpiece.networks.tensors import Tensor
from tensorpiece.tasks import losses, metrics
from tensorpiece.tasks.losses import OutputKind
from tensorpiece.tokenizer.options import IGNORED_LABEL

# The tokens, the targets and the model's outputs -> the targets and the logits as losses and metrics see them.
Align = Callable[[Any, Tensor, Any], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Objective:
    """The default loss and metric follow from the kind of output."""

    output_kind: OutputKind = OutputKind.CLASSES
    named_metrics: metrics.Named = field(default_factory=dict)
    align: Align = lambda tokens, targets, outputs: (targets, outputs)
    takes_label_smoothing: bool = True

    def resolved_loss(self, loss: Any, model_name: str) -> Any:
        loss = losses.resolved(loss, self._default_loss(), self.output_kind)
        if losses.smoothing_of(loss) and not self.takes_label_smoothing:
            raise ValueError(f"A {model_name} takes no `label_smoothing`, which would move probability onto padding.")
        return loss

    def resolved_metrics(self, given: Any, model_name: str) -> list[Any]:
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
