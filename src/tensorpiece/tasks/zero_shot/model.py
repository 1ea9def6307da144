"""The `ZeroShotClassifier` model."""

from collections.abc import Sequence
from typing import Any, Self, Unpack

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.common.arguments import one_of
from tensorpiece.common.files import Location
from tensorpiece.common.types import Json, TextLike
from tensorpiece.encoder.keywords import NetworkKeywords
from tensorpiece.encoder.layer import Encoder
from tensorpiece.model.datasets import BATCH_SIZE
from tensorpiece.networks.backbone import Mode, Tokens
from tensorpiece.networks.heads import SEQUENCE
from tensorpiece.networks.tensors import Tensor
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tasks import stored_heads
from tensorpiece.tasks.base import TaskModel
from tensorpiece.tasks.classes import label_names
from tensorpiece.tasks.classification.objective import classification_objective
from tensorpiece.tasks.classification.preprocessor import MULTI, SINGLE
from tensorpiece.tasks.infer_inputs import texts_to_infer
from tensorpiece.tasks.inference import Answers, Served, in_slices, rows_that_fit
from tensorpiece.tasks.options import WITH_OWN_PAIRS
from tensorpiece.tasks.serving import Request, float_outputs
from tensorpiece.tasks.zero_shot.preprocessor import HypothesisPreprocessor
from tensorpiece.tokenizer.sequence.truncation import Span


