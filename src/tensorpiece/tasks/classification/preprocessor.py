"""The examples of `TextClassifier`."""

from collections.abc import Mapping

import tensorflow as tf

from tensorpiece.common.columns import Column, assert_none, finite, flat_values, without_column_axis
from tensorpiece.common.rows import flatten, row_ids
from tensorpiece.common.types import Data, Nest
from tensorpiece.encoder.layer import Encoder
from tensorpiece.model.preprocessor import ClassWeight, Examples, ReadOptions, weights_by_class
from tensorpiece.networks.backbone import Tokens
from tensorpiece.tasks.classes import LabelSet, are_placeholders
from tensorpiece.tasks.preprocessor import Batch, TaskPreprocessor
from tensorpiece.tokenizer.portable.text_bytes import after_prompt

SINGLE = "single_label_classification"
MULTI = "multi_label_classification"
REGRESSION = "regression"
# In `predict`, a second column of strings could be either. It is read as the first, unless its values speak against it.
_PAIR_OR_LABEL = "the pair or the label"
_LABEL_OR_PAIR = "the label or the pair"


class ClassificationPreprocessor(TaskPreprocessor):
    description = "`(text, label)`, `((text, text_pair), label)`, or the keys 'text', 'text_pair' and 'label'"
    optional_text_keys: tuple[str, ...] = ("text_pair",)
    label_keys = ("label", "labels")
    list_advice = "Pass pairs as a tuple of two columns, or as a list of tuples: `[(text, text_pair), ...]`."

    def __init__(self, model_name: str, encoder: Encoder, classes: LabelSet, problem: str, prompt: str = "") -> None:
        super().__init__(model_name, encoder)
        self.classes = classes
        self._problem = problem
        self._prompt = prompt

    def convert(self, name: str, values: Data, class_names: list[str] | None) -> Column:
        column = super().convert(name, values, None)
        if class_names is None or self._problem == REGRESSION:
            return column
        if len(self.classes) == 1:
            return self._presence(name, column, class_names)
        return self.classes.from_class_label(name, column, class_names)

    def _presence(self, name: str, column: Column, class_names: list[str]) -> Column:
        """With one logit, of two classes the one with the label's name is its presence, and the other its absence."""
        folded = [each.casefold() for each in class_names]
        own = self.classes.names[0].casefold()
        if len(folded) != 2 or not (own in folded or are_placeholders(folded) or are_placeholders([own])):
            raise ValueError(
                f"The data's `{name}` has the classes {class_names!r:.300}, and this model the one label "
                f"{self.classes.names[0]!r}. It needs two classes, of which one has that name."
            )
        if column.shape[1:] == [2]:
            column = column[:, 1]
        return 1 - column if folded[0] == own and not are_placeholders(folded) else column

    def name_columns(self, element: Nest, options: ReadOptions) -> Examples:
        examples = super().name_columns(element, options)
        parts = element if isinstance(element, tuple) else ()
        are_strings = [getattr(part, "dtype", None) == tf.string for part in parts]
        if options.with_labels or are_strings[:2] != [True, True]:
            return examples
        if are_strings[2:] == [True]:
            raise ValueError(f"A {self.model_name} takes a text or a pair. Received three columns of strings.")
        # In memory a tuple of two is pairs, as in a call. In a dataset it is texts and labels, as everywhere in Keras.
        is_pair = options.in_memory and len(parts) == 2
        return examples._replace(inputs=examples.inputs | {_PAIR_OR_LABEL if is_pair else _LABEL_OR_PAIR: parts[1]})

    def check(self, examples: Examples, options: ReadOptions) -> Examples:
        if options.with_labels:
            labels = {"label": self._targets(examples.labels["label"])}
            return examples._replace(inputs=self.one_row_each(examples.inputs), labels=labels)
        inputs = dict(examples.inputs)
        if _PAIR_OR_LABEL in inputs:
            inputs["text_pair"] = self._as_pairs(inputs.pop(_PAIR_OR_LABEL))
        if _LABEL_OR_PAIR in inputs:
            inputs["text"] = self._beside_labels(inputs["text"], inputs.pop(_LABEL_OR_PAIR))
        return examples._replace(inputs=self.one_row_each(inputs))

    def _are_labels(self, strings: Column) -> tf.Tensor:
        return tf.reduce_any(tf.equal(flat_values(strings)[:, None], [*self.classes.names, ""]), 1)

    def _as_pairs(self, second: Column) -> Column:
        if "text_pair" not in self.all_text_keys:
            raise ValueError(f"A {self.model_name} takes single texts, which it pairs with its hypotheses.")
        if tf.reduce_all(self._are_labels(second)) and tf.reduce_any(tf.not_equal(second, "")):
            raise ValueError(
                "The second column holds this model's labels, so it could be labels or the texts' pairs. Pass the "
                "texts alone, or pairs as `{'text': ..., 'text_pair': ...}`."
            )
        return second

    def _beside_labels(self, texts: Column, second: Column) -> Column:
        problem = (
            "In a dataset, `(text, other)` is a text and its label. For pairs, make the elements "
            "`dict(text=..., text_pair=...)`. These are no labels:"
        )
        return assert_none(texts, flat_values(second)[~self._are_labels(second)][:3], problem)

    def _targets(self, given: Column) -> tf.Tensor:
        if self._problem == SINGLE:
            return self._one_class(given)
        if self._problem == MULTI and (len(self.classes) > 1 or given.dtype == tf.string):
            return self._multi_hot(given)
        if given.dtype == tf.string:
            raise ValueError("Regression needs numbers as labels. Received strings.")
        numbers = self._one_number_each(given, f"Each text needs {len(self.classes)} numbers. Received")
        if self._problem == REGRESSION:
            return finite(numbers, "label")
        problem = (
            f'This model gives a probability. For other numbers, load it with problem_type="{REGRESSION}". Received'
        )
        return _probabilities(numbers, problem)

    def batch(self, examples: Examples) -> Batch:
        return Batch(self.tokens(examples.inputs), examples.labels["label"])

    def make_batch(self, examples: Examples, class_weight: ClassWeight, training: bool) -> tuple[Nest, Nest, Nest]:
        if not class_weight or self._problem != SINGLE:
            return super().make_batch(examples, class_weight, training)
        tokens, targets, weights = super().make_batch(examples, None, training)
        with tf.init_scope():
            of_classes = self.classes.weights(class_weight)
        by_class = weights_by_class(targets, of_classes)
        return tokens, targets, by_class if weights is None else by_class * weights

    def tokens(self, inputs: Mapping[str, Nest], ragged: bool = False) -> Tokens:
        if self._prompt and "text" in inputs:
            inputs = {**inputs, "text": after_prompt(self._prompt, inputs["text"])}
        return super().tokens(inputs, ragged)

    def _one_class(self, labels: Column) -> tf.Tensor:
        if labels.shape.rank == 2 and labels.shape[1] == len(self.classes) and labels.dtype != tf.string:
            if not self.takes_soft_labels:
                raise ValueError(
                    f"These labels have a number for each class. Give each text one label, load the model with "
                    f'`problem_type="{MULTI}"`, or compile it with a CategoricalCrossentropy.'
                )
            return _probabilities(labels, "A label with a number for each class needs numbers from 0 to 1. Received")
        labels = without_column_axis(labels)
        if labels.shape.rank != 1:
            raise ValueError(f'Each text needs one label. For several, load the model with `problem_type="{MULTI}"`.')
        return self.classes.ids(labels)

    def _one_number_each(self, labels: Column, problem: str) -> tf.Tensor:
        """`[examples, classes]` float32."""
        if labels.shape.rank == 1:
            labels = labels[:, None]
        if labels.shape.rank != 2:
            raise ValueError(f"{problem} the shape {labels.shape}.")
        values, splits = flatten(labels)
        widths = splits[1:] - splits[:-1]
        values = assert_none(values, widths[widths != len(self.classes)][:1], problem)
        return tf.reshape(tf.cast(values, tf.float32), [-1, len(self.classes)])

    def _multi_hot(self, labels: Column) -> tf.Tensor:
        """Each row's set of labels, or a row with a number from 0 to 1 for each name, as the latter."""
        if labels.shape.rank == 1:
            labels = labels[:, None]
        elif labels.dtype != tf.string and not isinstance(labels, tf.RaggedTensor):
            problem = f"Dense multi-label targets need a number from 0 to 1 for each of the {len(self.classes)} labels."
            return _probabilities(self._one_number_each(labels, f"{problem} Received the width"), f"{problem} Received")
        values, splits = flatten(self.classes.ids(labels, may_be_blank=True))
        counts = tf.math.unsorted_segment_sum(
            tf.one_hot(values, len(self.classes)), row_ids(splits), tf.size(splits) - 1
        )
        if labels.dtype == tf.string:
            return tf.minimum(counts, 1)
        problem = "Ragged labels list each label's number once. Make rows of 0 and 1 a dense tensor. Repeated:"
        return assert_none(counts, tf.where(counts > 1)[:3, 1], problem)


def _probabilities(labels: tf.Tensor, problem: str) -> tf.Tensor:
    labels = tf.cast(labels, tf.float32)
    return assert_none(labels, labels[~((labels >= 0) & (labels <= 1))][:3], problem)
