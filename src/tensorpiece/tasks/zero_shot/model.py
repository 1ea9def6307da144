"""The `ZeroShotClassifier` model."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.common.arguments import one_of
from tensorpiece.encoder.layer import Encoder
from tensorpiece.networks.backbone import Mode, Tokens
from tensorpiece.networks.config import Json
from tensorpiece.networks.heads import SEQUENCE
from tensorpiece.networks.tensors import Tensor
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tasks import calls, losses, stored_heads
from tensorpiece.tasks.base import Location, TaskModel
from tensorpiece.tasks.classes import label_names
from tensorpiece.tasks.datasets import BATCH_SIZE
from tensorpiece.tasks.inference import Answers, Served, a_few_rows_at_a_time
from tensorpiece.tasks.serving import Request
from tensorpiece.tasks.zero_shot.parser import HypothesisParser


@keras.saving.register_keras_serializable(package="tensorpiece")
class ZeroShotClassifier(TaskModel):
    """Classifies by labels that it never trained on: an NLI model judges whether a text entails each of them.

    `infer` and the export give the best `label` and its `score`, and all `labels` and `scores` with the best first.
    """

    task = SEQUENCE
    _parser: HypothesisParser

    def __init__(
        self,
        encoder: Encoder,
        labels: Sequence[str] = (),
        hypothesis_template: str = "",
        multi_label: bool = False,
        nli_labels: Sequence[str] = (),
        read: Reader | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(encoder, **kwargs)
        self._own: Mapping[str, Any] = {"hypothesis_template": hypothesis_template, "multi_label": multi_label}
        self._nli_labels = tuple(nli_labels)
        self._entailment = next(number for number, name in enumerate(nli_labels) if _is_entailment(name))
        self._is_multi_label = multi_label or len(labels) == 1
        name = type(self).__name__
        self._parser = HypothesisParser(name, encoder, list(labels), hypothesis_template, self._is_multi_label)
        self._add_head(len(nli_labels), read)

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Location,
        labels: Sequence[str],
        hypothesis_template: str = "This example is {}.",
        multi_label: bool = False,
        **options: Any,
    ) -> Self:
        """Loads an NLI checkpoint. With `multi_label`, each label is judged on its own, and scores don't sum to 1."""
        if not hasattr(labels, "__iter__"):
            raise TypeError(f"`labels` must be a list of names. Received: {labels!r}")
        if not isinstance(hypothesis_template, str) or "{}" not in hypothesis_template:
            raise ValueError(
                f"`hypothesis_template` needs `{{}}` where the label goes. Received: {hypothesis_template!r}"
            )
        own = {
            "labels": label_names(labels)[0],
            "hypothesis_template": hypothesis_template,
            "multi_label": one_of("multi_label", multi_label, (True, False)),
        }
        pretrained = Pretrained(name_or_folder, options)
        nli_labels = (
            stored_heads.chosen_labels(pretrained, cls, None, options).names
            if stored_heads.has_head(pretrained, cls)
            else []
        )
        if len(nli_labels) < 2 or not any(map(_is_entailment, nli_labels)):
            raise ValueError(
                f"A ZeroShotClassifier needs an NLI checkpoint with an 'entailment' label, and {pretrained.name} has "
                f"the labels {nli_labels}. If it is one, name them in the `id2label` of its config.json."
            )
        return stored_heads.load_model(cls, pretrained, options, own | {"nli_labels": nli_labels})

    @property
    def labels(self) -> list[str]:
        return list(self._parser.classes.names)

    def infer(self, text: Any, *, batch_size: int = BATCH_SIZE, jit_compile: bool | None = None) -> Answers:
        """The answers for one text or many, as NumPy arrays in their order."""
        texts, is_single = self._texts(text=text)
        return self._answers(self._request(texts, jit_compile), texts, is_single, batch_size)

    def export(self, path: Location, *, jit_compile: bool | None = None, verbose: bool | None = None) -> None:
        """Writes a SavedModel that takes `text`, and gives what `infer` does."""
        self._export(path, self._request(self.input_names, jit_compile), verbose)

    def _outputs(self, tokens: Tokens, mode: Mode) -> Tensor:
        """One logit for each pair. A call then gives `[..., labels]`."""
        pooled = self._backbone.pooled(tokens, mode, self._head.settings.pooling or "cls")
        logits = self._head(pooled, self._backbone.dropout(mode))
        if not self._is_multi_label:
            return logits[:, self._entailment]
        # As in the pipeline, the opposite is the first label, or the last if the first is entailment.
        return logits[:, self._entailment] - logits[:, -1 if self._entailment == 0 else 0]

    def _serve(self, request: Request, inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
        outputs = functools.partial(self._outputs, mode=Mode(compiled=request.jit_compile))
        logits = calls.on_rows(functools.partial(a_few_rows_at_a_time, outputs), self._parser.tokens(inputs))
        scores = ops.sigmoid(logits) if self._is_multi_label else tf.nn.softmax(logits)
        order = tf.math.top_k(logits, len(self.labels)).indices
        labels = self._parser.classes.named(order)
        scores = tf.gather(scores, order, batch_dims=1)
        return {"label": labels[:, 0], "score": scores[:, 0], "labels": labels, "scores": scores}

    def _output_kind(self) -> losses.Outputs:
        return losses.Outputs.MULTI_LABEL if self._is_multi_label else losses.Outputs.CLASSES

    def _settings(self) -> Json:
        return {"labels": self.labels, "nli_labels": list(self._nli_labels), **self._own}

    def _head_config(self) -> Json:
        return stored_heads.label_config(list(self._nli_labels), are_integers=False)


def _is_entailment(name: str) -> bool:
    return name.lower().startswith("entail")
