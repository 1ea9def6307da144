"""The objective of `QuestionAnswerer`, with SQuAD's token F1 and exact match."""

import functools
import re
import string
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.common.internals import mark_higher_as_better
from tensorpiece.common.rows import gather, previous, true_indices
from tensorpiece.networks.backbone import Tokens
from tensorpiece.networks.tensors import Tensor
from tensorpiece.tasks.answering.preprocessor import ANSWER_SEPARATOR
from tensorpiece.tasks.answering.spans import IMPOSSIBLE, best_spans, best_windows, characters_of
from tensorpiece.tasks.metrics import BatchMetric
from tensorpiece.tasks.objective import Objective, Terms


def answering_objective() -> Objective:
    scores = {kind: functools.partial(AnswerScore, kind) for kind in ("f1", "exact_match")}
    return _AnsweringObjective(named_metrics=scores, takes_label_smoothing=False)


class _AnsweringObjective(Objective):
    def for_metrics(self, tokens: Tokens, targets: Tensor, outputs: Tensor, weights: Tensor | None) -> Terms:
        """`[rows, 2, length]` logits: a choice of the first token, and one of the last."""
        logits = ops.where(tokens["attention_mask"][:, None] > 0, ops.swapaxes(outputs, 1, 2), IMPOSSIBLE)
        return targets, logits, weights


@keras.saving.register_keras_serializable(package="tensorpiece")
class AnswerScore(BatchMetric):
    """Compares the answer that `infer` would give with the best of the accepted ones.

    An example that has no answer counts as right if the first token beats every span. From ids, the tokens of the two
    spans are compared in place of their words.
    """

    def __init__(self, kind: str, name: str) -> None:
        super().__init__(name=name)
        self._kind = kind
        self._sums = self.add_variable((2,), "zeros", name="sums")  # Of the weighted scores, and of the weights.
        mark_higher_as_better(self)

    def update_from_batch(
        self, tokens: Mapping[str, Tensor], targets: Tensor, logits: Tensor, weights: Tensor | None
    ) -> None:
        weights = tf.ones(tf.shape(targets)[:1]) if weights is None else tf.reshape(weights, [-1])
        if "word_bounds" in tokens:
            scores, rows = self._of_texts(tokens, logits)
            weights = gather(weights, rows)
        else:
            scores = self._of_ids(tokens, targets, logits)
            weights *= tf.cast(tf.reduce_all(targets >= 0, 1), tf.float32)
        self._sums.assign_add(tf.stack([tf.reduce_sum(scores * weights), tf.reduce_sum(weights)]))

    def _of_texts(self, tokens: Mapping[str, Tensor], logits: Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each example's score, and its first window."""
        opens = tf.not_equal(tokens["example"] + 1, previous(tokens["example"] + 1))
        rows = true_indices(opens)
        owners = tf.cumsum(tf.cast(opens, tf.int32)) - 1
        spans = best_spans(logits, tokens["word_bounds"][..., 0] >= 0)
        chosen = best_windows(spans.sums, owners)
        starts, ends = (gather(each, chosen) for each in characters_of(spans, tokens["word_bounds"]))
        contexts = tf.strings.unicode_encode(gather(tokens["context_characters"], rows), "UTF-8")
        answers = tf.strings.substr(contexts, starts, ends - starts, "UTF8_CHAR")

        # The zeros that pad the characters are separators too.
        accepted = tf.strings.unicode_encode(gather(tokens["answer_characters"], rows), "UTF-8")
        accepted = tf.strings.split(tf.strings.regex_replace(accepted, r"\x00+$", ""), ANSWER_SEPARATOR)
        best = gather(spans.sums, chosen)
        says_none = tf.math.segment_min(tf.reduce_sum(logits[:, 0], 1), owners) > best
        has_none = tf.equal(tf.strings.reduce_join(accepted, 1), "")
        answers = tf.where(says_none & has_none, "", answers)
        examples = accepted.value_rowids()
        scores = self._compare(_words(gather(answers, examples)), _words(accepted.values))
        return tf.math.segment_max(scores, examples), rows

    def _compare(self, predicted: tf.RaggedTensor, actual: tf.RaggedTensor) -> tf.Tensor:
        if self._kind == "exact_match":
            joined = [tf.strings.reduce_join(words, 1, separator=" ") for words in (predicted, actual)]
            return tf.cast(tf.equal(*joined), tf.float32)
        # A predicted word is shared if the answer has it more often than the prediction has had it before.
        ours = predicted.to_tensor("")
        times_before = tf.linalg.band_part(tf.cast(tf.equal(ours[:, :, None], ours[:, None]), tf.int32), -1, 0)
        times_in_answer = tf.cast(tf.equal(ours[:, :, None], actual.to_tensor(" ")[:, None]), tf.int32)
        shared = tf.reduce_sum(times_before, 2) <= tf.reduce_sum(times_in_answer, 2)
        return _f1(tf.math.count_nonzero(shared, 1), predicted.row_lengths(), actual.row_lengths())

    def _of_ids(self, tokens: Mapping[str, Tensor], targets: Tensor, logits: Tensor) -> tf.Tensor:
        predicted = best_spans(logits, tokens["attention_mask"] > 0).columns
        if self._kind == "exact_match":
            return tf.cast(tf.reduce_all(tf.equal(predicted, targets), 1), tf.float32)
        shared = tf.minimum(predicted[:, 1], targets[:, 1]) - tf.maximum(predicted[:, 0], targets[:, 0]) + 1
        return _f1(tf.maximum(shared, 0), predicted[:, 1] - predicted[:, 0] + 1, targets[:, 1] - targets[:, 0] + 1)

    def result(self) -> Tensor:
        return ops.divide_no_nan(*ops.unstack(ops.convert_to_tensor(self._sums)))

    def get_config(self) -> dict[str, Any]:
        return {"kind": self._kind, "name": self.name}


def _words(texts: tf.Tensor) -> tf.RaggedTensor:
    """In lower case, without ASCII punctuation and without articles."""
    texts = tf.strings.regex_replace(tf.strings.lower(texts, "utf-8"), f"[{re.escape(string.punctuation)}]", "")
    words = tf.strings.split(tf.strings.regex_replace(texts, r"\pZ", " "))
    return tf.ragged.boolean_mask(words, ~tf.strings.regex_full_match(words, "a|an|the"))


def _f1(shared: tf.Tensor, predicted: tf.Tensor, actual: tf.Tensor) -> tf.Tensor:
    """From the numbers of words. Two empty answers agree."""
    total = tf.cast(predicted + actual, tf.float32)
    return tf.where(total > 0, tf.math.divide_no_nan(2 * tf.cast(shared, tf.float32), total), 1)
