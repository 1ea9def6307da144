"""The examples of `QuestionAnswerer`."""

import numbers
from collections.abc import Mapping

import tensorflow as tf

from tensorpiece.common.columns import Column, assert_none, flat_values
from tensorpiece.common.rows import gather, shaped_like
from tensorpiece.common.types import Data, Nest
from tensorpiece.model.preprocessor import Examples, ReadOptions
from tensorpiece.tasks.answering.spans import for_answer_metrics
from tensorpiece.tasks.preprocessor import Batch, ElementParts, TaskPreprocessor
from tensorpiece.tasks.tokenized_texts import TokenizedTexts
from tensorpiece.tasks.windows import Windows, question_windows
from tensorpiece.tokenizer.options import IGNORED_LABEL
from tensorpiece.tokenizer.sequence.truncation import Span

_POSITIONS = ("start_positions", "end_positions")
# Stands between the accepted answers of one question.
ANSWER_SEPARATOR = "\0"


class AnsweringPreprocessor(TaskPreprocessor):
    splits_texts = True
    description = (
        "`(question, context, answer, answer_start)`, or those keys, or SQuAD's 'answers' in place of the last two, "
        "or ids with 'start_positions' and 'end_positions'"
    )
    text_keys = ("question", "context")
    label_keys = ("answers",)
    list_advice = "Pass pairs as a tuple of two columns, or as a list of tuples: `[(question, context), ...]`."

    def convert(self, name: str, values: Data, class_names: list[str] | None) -> Column:
        if isinstance(values, list) and any(isinstance(value, str) for value in values):
            # A spreadsheet gives a number for an answer such as 1843.
            values = [_spelled(value) if _is_number(value) else value for value in values]
        return super().convert(name, values, None)

    def name_columns(self, element: Nest, options: ReadOptions) -> Examples:
        parts = self._split(element)
        if options.with_labels and parts.labels is not None:
            parts = parts._replace(labels=self._as_table(parts.labels))
        return self.examples(parts, self.inputs(parts.inputs), options, self._labels_in)

    def _split(self, element: Nest) -> ElementParts:
        is_flat = isinstance(element, tuple) and len(element) > 1 and tf.is_tensor(element[0])
        if not is_flat:
            return self.split(element)
        if len(element) == 3 and isinstance(element[2], Mapping | tuple):
            return ElementParts(element[:2], element[2])
        if len(element) not in (2, 4, 5):
            raise self.wrong_form(f"Received examples of {len(element)} parts.")
        return ElementParts(element[:2], element[2:4] or None, *element[4:])

    def _as_table(self, labels: Nest) -> Mapping[str, Nest]:
        if isinstance(labels, Mapping):
            return labels
        if tf.is_tensor(labels) and labels.dtype.is_integer and labels.shape[-1:] == [2]:
            labels = (labels[..., 0], labels[..., 1])
        if not isinstance(labels, tuple) or len(labels) != 2:
            raise self.wrong_form("An answer needs its text and its start.")
        return {"answer": labels[0], "answer_start": labels[1]}

    def _labels_in(self, table: Mapping[str, Nest]) -> dict[str, Column]:
        if any(name in table for name in _POSITIONS) and ("input_ids" in table or "context" not in table):
            if not all(name in table for name in _POSITIONS):
                raise self.wrong_keys(table, _POSITIONS)
            return {
                "first": self.column(table[_POSITIONS[0]], "first"),
                "second": self.column(table[_POSITIONS[1]], "last"),
            }
        key = self.pick(table, ("answers", "answer"))
        if key is None and "context" not in table and "text" in table:  # SQuAD's `answers`, passed as the labels.
            key = "text"
        if key is None or "input_ids" in table:
            return {}
        own = {}
        if "is_impossible" in table:
            own["is_impossible"] = self.column(table["is_impossible"], "is_impossible")
        if isinstance(table[key], Mapping):
            table = table[key]
            key = self.pick(table, ("text", "answer"))
        start_key = self.pick(table, ("answer_start", "start"))
        if key is None or start_key is None:
            raise self.wrong_keys(table, [key or "text", "answer_start"])
        return {
            "first": self.column(table[key], key),
            "second": self.column(table[start_key], start_key),
        } | own

    def check(self, examples: Examples, options: ReadOptions) -> Examples:
        inputs = self.one_row_each(examples.inputs)
        labels = self._answers(inputs, examples.labels) if options.with_labels else {}
        return examples._replace(inputs=inputs, labels=labels)

    def _answers(self, inputs: dict[str, Nest], labels: dict[str, Column]) -> dict[str, Column]:
        """`first` and `second` are an answer's text and start. With ids, they are its first and last token."""
        if "input_ids" in inputs:
            if tf.string in (labels["first"].dtype, labels["second"].dtype):
                raise ValueError(f"With `input_ids`, the labels are {_POSITIONS}. Received the answers' texts.")
            return {"positions": tf.stack([_whole(flat_values(labels[name])) for name in ("first", "second")], 1)}
        texts = labels["first"] if labels["first"].dtype == tf.string else _as_text(labels["first"])
        answers = _first_of_each(texts)
        starts = _first_of_each(labels["second"])
        contexts = inputs["context"]
        lengths = tf.strings.length(answers, "UTF8_CHAR")
        starts = _whole(tf.where(lengths > 0, starts, tf.zeros_like(starts)))
        within = tf.clip_by_value(starts, 0, tf.strings.length(contexts, "UTF8_CHAR"))
        is_there = tf.equal(tf.strings.substr(contexts, within, lengths, "UTF8_CHAR"), answers) & tf.equal(
            within, starts
        )
        problem = "An answer is not at its start in its context. Count characters from 0."
        if labels["first"].dtype != tf.string:
            problem += " The labels are the answer's text and its start, and not its start and its end."
        starts = assert_none(starts, answers[~is_there][:3], f"{problem} The answer:")
        if "is_impossible" in labels:
            disagrees = tf.not_equal(tf.cast(labels["is_impossible"], tf.bool), tf.equal(lengths, 0))
            problem = "'is_impossible' must be true exactly where the answer is empty. It isn't for the questions"
            starts = assert_none(starts, inputs["question"][disagrees][:3], problem)
        accepted = texts if texts.shape.rank == 1 else tf.strings.reduce_join(texts, 1, separator=ANSWER_SEPARATOR)
        return {"start": starts, "length": lengths, "accepted": accepted}

    def batch(self, examples: Examples) -> Batch:
        if "input_ids" in examples.inputs:
            tokens = self.tokens(examples.inputs)
            positions = examples.labels["positions"]
            # As in transformers, a position beyond the row's tokens doesn't count.
            columns = tf.range(tf.shape(tokens["attention_mask"])[1])
            is_at = tf.equal(positions[..., None], columns) & (tokens["attention_mask"][:, None] > 0)
            return Batch(tokens, tf.where(tf.reduce_any(is_at, 2), positions, IGNORED_LABEL))
        contexts = examples.inputs["context"]
        tokenized = TokenizedTexts(self.tokenizer, contexts)
        answers = _answer_tokens(tokenized, examples.labels["start"], examples.labels["length"])
        windows = question_windows(self.tokenizer, examples.inputs["question"], tokenized, answers)
        targets, is_held = _targets(windows, answers)
        problem = (
            f"No window of {self.tokenizer.max_length} tokens holds an example's answer: it is too long, or has no "
            "token. Raise `max_length`, or mend or drop the example. Its row and its answer's tokens:"
        )
        found = tf.stack([tf.cast(examples.rows, tf.int32), answers.lengths], 1)
        targets = assert_none(targets, tf.reshape(found[(examples.labels["length"] > 0) & ~is_held][:1], [-1]), problem)
        tokens = windows.features(self.tokenizer)
        if self.for_batch_metrics:
            tokens |= for_answer_metrics(tokenized, windows, contexts, examples.labels["accepted"])
        return Batch(tokens, targets, windows.texts)