@keras.saving.register_keras_serializable(package="tensorpiece")
class ZeroShotClassifier(TaskModel):
    """Classifies texts by labels that it never trained on.

    A model for natural language inference (NLI) judges whether the text entails a sentence about each label. It trains
    on `(text, label)`. A call gives `[..., labels]` logits.
    """

    task = SEQUENCE
    _followed_options = WITH_OWN_PAIRS
    _task_preprocessor: HypothesisPreprocessor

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
        self._template = hypothesis_template
        self._multi_label = multi_label
        self._nli_labels = tuple(nli_labels)
        self._entailment = next(number for number, name in enumerate(nli_labels) if _is_entailment(name))
        self._problem = MULTI if multi_label or len(labels) == 1 else SINGLE
        self._task_preprocessor = HypothesisPreprocessor(
            type(self).__name__, encoder, list(labels), hypothesis_template, self._problem
        )
        self._objective = classification_objective(self._problem, len(labels))
        self._add_head(len(nli_labels), read)

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Location,
        labels: Sequence[str] | None = None,
        hypothesis_template: str | None = None,
        multi_label: bool | None = None,
        **options: Unpack[NetworkKeywords],
    ) -> Self:
        """Loads an NLI checkpoint. A setting that isn't given is as `save_pretrained` wrote it.

        Args:
            name_or_folder: A checkpoint on the Hub or on disk, or at any address of `tf.io.gfile`.
            labels: The names of the labels.
            hypothesis_template: The sentence about a label, with `{}` in its place. By default it is `"This example is
                {}."`.
            multi_label: Whether each label is judged on its own, so that the scores don't sum to 1. False by default.
            **options: Those of [`Encoder.from_pretrained`][tensorpiece.Encoder.from_pretrained].

        Returns:
            A `ZeroShotClassifier`.

        Raises:
            ValueError: If a weight is missing or misshapen, or the checkpoint has a setting that isn't implemented. The
                error names it.
        """
        keywords: dict[str, Any] = dict(options)
        pretrained = Pretrained(name_or_folder, keywords)
        stored = stored_heads.stored_settings(pretrained, cls)
        if labels is None:
            labels = stored.get("labels")
        if hypothesis_template is None:
            hypothesis_template = stored.get("hypothesis_template", "This example is {}.")
        if multi_label is None:
            multi_label = stored.get("multi_label", False)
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
        nli_labels = (
            stored_heads.chosen_labels(pretrained, cls, None, keywords).names
            if stored_heads.has_head(pretrained, cls)
            else []
        )
        if len(nli_labels) < 2 or not any(map(_is_entailment, nli_labels)):
            raise ValueError(
                f"A ZeroShotClassifier needs an NLI checkpoint with an 'entailment' label, and {pretrained.name} has "
                f"the labels {nli_labels}. If it is one, name them in the `id2label` of its config.json."
            )
        return stored_heads.load_model(cls, pretrained, keywords, own | {"nli_labels": nli_labels})

    @property
    def labels(self) -> list[str]:
        """The names of the labels, in the order of the logits."""
        return list(self._task_preprocessor.classes.names)

    def infer(self, text: TextLike, *, batch_size: int = BATCH_SIZE, jit_compile: bool | None = None) -> Answers:
        """Classifies texts, in their order.

        Args:
            text: One text, or many.
            batch_size: The most rows that the network reads at once, 32 by default.
            jit_compile: Whether to compile the network with XLA. By default only a model in int8 is compiled.

        Returns:
            A dict of NumPy arrays, or of tensors inside a graph. `label` and `score` are `[batch]`. `labels` and
            `scores` are `[batch, labels]`, with the best first. For a single text there is no batch axis.
        """
        texts = texts_to_infer(self._task_preprocessor, text=text)
        return self._server.infer(self._request(self.input_names, jit_compile), texts, batch_size)

    def export(  # type: ignore[override]
        self,
        path: Location | None = None,
        format: str | None = None,
        *,
        jit_compile: bool | None = None,
        portable: bool | None = None,
        warmup: bool = True,
        default_signature: str | None = None,
        verbose: bool | None = None,
        filepath: Location | None = None,
    ) -> None:
        """Writes a SavedModel that takes `text`, and gives what `infer` does.

        Args:
            path: The folder or the file to write, as in [`Model.export`][tensorpiece.Model.export].
            jit_compile: As in `infer`.
            format: Only `"tf_saved_model"`. This task has no ONNX or LiteRT export.
            portable: True is refused, as this task's export needs TF Text.
            warmup: As in `Model.export`.
            default_signature: As in `Model.export`.
            verbose: As in `Model.export`.
            filepath: As in `Model.export`.

        Raises:
            ValueError: If the format can't hold this model. The error names the part that it can't hold.
        """
        destination = self._destination(path, filepath, format, portable, warmup, default_signature, verbose)
        self._server.export(destination, self._request(self.input_names, jit_compile))

    def _outputs(self, tokens: Tokens, mode: Mode) -> Tensor:
        """One logit for each pair. A call then gives `[..., labels]`."""
        pooled = self._backbone.pooled(tokens, mode, self._head.settings.pooling or "cls")
        logits = self._head(pooled, self._backbone.dropout(mode))
        if self._problem == SINGLE:
            return logits[:, self._entailment]
        # As in the pipeline, the opposite is the first label, or the last if the first is entailment.
        return logits[:, self._entailment] - logits[:, -1 if self._entailment == 0 else 0]

    def _serve(self, request: Request, inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
        ids, sides = self._task_preprocessor.pairs(inputs["text"])
        lengths = sides[0].lengths + sides[1].lengths

        def judge(start: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
            """The pairs are laid out here, since all of them would hold each text once for each label."""
            some = [Span(side.starts[start:stop], side.lengths[start:stop]) for side in sides]
            return float_outputs(self._outputs, self._task_preprocessor.padded_pairs(ids, some), request)

        logits = in_slices(judge, tf.size(lengths), lambda start: rows_that_fit(lengths, start))
        logits = tf.reshape(logits, [-1, len(self.labels)])
        scores = ops.sigmoid(logits) if self._problem == MULTI else tf.nn.softmax(logits)
        order = tf.math.top_k(logits, len(self.labels)).indices
        labels = self._task_preprocessor.classes.named(order)
        scores = tf.gather(scores, order, batch_dims=1)
        return {"label": labels[:, 0], "score": scores[:, 0], "labels": labels, "scores": scores}

    def _weight_metadata(self) -> Json:
        return {"labels": list(self._nli_labels)}  # Those of the head. The others only make the hypotheses.

    def _hypothesis_settings(self) -> Json:
        return {"labels": self.labels, "hypothesis_template": self._template, "multi_label": self._multi_label}

    def _settings(self) -> Json:
        return self._hypothesis_settings() | {"nli_labels": list(self._nli_labels)}

    def _head_config(self) -> Json:
        config = stored_heads.label_config(list(self._nli_labels), are_integers=False)
        return config | stored_heads.settings_config(type(self), self._hypothesis_settings())


def _is_entailment(name: str) -> bool:
    return name.lower().startswith("entail")
