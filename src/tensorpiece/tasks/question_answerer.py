"""The `QuestionAnswerer` model."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.data.elements import encodings
from tensorpiece.layers.encoder import Encoder
from tensorpiece.networks.families import ANSWER
from tensorpiece.options import IGNORED_LABEL
from tensorpiece.rows import gather
from tensorpiece.tasks import feeding
from tensorpiece.tasks.headed import HeadedModel
from tensorpiece.tasks.inference import in_chunks
from tensorpiece.tasks.labels import required
from tensorpiece.tasks.model import Outputs
from tensorpiece.tasks.reading import LONGEST_ANSWER, Reading, Windows, in_windows, token_ids

_IMPOSSIBLE = -1e9
_POSITIONS = ("start_positions", "end_positions")
_FORM = "`(question, context, answer, answer_start)`, or dicts with those keys"


@keras.saving.register_keras_serializable(package="tensorpiece")
class QuestionAnswerer(HeadedModel):
    """The span of a context that answers a question. `infer` and the export give `answer`, `start`, `end` and `score`.

    Calling it gives `[..., length, 2]` logits: that the answer starts at each token, and that it ends there.
    """

    task, input_names, label_keys = ANSWER, ("question", "context"), ()

    def __init__(self, encoder: Encoder, **kwargs: Any) -> None:
        super().__init__(encoder, 2, **kwargs)

    def infer(self, question: Any, context: Any, *, batch_size: int = feeding.BATCH_SIZE) -> dict[str, Any]:  # type: ignore[override]
        """The answers, as NumPy arrays in the inputs' order. One question goes with many contexts, or the reverse."""
        return self._infer({"question": question, "context": context}, batch_size)

    def _read(self, questions: tf.Tensor, contexts: tf.Tensor) -> tuple[Reading, Windows]:
        reading = Reading(self.tokenizer, contexts)
        return reading, in_windows(self.tokenizer, reading.ids, reading.whole(), token_ids(self.tokenizer, questions))

    def _serve(self, *texts: tf.Tensor, **settings: Any) -> Outputs:
        reading, windows = self._read(*texts)
        logits = in_chunks(self._outputs, windows.features)
        is_solid = gather(tf.concat([[False], ~reading.is_blank], 0), windows.tokens + 1)
        starts, ends = tf.unstack(tf.where(is_solid[..., None], logits, _IMPOSSIBLE), 2, axis=2)
        # `[windows, width, 30]`: the sum for each first token, and each length.
        sums = starts[..., None] + tf.signal.frame(ends, LONGEST_ANSWER, 1, pad_end=True, pad_value=_IMPOSSIBLE)
        best_sums = tf.reduce_max(sums, [1, 2])
        is_best = tf.equal(best_sums, gather(tf.math.segment_max(best_sums, windows.texts), windows.texts))
        chosen = tf.math.segment_min(tf.where(is_best, tf.range(tf.size(is_best)), tf.size(is_best) - 1), windows.texts)
        best = tf.argmax(
            tf.reshape(gather(sums, chosen), [tf.size(chosen), tf.shape(sums)[1] * LONGEST_ANSWER]), 1, tf.int32
        )
        has_answer, tokens = gather(best_sums, chosen) > _IMPOSSIBLE / 2, gather(windows.tokens, chosen)
        first = best // LONGEST_ANSWER
        columns = tf.where(has_answer[:, None], tf.stack([first, first + best % LONGEST_ANSWER], 1), 0)

        # Training points at a window's first token where it has no answer, so that takes its share of the probability.
        can_be_chosen = (tokens >= 0) | tf.equal(tf.range(tf.shape(tokens)[1]), 0)
        shares = tf.nn.softmax(
            tf.where(can_be_chosen[:, None], tf.transpose(gather(logits, chosen), [0, 2, 1]), _IMPOSSIBLE)
        )
        span = tf.gather(tokens, columns, batch_dims=1) + 1
        start, end = (
            tf.where(has_answer, gather(tf.pad(bounds, [[1, 0]]), span[:, side]), reading.origins)
            for side, bounds in enumerate(reading.word_bounds())
        )
        return {
            "answer": reading.text(start, end),
            "start": start - reading.origins,
            "end": end - reading.origins,
            "score": tf.where(has_answer, tf.reduce_prod(tf.gather(shares, columns, batch_dims=2), 1), 0),
        }

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        return super().compute_loss(x, y, _as_two_choices(x, y_pred), sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().compute_metrics(x, y, _as_two_choices(x, y_pred), sample_weight)

    def _collation(self) -> dict[str, list[str]]:
        return {"per_example": ["sample_weight"]}

    def _split(self, element: Any) -> tuple[Any, Any, Any]:
        if isinstance(element, tuple) and len(element) in (2, 4) and not tf.nest.is_nested(element[0]):
            return element[:2], element[2:] or None, None
        inputs, labels, weights = super()._split(element)
        has_answers = isinstance(inputs, Mapping) and inputs.keys() & {"answer", "answers", *_POSITIONS}
        return inputs, inputs if labels is None and has_answers else labels, weights

    def _check_labels(self, inputs: Any, labels: Any) -> None:
        if not any(encodings(inputs)):
            self._answer_span(self._coerced(inputs)[1], labels)

    def _answer_span(self, contexts: tf.Tensor, labels: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Each answer's first character and its length. An empty answer means that there is none."""
        labels = self._require_labels(labels, _FORM)
        if isinstance(labels, Mapping):
            labels = labels.get("answers", labels)
            labels = (feeding.pick(labels, "answer", "text"), feeding.pick(labels, "answer_start", "start"))
        if not isinstance(labels, tuple) or len(labels) != 2 or any(part is None for part in labels):
            raise ValueError(f"A QuestionAnswerer trains on {_FORM}. An answer needs its text and its start.")
        answers, starts = map(_first_of_each, labels)
        answers = answers if answers.dtype == tf.string else tf.fill(tf.shape(answers), "")  # No row had any.
        starts, lengths = tf.cast(starts, tf.int32), tf.strings.length(answers, "UTF8_CHAR")
        within = tf.clip_by_value(starts, 0, tf.strings.length(contexts, "UTF8_CHAR"))
        is_there = tf.equal(tf.strings.substr(contexts, within, lengths, "UTF8_CHAR"), answers) & tf.equal(
            within, starts
        )
        problem = "An answer is not at its start in its context. Count characters from 0. The answer:"
        return required(within, answers[~is_there & (lengths > 0)][:3], problem), lengths

    def _example_maker(self) -> Any:
        def examples(inputs: Any, labels: Any) -> tuple[Any, Any, Any]:
            if any(encodings(inputs)):
                labels = self._require_labels(labels, f"ids with {' and '.join(_POSITIONS)}")
                parts = [labels[name] for name in _POSITIONS] if isinstance(labels, Mapping) else labels
                positions = (
                    tf.stack([tf.reshape(part, [-1]) for part in parts], 1) if tf.nest.is_nested(parts) else parts
                )
                positions = tf.cast(positions, tf.int32)
                return self._tokens(self._coerced(inputs)), tf.where(positions < 0, IGNORED_LABEL, positions), None
            questions, contexts = self._coerced(inputs)
            reading, windows = self._read(questions, contexts)
            starts, lengths = self._answer_span(contexts, labels)
            starts = (starts + reading.origins)[:, None]
            overlaps = (reading.ends > gather(starts[:, 0], reading.rows)) & ~reading.is_blank
            overlaps &= (reading.starts < gather(starts[:, 0] + lengths, reading.rows)) & gather(
                lengths > 0, reading.rows
            )
            tokens, count = tf.range(tf.size(overlaps)), tf.size(contexts)
            first = tf.math.unsorted_segment_min(tf.where(overlaps, tokens, tf.int32.max), reading.rows, count)
            last = tf.math.unsorted_segment_max(tf.where(overlaps, tokens, -2), reading.rows, count)
            hits = tf.equal(windows.tokens[:, None], gather(tf.stack([first, last], 1), windows.texts)[..., None])
            # A window that lacks the whole answer points at its first token.
            is_inside = tf.reduce_all(tf.reduce_any(hits, 2), 1, keepdims=True)
            return windows.features, tf.where(is_inside, tf.argmax(hits, 2, tf.int32), 0), windows.texts

        return examples


def _first_of_each(values: Any) -> tf.Tensor:
    """SQuAD lists several answers for a question, or none."""
    if values.shape.rank < 2:
        return values
    dense = values.to_tensor() if isinstance(values, tf.RaggedTensor) else values
    return tf.concat([dense, tf.zeros([tf.shape(dense)[0], 1], dense.dtype)], 1)[:, 0]


def _as_two_choices(tokens: Mapping[str, Any], logits: Any) -> Any:
    """Losses and metrics see `[rows, 2, length]`: a choice of the first token, and one of the last."""
    choices = ops.swapaxes(logits, 1, 2)
    if isinstance(tokens, Mapping) and "attention_mask" in tokens:
        return ops.where(tokens["attention_mask"][:, None] > 0, choices, _IMPOSSIBLE)
    return choices