def _answer_tokens(tokenized: TokenizedTexts, starts: tf.Tensor, lengths: tf.Tensor) -> Span:
    """From each answer's characters. One with no token has the length 0."""
    count = tf.size(starts)
    # For each token, the characters of its example's answer.
    answer_starts = gather(starts + tokenized.origins, tokenized.rows)
    answer_ends = answer_starts + gather(lengths, tokenized.rows)
    is_in_answer = (tokenized.ends > answer_starts) & (tokenized.starts < answer_ends)
    is_in_answer &= ~tokenized.is_blank & (answer_ends > answer_starts)
    tokens = tf.range(tf.size(is_in_answer))
    first = tf.math.unsorted_segment_min(tf.where(is_in_answer, tokens, tf.int32.max), tokenized.rows, count)
    last = tf.math.unsorted_segment_max(tf.where(is_in_answer, tokens, -1), tokenized.rows, count)
    return Span(tf.where(last < 0, 0, first), tf.where(last < 0, 0, last - first + 1))


def _targets(windows: Windows, answers: Span) -> tuple[tf.Tensor, tf.Tensor]:
    """`[windows, 2]` columns of each answer's first and last token, and whether some window holds each answer."""
    ends = tf.stack([answers.starts, answers.starts + answers.lengths - 1], 1)
    # `[windows, 2, width]`: where the answer's first and last token are.
    hits = tf.equal(windows.padded(windows.tokens, -1)[:, None], gather(ends, windows.texts)[..., None])
    holds = tf.reduce_all(tf.reduce_any(hits, 2), 1) & (gather(answers.lengths, windows.texts) > 0)
    is_held = tf.math.unsorted_segment_max(tf.cast(holds, tf.int32), windows.texts, tf.size(answers.starts)) > 0
    # A window that lacks the answer points at its first token.
    return tf.where(holds[:, None], tf.argmax(hits, 2, tf.int32), 0), is_held


def _first_of_each(values: Column) -> tf.Tensor:
    """SQuAD lists several answers for a question, or none."""
    if values.shape.rank < 2:
        return values
    dense = values.to_tensor() if isinstance(values, tf.RaggedTensor) else values
    return tf.concat([dense, tf.zeros([tf.shape(dense)[0], 1], dense.dtype)], 1)[:, 0]


def _whole(positions: tf.Tensor) -> tf.Tensor:
    if positions.dtype == tf.string:
        raise ValueError("An answer's start must be a number. Received strings.")
    exact = tf.cast(positions, tf.float64)
    broken = positions[tf.not_equal(exact, tf.round(exact))][:3]
    return assert_none(
        tf.cast(tf.clip_by_value(exact, -1, 2**30), tf.int32), broken, "A position is missing or not whole:"
    )


def _as_text(answers: Column) -> Column:
    """1843 and 1843.0 -> "1843", and 3.5 -> "3.5"."""
    values = tf.cast(flat_values(answers), tf.float64)
    values = assert_none(
        values, values[~tf.math.is_finite(values)][:3], 'An answer is missing. For "no answer", give "":'
    )
    digits = 6 if answers.dtype == tf.float32 else 15
    fractions = tf.strings.as_string(values, precision=digits, shortest=True)
    texts = tf.where(tf.equal(values, tf.round(values)), tf.strings.as_string(tf.cast(values, tf.int64)), fractions)
    return shaped_like(answers, texts)


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and value == value  # NaN is a gap.


def _spelled(number: float) -> str:
    return str(int(number)) if float(number).is_integer() else str(number)
