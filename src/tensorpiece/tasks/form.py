"""The forms in which a task's examples may come, and the rules for their keys."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from tensorpiece.common.columns import Column, without_column_axis
from tensorpiece.common.strings import as_strings
from tensorpiece.encoder.inputs import NETWORK_INPUTS, refuse_unread_inputs
from tensorpiece.model.parser import WEIGHT_KEY, Examples, Reading

# Keys that some other library reads as weights or as inputs of the network.
_LIKE_WEIGHTS = r"(sample_|class_|loss_|example_|instance_)?weights?"
_OTHER_NETWORK_INPUTS = r"position_ids|inputs_embeds|head_mask|decoder_\w+|document_ids|segment_ids"

# A table -> the labels among its columns.
LabelsIn = Callable[[Mapping[str, Any]], dict[str, Column]]


class ElementParts(NamedTuple):
    inputs: Any
    labels: Any = None
    weights: Any = None


@dataclass(frozen=True)
class Form:
    model_name: str
    description: str  # What the task trains on, for errors.
    text_keys: tuple[str, ...] = ("text",)
    optional_text_keys: tuple[str, ...] = ()
    id_keys: tuple[str, ...] = NETWORK_INPUTS
    label_keys: tuple[str, ...] = ()
    # A regex for keys that this task doesn't read, but that look as if they were meant to change its inputs.
    like_inputs: str = r"text_?(pair|b|2)"
    list_advice: str = ""  # For an example that is a list of texts.

    @property
    def all_text_keys(self) -> tuple[str, ...]:
        return (*self.text_keys, *self.optional_text_keys)

    def split(self, element: Any) -> ElementParts:
        parts = element if isinstance(element, tuple) else (element,)
        if not 0 < len(parts) <= 3:
            raise self.wrong_form(f"Received examples of {len(parts)} parts.")
        return ElementParts(*(None if isinstance(part, tuple) and not part else part for part in parts))

    def inputs(self, given: Any) -> dict[str, Any]:
        """Texts by their names, or a tokenizer's output."""
        names = self.all_text_keys
        if isinstance(given, Mapping) and "input_ids" in given:
            refuse_unread_inputs(given, self.id_keys, self.model_name)
            return {name: self.column(given[name], name) for name in self.id_keys if name in given}
        if isinstance(given, Mapping):
            if not all(name in given for name in self.text_keys):
                raise self.wrong_keys(given, self.text_keys)
            return {name: self.texts(given[name], name) for name in names if name in given}
        parts = given if isinstance(given, tuple) else (given,)
        if not len(self.text_keys) <= len(parts) <= len(names):
            raise ValueError(f"A {self.model_name} takes {list(names)}. Received {len(parts)} inputs for each example.")
        return {name: self.texts(part, name) for name, part in zip(names, parts, strict=False)}

    def labels_in(self, table: Mapping[str, Any]) -> dict[str, Column]:
        # Beside ids, the words' tags or the targets' texts may still be there.
        is_tokenized = "input_ids" in table and "labels" in table and "label" not in table
        key = "labels" if is_tokenized else self.pick(table, self.label_keys)
        return {} if key is None else {"label": self.column(table[key], key)}

    def examples(
        self,
        parts: ElementParts,
        inputs: dict[str, Any],
        reading: Reading,
        labels_in: LabelsIn | None = None,
        needs_labels: bool = True,
    ) -> Examples:
        """`inputs` with their labels and weights, which are columns of their table or were passed apart."""
        labels_in = labels_in or self.labels_in
        table = parts.inputs if isinstance(parts.inputs, Mapping) else {}
        self.refuse_unread(table, inputs, f"{self.like_inputs}|{_OTHER_NETWORK_INPUTS}")
        if not reading.with_labels:
            return Examples(inputs, {}, {}, {})
        self.refuse_unread(table, [WEIGHT_KEY], _LIKE_WEIGHTS)
        table_labels = labels_in(table)
        table_weights = {WEIGHT_KEY: table[WEIGHT_KEY]} if WEIGHT_KEY in table else {}
        labels = {} if parts.labels is None else self._labels_apart(parts.labels, labels_in)
        weights = {} if parts.weights is None else {WEIGHT_KEY: self.column(parts.weights, WEIGHT_KEY)}
        if needs_labels and not (labels or table_labels):
            seen = f"the keys {list(table)}" if table else "only inputs"
            raise self.wrong_form(f"These examples have no labels: {seen}.")
        repeated = (table_labels if labels else {}) | (table_weights if weights else {})
        return Examples(inputs, labels or table_labels, weights or table_weights, repeated)

    def _labels_apart(self, labels: Any, labels_in: LabelsIn) -> dict[str, Column]:
        if not isinstance(labels, Mapping):
            return {"label": self.column(labels, "label")}
        self.refuse_unread(labels, [], _LIKE_WEIGHTS)
        if found := labels_in(labels):
            return found
        raise self.wrong_keys(labels, self.label_keys[:1])

    def one_row_each(self, inputs: dict[str, Column]) -> dict[str, Column]:
        """A batch of inputs, if each example has one text in each, or one row of ids."""
        if "input_ids" not in inputs:
            return {name: self.one_text_each(name, texts) for name, texts in inputs.items()}
        ids = inputs["input_ids"]
        if ids.shape.rank != 2 or ids.dtype == tf.string:
            raise ValueError(f"`input_ids` must be a row of ids for each example. Their shape: {ids.shape}")
        return inputs

    def one_text_each(self, name: str, texts: Column) -> Column:
        texts = without_column_axis(texts)
        if texts.shape.rank != 1:
            raise ValueError(
                f"`{name}` must be one text for each example. Its shape: {texts.shape}. {self.list_advice}"
            )
        return texts

    def column(self, value: Any, name: str) -> Column:
        if not tf.is_tensor(value):
            kind = f"the keys {list(value)}" if isinstance(value, Mapping) else f"{len(value)} columns"
            raise self.wrong_form(f"`{name}` must be one column, and has {kind}.")
        return value

    def texts(self, value: Any, name: str) -> Column:
        column = self.column(value, name)
        if column.dtype != tf.string and 0 in column.shape.as_list()[:1]:  # An empty list has no type of its own.
            return tf.zeros(column.shape, tf.string)
        return as_strings(name, column, as_words=True)

    def pick(self, table: Mapping[str, Any], keys: Iterable[str]) -> str | None:
        """The one of `keys` that the table has."""
        found = [key for key in keys if key in table]
        if len(found) > 1:
            raise ValueError(f"The examples have both {found[0]!r} and {found[1]!r}. Keep only the one that is meant.")
        return found[0] if found else None

    def wrong_form(self, problem: str) -> ValueError:
        return ValueError(f"A {self.model_name} trains on {self.description}. {problem}")

    def wrong_keys(self, table: Mapping[str, Any], wanted: Iterable[str]) -> ValueError:
        return ValueError(
            f"A {self.model_name} wants the keys {list(wanted)}, and received {list(table)}. Rename them."
        )

    def refuse_unread(self, table: Mapping[str, Any], read: Iterable[str], suspicious: str) -> None:
        """Raises for a key that matches the regex, in any case and spacing, and isn't among those that are read."""
        if "input_ids" in table:  # The texts that the ids were made from may still stand beside them.
            read = [*read, *self.all_text_keys]
        for key in table.keys() - set(read):
            if re.fullmatch(suspicious, re.sub(r"[\s-]+", "_", str(key).strip().lower())):
                raise ValueError(
                    f"A {self.model_name} doesn't read the key {key!r}, which looks as if it should count. It trains "
                    f"on {self.description}, with weights in {WEIGHT_KEY!r}. Rename or drop the key. "
                    f"Received {list(table)}."
                )
