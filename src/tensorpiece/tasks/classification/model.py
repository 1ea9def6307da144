"""The `TextClassifier` model."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self, Unpack

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.checkpoints import sentence_modules
from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.checkpoints.sentence_modules import CrossEncoder
from tensorpiece.common.arguments import one_of, optional_integer
from tensorpiece.common.files import Location
from tensorpiece.common.types import Json, TextLike
from tensorpiece.encoder.keywords import ClassifierKeywords
from tensorpiece.encoder.layer import Encoder
from tensorpiece.model.datasets import BATCH_SIZE
from tensorpiece.networks.backbone import Mode, Tokens
from tensorpiece.networks.blocks.activations import ACTIVATIONS
from tensorpiece.networks.heads import SEQUENCE
from tensorpiece.networks.tensors import Tensor
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tasks import stored_heads
from tensorpiece.tasks.base import TaskModel
from tensorpiece.tasks.classes import LabelNames, LabelSet, labels_as_metadata
from tensorpiece.tasks.classification.objective import classification_objective
from tensorpiece.tasks.classification.preprocessor import MULTI, REGRESSION, SINGLE, ClassificationPreprocessor
from tensorpiece.tasks.infer_inputs import texts_to_infer
from tensorpiece.tasks.inference import Answers, Served
from tensorpiece.tasks.serving import Request, network_outputs
from tensorpiece.tokenizer.layer import recorded_options, text_names

_NAMES_OF_IDS = {"label": "label_id", "labels": "label_ids"}


@keras.saving.register_keras_serializable(package="tensorpiece")
class TextClassifier(TaskModel):
    """Gives each text, or each pair of texts, a label.

    It trains on `(text, label)` or `((text, text_pair), label)`. A call gives `[..., labels]` logits.

    Examples:
        >>> model = tp.TextClassifier.from_pretrained("google/bert_uncased_L-2_H-128_A-2", labels=["bad", "good"])
        >>> model.infer(["Loved it", "Never again", "Fine"])["logits"].shape
        (3, 2)
    """

    task = SEQUENCE
    _is_portable = True
    _task_preprocessor: ClassificationPreprocessor

    def __init__(
        self,
        encoder: Encoder,
        labels: Sequence[str] = (),
        problem_type: str | None = None,
        integer_labels: bool = False,
        cross_encoder: Mapping[str, Any] | None = None,
        read: Reader | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(encoder, **kwargs)
        self._stated_problem = problem_type and one_of("problem_type", problem_type, (SINGLE, MULTI, REGRESSION))
        # One logit is the odds of its label, as a reranker's is.
        self._problem = MULTI if len(labels) == 1 and problem_type != REGRESSION else problem_type or SINGLE
        self._cross_encoder = None if cross_encoder is None else CrossEncoder(**cross_encoder)
        prompt = self._cross_encoder.prompt if self._cross_encoder else ""
        classes = LabelSet(labels, integer_labels)
        self._task_preprocessor = ClassificationPreprocessor(
            type(self).__name__, encoder, classes, self._problem, prompt
        )
        self._objective = classification_objective(self._problem, len(labels))
        self._add_head(len(labels), read)

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Location,
        labels: LabelNames | None = None,
        problem_type: str | None = None,
        **options: Unpack[ClassifierKeywords],
    ) -> Self:
        """Loads a checkpoint with its head. It warns if the head is new.

        Args:
            name_or_folder: A checkpoint on the Hub or on disk, or at any address of `tf.io.gfile`.
            labels: The names of the labels, their integers, or their number. By default they are the checkpoint's.
                If they differ from those, the model gets a new, untrained output layer.
            problem_type: `"single_label_classification"`, `"multi_label_classification"` or `"regression"`. By default
                it is the checkpoint's.
            **options: Those of [`Encoder.from_pretrained`][tensorpiece.Encoder.from_pretrained]. Also transformers'
                `num_labels`, `id2label` and `label2id`. An `id2label` of the checkpoint's size only renames its labels.

        Returns:
            A `TextClassifier`.

        Raises:
            ValueError: If a weight is missing or misshapen, or the checkpoint has a setting that isn't implemented. The
                error names it.
        """
        keywords: dict[str, Any] = dict(options)
        pretrained = Pretrained(name_or_folder, keywords)
        names_labels = labels is not None or keywords.keys() & {"num_labels", "id2label", "label2id"}
        if problem_type == REGRESSION and not names_labels and not stored_heads.has_head(pretrained, cls):
            labels = ["score"]
        chosen = stored_heads.chosen_labels(pretrained, cls, labels, keywords)
        own: dict[str, Any] = {"labels": chosen.names, "integer_labels": chosen.are_integers}
        if chosen.need_new_layer:
            own["problem_type"] = problem_type or (REGRESSION if len(chosen.names) == 1 else None)
        else:
            own["problem_type"] = problem_type or pretrained.config.get("problem_type")
            if cross_encoder := sentence_modules.read_cross_encoder(pretrained.named, pretrained.config):
                if problem_type is not None:  # The user has said what the scores are.
                    cross_encoder.activation = None
                own["cross_encoder"] = dataclasses.asdict(cross_encoder)
        return stored_heads.load_model(cls, pretrained, keywords, own, chosen.need_new_layer)

    @property
    def labels(self) -> list[str]:
        """The names of the labels, in the order of the logits."""
        return list(self._task_preprocessor.classes.names)

    def infer(
        self,
        text: TextLike,
        text_pair: TextLike | None = None,
        *,
        top_k: int | None = None,
        batch_size: int = BATCH_SIZE,
        jit_compile: bool | None = None,
    ) -> Answers:
        """Classifies texts, in their order.

        Args:
            text: One text, or many.
            text_pair: The second text of each pair. A single text is paired with each of many.
            top_k: Adds the outputs `labels` and `scores`, which have up to this many of the best labels for each text.
            batch_size: The most rows that the network reads at once, 32 by default.
            jit_compile: Whether to compile the network with XLA. By default only a model in int8 is compiled.

        Returns:
            A dict of NumPy arrays, or of tensors inside a graph. `label` and `score` are `[batch]`, and `logits` is
            `[batch, labels]`. The score is the top label's probability, or under regression the number itself. For a
            single text there is no batch axis.
        """
        texts = texts_to_infer(self._task_preprocessor, text=text, text_pair=text_pair)
        request = self._request(texts.columns, jit_compile, optional_integer("top_k", top_k))
        return self._server.infer(request, texts, batch_size)

    def export(  # type: ignore[override]
        self,
        path: Location | None = None,
        pairs: bool | None = None,
        *,
        top_k: int | None = None,
        jit_compile: bool | None = None,
        format: str | None = None,
        portable: bool | None = None,
        warmup: bool = True,
        default_signature: str | None = None,
        verbose: bool | None = None,
        filepath: Location | None = None,
    ) -> None:
        """Writes a SavedModel that takes `text`, and gives what `infer` does.

        In ONNX and LiteRT, `label_id` stands for `label`, and the file's metadata has the names as JSON in `labels`.

        Args:
            path: The folder or the file to write, as in [`Model.export`][tensorpiece.Model.export].
            pairs: Whether it also takes `text_pair`. False by default. For a reranker, which has one logit and no
                `problem_type`, you must pass it.
            top_k: As in `infer`.
            jit_compile: As in `infer`.
            format: As in `Model.export`.
            portable: As in `Model.export`.
            warmup: As in `Model.export`.
            default_signature: As in `Model.export`.
            verbose: As in `Model.export`.
            filepath: As in `Model.export`.

        Raises:
            ValueError: If the format can't hold this model. The error names the part that it can't hold.
        """
        destination = self._destination(path, filepath, format, portable, warmup, default_signature, verbose)
        is_reranker = len(self.labels) == 1 and (self._stated_problem is None or self._cross_encoder is not None)
        if is_reranker and pairs is None:
            raise ValueError(
                "This model has one logit, as rerankers do. To score a query with a passage, export it with "
                "`pairs=True`. If it is for single texts, say `pairs=False`."
            )
        request = self._request(
            text_names(pairs or False), destination.compiles(jit_compile), optional_integer("top_k", top_k)
        )
        metadata = recorded_options(self.tokenizer, int8=self._backbone.is_int8)
        if destination.is_converted:
            metadata["labels"] = json.dumps(self.labels)
        self._server.export(destination, request, metadata=metadata)

    def _outputs(self, tokens: Tokens, mode: Mode) -> Tensor:
        pooled = self._backbone.pooled(tokens, mode, self._head.settings.pooling or "cls")
        return self._head(pooled, self._backbone.dropout(mode))

    def _serve(
        self, request: Request[int | None], inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]
    ) -> Served:
        logits = network_outputs(self._outputs, self._task_preprocessor.tokens(inputs, ragged=True), request)
        if self._cross_encoder and self._cross_encoder.activation:
            scores = ACTIVATIONS[self._cross_encoder.activation](logits)
        else:
            scores = {SINGLE: ops.softmax, MULTI: ops.sigmoid, REGRESSION: tf.identity}[self._problem](logits)
        classes = self._task_preprocessor.classes
        ids = {"label": tf.argmax(logits, 1, tf.int32)}
        answers = {"score": tf.reduce_max(scores, 1), "logits": logits}
        if top_k := request.static:
            ids["labels"] = tf.math.top_k(logits, min(top_k, len(classes))).indices
            answers["scores"] = tf.gather(scores, ids["labels"], batch_dims=1)
        if request.is_converted:
            return {_NAMES_OF_IDS[name]: each for name, each in ids.items()} | answers
        return {name: classes.named(each) for name, each in ids.items()} | answers

    def _weight_metadata(self) -> Json:
        return labels_as_metadata(self.labels)

    def _settings(self) -> Json:
        return {
            "labels": self.labels,
            "integer_labels": self._task_preprocessor.classes.are_integers,
            "problem_type": self._stated_problem,
            "cross_encoder": self._cross_encoder and dataclasses.asdict(self._cross_encoder),
        }

    def _head_config(self) -> Json:
        config = stored_heads.label_config(self.labels, self._task_preprocessor.classes.are_integers)
        # transformers refuses to call one label a choice among labels.
        if self._stated_problem and (self._stated_problem, len(self.labels)) != (SINGLE, 1):
            config["problem_type"] = self._stated_problem
        if self._cross_encoder and self._cross_encoder.activation:
            config["sentence_transformers"] = {
                "activation_fn": sentence_modules.activation_class(self._cross_encoder.activation)
            }
        return config

    def _write_more(self, folder: Path) -> None:
        if self._cross_encoder and self._cross_encoder.prompts:
            sentence_modules.write_cross_encoder(folder, self._cross_encoder)
