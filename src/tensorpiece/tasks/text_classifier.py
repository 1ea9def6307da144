"""The `TextClassifier` model."""

import os
from collections.abc import Mapping
from typing import Any, Self

import keras
import tensorflow as tf

from tensorpiece.layers.encoder import Encoder
from tensorpiece.networks.families import SEQUENCE, Config
from tensorpiece.networks.pooling import pool
from tensorpiece.options import one_of
from tensorpiece.tasks import feeding
from tensorpiece.tasks.headed import HeadedModel, chosen_labels, label_settings
from tensorpiece.tasks.inference import in_chunks
from tensorpiece.tasks.labels import label_ids, multi_hot, named, probabilities, required
from tensorpiece.tasks.model import Outputs

SINGLE, MULTI, REGRESSION = "single_label_classification", "multi_label_classification", "regression"


@keras.saving.register_keras_serializable(package="tensorpiece")
class TextClassifier(HeadedModel):
    """A label for each text or pair. `infer` and the export give `label`, `score` and `logits`.

    The score is the top label's probability. Under regression it is the number itself.
    """

    task, takes_pairs = SEQUENCE, True

    def __init__(self, encoder: Encoder, labels: Any = (), problem_type: str | None = None, **kwargs: Any) -> None:
        super().__init__(encoder, len(labels), **kwargs)
        self._labels = tuple(labels)
        self._stated_problem = problem_type and one_of("problem_type", problem_type, (SINGLE, MULTI, REGRESSION))
        # One logit is the odds of its label, as a reranker's is.
        self._problem = MULTI if len(labels) == 1 and problem_type != REGRESSION else problem_type or SINGLE

    @classmethod
    def from_pretrained(
        cls, name_or_folder: str | os.PathLike[str], labels: Any = None, problem_type: str | None = None, **options: Any
    ) -> Self:
        """Loads a checkpoint with its head and labels. Other `labels` get a new head.

        `problem_type` is "single_label_classification", "multi_label_classification" or "regression".
        """

        def choose(config: Config, has_head: bool) -> tuple[dict[str, Any], bool]:
            given = ["score"] if labels is None and problem_type == REGRESSION and not has_head else labels
            names, is_new = chosen_labels(given, config, has_head)
            default = (REGRESSION if len(names) == 1 else None) if is_new else config.get("problem_type")
            return {"labels": names, "problem_type": problem_type or default}, is_new

        return cls._load(name_or_folder, options, choose)

    @property
    def labels(self) -> list[str]:
        return list(self._labels)

    def infer(self, text: Any, text_pair: Any = None, *, batch_size: int = feeding.BATCH_SIZE) -> dict[str, Any]:
        """The answers for one text or many, as NumPy arrays in their order. One text pairs with many."""
        return self._infer({"text": text} | ({} if text_pair is None else {"text_pair": text_pair}), batch_size)

    def export(self, path: str | os.PathLike[str], pairs: bool = False, *, verbose: bool | None = None) -> None:
        """Writes a SavedModel that takes `text`, and with `pairs` also `text_pair`, and gives what `infer` does."""
        self._export(path, ("text", "text_pair")[: 1 + bool(pairs)], verbose)

    def _outputs(self, tokens: dict[str, Any], training: bool | None = None) -> Any:
        states, mode = self._states(tokens, training), self._head.settings.pooling or ""
        pooled = (
            states["pooler_output"]
            if mode == "pooler"
            else pool(mode, states["last_hidden_state"], states["attention_mask"])
        )
        return self._head.apply(pooled, training)

    def _serve(self, *texts: tf.Tensor, **settings: Any) -> Outputs:
        logits = in_chunks(self._outputs, self._tokens(texts))
        scores = {SINGLE: tf.nn.softmax, MULTI: tf.sigmoid, REGRESSION: tf.identity}[self._problem](logits)
        return {"label": named(self.labels, tf.argmax(logits, 1)), "score": tf.reduce_max(scores, 1), "logits": logits}

    def _default_loss(self) -> keras.Loss:
        if self._problem == SINGLE:
            return keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return (
            keras.losses.BinaryCrossentropy(from_logits=True)
            if self._problem == MULTI
            else keras.losses.MeanSquaredError()
        )

    def _default_metrics(self) -> list[keras.Metric]:
        if self._problem == REGRESSION:
            return [keras.metrics.MeanAbsoluteError()]
        return (
            super()._default_metrics()
            if self._problem == SINGLE
            else [keras.metrics.BinaryAccuracy("accuracy", threshold=0.0)]
        )

    def _class_weights(self, weights: Mapping[Any, float]) -> dict[int, float]:
        if self._problem != SINGLE:
            return super()._class_weights(weights)
        return {int(label_ids(tf.constant(label), self.labels)): weight for label, weight in weights.items()}

    def _check_labels(self, inputs: Any, labels: Any) -> None:
        self._targets(labels)

    def _example_maker(self) -> Any:
        return lambda inputs, labels: (self._tokens(self._coerced(inputs)), self._targets(labels), None)

    def _targets(self, labels: Any) -> tf.Tensor:
        labels, count = (
            self._require_labels(labels, "`(text, label)` or `((text, text_pair), label)`"),
            len(self._labels),
        )
        if not tf.is_tensor(labels):
            raise ValueError(
                f"A label is a name or a number. For pairs, use `((text, text_pair), label)`. Received: {labels}"
            )
        if self._problem == SINGLE:
            if labels.shape.rank == 2 and labels.shape[1] == count and labels.dtype != tf.string:
                if isinstance(self.loss, keras.losses.SparseCategoricalCrossentropy):
                    raise ValueError(
                        f"These labels have a number for each class. Give each text one label, load the model with "
                        f'`problem_type="{MULTI}"`, or compile it with a CategoricalCrossentropy and metrics to match.'
                    )
                return tf.cast(labels, tf.float32)
            if labels.shape.rank != 1 and labels.shape[1:] != [1]:
                raise ValueError(
                    f'Each text needs one label. For several, load the model with `problem_type="{MULTI}"`.'
                )
            return label_ids(tf.reshape(labels, [-1]), self.labels)
        if self._problem == MULTI and (count > 1 or labels.dtype == tf.string):
            return multi_hot(labels, self.labels)
        if labels.dtype == tf.string:
            raise ValueError("Regression needs numbers as labels. Received strings.")
        targets = tf.cast(labels if labels.shape.rank == 2 else labels[:, None], tf.float32)
        targets = required(
            targets, tf.shape(targets)[1:][tf.shape(targets)[1:] != count], f"Each text needs {count} numbers. Received"
        )
        if self._problem == REGRESSION:
            return required(targets, targets[~tf.math.is_finite(targets)][:3], "A label is missing or infinite:")
        return probabilities(
            targets,
            f'This model gives a probability. For other numbers, load it with problem_type="{REGRESSION}". Received',
        )

    def _settings(self) -> dict[str, Any]:
        return {"labels": self.labels, "problem_type": self._stated_problem}

    def _config_settings(self) -> Config:
        # transformers refuses to call one label a choice among labels.
        states_problem = self._stated_problem and (self._stated_problem, len(self._labels)) != (SINGLE, 1)
        return label_settings(self.labels) | ({"problem_type": self._stated_problem} if states_problem else {})
