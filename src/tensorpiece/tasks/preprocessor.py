"""What the tasks' preprocessors share: the forms of their examples, the rules for keys, and windows in steps."""

import copy
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, Self

import keras
import tensorflow as tf

from tensorpiece.batching.elements import encodings, leaves, map_elements
from tensorpiece.common.columns import Column, assert_none, flat_values, without_column_axis
from tensorpiece.common.graph import no_autograph
from tensorpiece.common.rows import flatten, lengths_of
from tensorpiece.common.strings import as_strings
from tensorpiece.common.types import Nest
from tensorpiece.encoder.inputs import NETWORK_INPUTS, dense_tokens, refuse_unread_inputs
from tensorpiece.encoder.layer import Encoder
from tensorpiece.model.preprocessor import (
    LIKE_WEIGHTS,
    WEIGHT_KEY,
    Batches,
    ClassWeight,
    Examples,
    Preprocessor,
    ReadOptions,
    agreeing,
    row_picker,
    validated_weights,
    with_labels,
)
from tensorpiece.model.reading import Table, read_call_inputs
from tensorpiece.networks.backbone import Tokens
from tensorpiece.tokenizer.keywords import TokenizerOptions
from tensorpiece.tokenizer.options import IGNORED_LABEL

# Whatever options the tokenizer has, a model reads one row for each text.
ONE_ROW_EACH: TokenizerOptions = {
    "return_attention_mask": True,
    "return_overflowing_tokens": False,
    "is_split_into_words": False,
}
# The inputs in which each example has a list of strings.
_LIST_INPUTS = ("words", "roles")
# Keys that some other library reads as inputs of the network.
_OTHER_NETWORK_INPUTS = r"position_ids|inputs_embeds|head_mask|decoder_\w+|document_ids|segment_ids"
_EXAMPLES_AT_ONCE = 512

# A table -> the labels among its columns.
LabelsIn = Callable[[Mapping[str, Nest]], dict[str, Column]]


class ElementParts(NamedTuple):
    inputs: Nest
    labels: Nest = None
    weights: Nest = None


class Batch(NamedTuple):
    """What one step of training takes."""

    tokens: Nest  # What the model is called on.
    targets: tf.Tensor
    # If the rows are windows of long examples, the place of each row's example in its batch.
    owners: tf.Tensor | None = None
    weights: tf.Tensor | None = None  # For each example, or for each target.


class TaskPreprocessor(Preprocessor):
    """A task sets the keys that it reads, and gives `check` and `batch`. For more forms of data it overrides others."""

    description: str  # What the task trains on, for errors.
    text_keys: tuple[str, ...] = ("text",)
    optional_text_keys: tuple[str, ...] = ()
    id_keys: tuple[str, ...] = NETWORK_INPUTS
    label_keys: tuple[str, ...] = ()
    # A regex for keys that this task doesn't read, but that look as if they were meant to change its inputs.
    like_inputs = r"text_?(pair|b|2)"
    list_advice = ""  # For an example that is a list of texts.
    splits_texts = False  # Whether `batch` makes windows of a long text. A text with a target of its own stays whole.
    for_batch_metrics = False  # `batch` then adds to the tokens what a `BatchMetric` needs.
    takes_soft_labels = False

    def __init__(self, model_name: str, encoder: Encoder) -> None:
        self.model_name = model_name
        self.encoder = encoder
        self.tokenizer = encoder.tokenizer
        self.all_text_keys = (*self.text_keys, *self.optional_text_keys)

    def for_objective(self, for_batch_metrics: bool, takes_soft_labels: bool) -> Self:
        """A copy that makes what the compiled loss and metrics need."""
        changed = copy.copy(self)
        changed.for_batch_metrics = for_batch_metrics
        changed.takes_soft_labels = takes_soft_labels
        return changed

    def name_columns(self, element: Nest, options: ReadOptions) -> Examples:
        parts = self.split(element)
        return self.examples(parts, self.inputs(parts.inputs), options)

    def call_inputs(self, inputs: Nest) -> dict[str, Nest]:
        """The inputs of a direct call, which may have any shape and may be symbolic."""
        if isinstance(inputs, Mapping) and "input_ids" in inputs:
            return self.inputs(Table(inputs, {}, self.convert))
        if isinstance(inputs, Mapping):
            self.refuse_unread(inputs, self.all_text_keys, self.like_inputs)
            inputs = {name: inputs[name] if name in self.all_text_keys else None for name in inputs}
        texts = read_call_inputs(inputs, lambda name, values, _: as_strings("text", values, as_words=False))
        named = self.inputs(tuple(texts) if isinstance(texts, list) else texts)
        return {name: as_strings(name, each, as_words=False) for name, each in named.items()}

    def split(self, element: Nest) -> ElementParts:
        parts = element if isinstance(element, tuple) else (element,)
        if not 0 < len(parts) <= 3:
            raise self.wrong_form(f"Received examples of {len(parts)} parts.")
        return ElementParts(*(None if isinstance(part, tuple) and not part else part for part in parts))

    def inputs(self, given: Nest) -> dict[str, Nest]:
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

    def labels_in(self, table: Mapping[str, Nest]) -> dict[str, Column]:
        # Beside ids, the words' tags or the targets' texts may still be there.
        is_tokenized = "input_ids" in table and "labels" in table and "label" not in table
        key = "labels" if is_tokenized else self.pick(table, self.label_keys)
        return {} if key is None else {"label": self.column(table[key], key)}

    def examples(
        self,
        parts: ElementParts,
        inputs: dict[str, Nest],
        options: ReadOptions,
        labels_in: LabelsIn | None = None,
        needs_labels: bool = True,
    ) -> Examples:
        """`inputs` with their labels and weights, which are columns of their table or were passed apart."""
        labels_in = labels_in or self.labels_in
        table = parts.inputs if isinstance(parts.inputs, Mapping) else {}
        self.refuse_unread(table, inputs, f"{self.like_inputs}|{_OTHER_NETWORK_INPUTS}")
        if not options.with_labels:
            return Examples(inputs, {}, {}, {})
        labels = {} if parts.labels is None else self._labels_apart(parts.labels, labels_in)
        weights = None if parts.weights is None else self.column(parts.weights, WEIGHT_KEY)
        examples = with_labels(inputs, table, labels_in(table), labels, weights)
        if needs_labels and not examples.labels:
            seen = f"the keys {list(table)}" if table else "only inputs"
            raise self.wrong_form(f"These examples have no labels: {seen}.")
        return examples

    def _labels_apart(self, labels: Nest, labels_in: LabelsIn) -> dict[str, Column]:
        if not isinstance(labels, Mapping):
            return {"label": self.column(labels, "label")}
        self.refuse_unread(labels, [], LIKE_WEIGHTS)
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
                f"`{name}` must be one text for each example. Its shape: {texts.shape}. {self.list_advice} To score "
                "each text of a matrix alone, flatten it or call the model."
            )
        return texts

    def column(self, value: Nest, name: str) -> Column:
        if not tf.is_tensor(value) and not isinstance(value, keras.KerasTensor):
            kind = f"the keys {list(value)}" if isinstance(value, Mapping) else f"{len(value)} columns"
            raise self.wrong_form(f"`{name}` must be one column, and has {kind}.")
        return value

    def texts(self, value: Nest, name: str) -> Column:
        column = self.column(value, name)
        if column.dtype != tf.string and tuple(column.shape)[:1] == (0,):  # An empty list has no type of its own.
            return tf.zeros(column.shape, tf.string)
        return as_strings(name, column, as_words=True)

    def pick(self, table: Mapping[str, Nest], keys: Iterable[str]) -> str | None:
        """The one of `keys` that the table has."""
        found = [key for key in keys if key in table]
        if len(found) > 1:
            raise ValueError(f"The examples have both {found[0]!r} and {found[1]!r}. Keep only the one that is meant.")
        return found[0] if found else None

    def wrong_form(self, problem: str) -> ValueError:
        return ValueError(f"A {self.model_name} trains on {self.description}. {problem}")

    def wrong_keys(self, table: Mapping[str, Nest], wanted: Iterable[str]) -> ValueError:
        return ValueError(
            f"A {self.model_name} wants the keys {list(wanted)}, and received {list(table)}. Rename them."
        )

    def refuse_unread(self, table: Mapping[str, Nest], read: Iterable[str], suspicious: str) -> None:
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

    def check(self, examples: Examples, options: ReadOptions) -> Examples:
        """A batch with its inputs checked, and with any labels as `batch` takes them."""
        raise NotImplementedError

    def batch(self, examples: Examples) -> Batch:
        """Tokenizes checked examples, and lays out their targets."""
        raise NotImplementedError

    def tokens(self, inputs: Mapping[str, Nest], ragged: bool = False) -> Tokens:
        """Ids with their mask, from texts or from a tokenizer's output. They are dense, unless `ragged` allows it."""
        if "input_ids" not in inputs:
            texts = [inputs[name] for name in self.all_text_keys if name in inputs]
            if ragged and tf.is_tensor(texts[0]):
                outputs = self.tokenizer(*texts, **ONE_ROW_EACH | {"padding": False})
                return {name: outputs[name] for name in NETWORK_INPUTS if name in outputs}
            inputs = self.tokenizer(*texts, **ONE_ROW_EACH)
        return dense_tokens(inputs, self.tokenizer.pad_token_id)

    def is_batch(self, spec: Examples) -> bool:
        lists = [tokens["input_ids"] for tokens in encodings(spec.inputs)]
        lists += [spec.inputs[name] for name in _LIST_INPUTS if name in spec.inputs]
        if lists:
            return lists[0].shape.rank > 1
        return all(column.shape.rank > 0 for column in tf.nest.flatten(spec.inputs))

    def validate(self, examples: Examples, options: ReadOptions) -> Examples:
        result = self.check(examples, options)
        labels = result.labels
        if repeated := {name: column for name, column in examples.repeated.items() if name != WEIGHT_KEY}:
            of_table = self.check(examples._replace(labels=repeated), options).labels
            if of_table.keys() != labels.keys():
                raise ValueError(f"The table has the labels {list(of_table)}, and `y` {list(labels)}. Drop one.")
            labels = {name: agreeing(column, of_table[name], "y") for name, column in labels.items()}
        return Examples(result.inputs, labels, validated_weights(examples), {}, examples.rows)

    def make_inputs(self, examples: Examples, training: bool = False) -> Tokens:
        return self.tokens(examples.inputs)

    def make_batch(self, examples: Examples, class_weight: ClassWeight, training: bool) -> tuple[Nest, Nest, Nest]:
        if class_weight:
            raise ValueError(f"This {self.model_name} takes no `class_weight`. Give it a loss of your own.")
        tokens, targets, owners, weights = self.batch(examples)
        if weights is None and examples.weights:
            weights = examples.weights[WEIGHT_KEY]
            if weights.shape.rank != 1:
                raise ValueError(f"`{WEIGHT_KEY}` must be one number for each example. Its shape: {weights.shape}")
            weights = weights if owners is None else tf.gather(weights, owners)
            if targets.shape.rank > 1 and targets.dtype.is_integer:
                weights = weights[:, None]
        if self.for_batch_metrics:
            rows = examples.rows if owners is None else tf.gather(examples.rows, owners)
            tokens = {**tokens, "example": tf.cast(rows, tf.int32)}
        return tokens, targets, weights

    def count_rows(self, examples: Examples) -> int:
        """The rows that all examples in memory make. Any that can't be laid out are thereby refused before training."""
        count = len(examples.rows)
        if not self._has_windows(examples):
            return count
        sizes = [tf.strings.length(texts) for texts in examples.inputs.values()]
        sizes = [each if each.shape.rank == 1 else tf.reduce_sum(each + 1, 1) for each in sizes]
        # Almost every token has at least a byte.
        if tf.reduce_max(tf.add_n(sizes)) <= (self.tokenizer.max_length or 0) // 2:
            return count
        return self.lay_out_all(examples)

    def lay_out_all(self, examples: Examples) -> int:
        pick = row_picker(examples)
        numbers = tf.range(len(examples.rows))
        parts = (numbers[start : start + _EXAMPLES_AT_ONCE] for start in range(0, len(numbers), _EXAMPLES_AT_ONCE))
        return sum(len(self.batch(pick(part)).targets) for part in parts)

    def _has_windows(self, spec: Examples) -> bool:
        return self.splits_texts and "input_ids" not in spec.inputs and not (spec.labels and "text" in spec.inputs)

    def training_batches(self, batches: Batches, class_weight: ClassWeight, training: bool) -> tf.data.Dataset:
        """Windows are batched anew, so that a step has as many of them as their batch had examples.

        With two examples in a batch, the batches `a a a b` and `c d d` become the steps `a a`, `a b`, `c d` and `d`.
        """
        has_windows = self._has_windows(batches.dataset.element_spec)
        count = None
        if batches.examples is not None:
            count = self.count_rows(batches.examples)
            has_windows = count > len(batches.examples.rows)
        # A metric must see all windows of an example. The model then runs a few at a time.
        if not has_windows or (self.for_batch_metrics and not training):
            return super().training_batches(batches, class_weight, training)

        def with_sizes(examples: Examples) -> tuple[tf.Tensor, Nest]:
            step = keras.utils.pack_x_y_sample_weight(*self.make_batch(examples, class_weight, training))
            size = batches.batch_size or tf.size(examples.rows)
            return tf.fill(tf.shape(step[1])[:1], tf.cast(size, tf.int64)), step

        rows = batches.map(with_sizes, ("windows", batches.batch_size)).unbatch()
        spec = rows.element_spec[1]
        fills_by_path: dict[tuple[str | int, ...], int] = {(1,): IGNORED_LABEL, (0, "word_bounds"): -1}
        fills = [tf.constant(fills_by_path.get(path, 0), each.dtype) for path, each in leaves(spec)]

        def padded(size: tf.Tensor, group: tf.data.Dataset) -> tf.data.Dataset:
            steps = map_elements(group, lambda row: row[1])
            return steps.padded_batch(size, padding_values=tf.nest.pack_sequence_as(spec, fills))

        size_of_row = no_autograph(lambda size, *_: size)
        steps = rows.group_by_window(size_of_row, no_autograph(padded), window_size_func=size_of_row)
        if count is None or batches.batch_size is None:
            return steps
        return steps.apply(tf.data.experimental.assert_cardinality(math.ceil(count / batches.batch_size)))


def per_token(values: Column, features: Mapping[str, Column], fill: float | str, name: str) -> tf.Tensor:
    """Labels or weights that have an entry for each token, padded as `dense_tokens` pads the ids."""
    ids = features["input_ids"]
    if values.shape.rank != 2:
        raise ValueError(f"With `input_ids`, `{name}` needs an entry for each token. Its shape: {values.shape}")
    counts = tf.stack([lengths_of(flatten(each)[1]) for each in (ids, values)], 1)
    values = assert_none(
        values,
        counts[counts[:, 0] != counts[:, 1]][:1],
        f"`{name}` needs an entry for each token. A row's tokens and entries:",
    )
    return values.to_tensor(fill) if isinstance(values, tf.RaggedTensor) else values


def token_weights(examples: Examples) -> tf.Tensor | None:
    """Weights with an entry for each token, which go with ids. None if they have one for each example."""
    weights = examples.weights.get(WEIGHT_KEY)
    if weights is None or weights.shape.rank == 1 or "input_ids" not in examples.inputs:
        return None
    return per_token(weights, examples.inputs, 0, WEIGHT_KEY)


def vocabulary_labels(labels: Column, rows: int) -> Column:
    """Labels that are ids of tokens, or -100."""
    if not labels.dtype.is_integer:
        raise ValueError(f"With `input_ids`, the labels must be ids too. Received {labels.dtype.name}.")
    values = tf.cast(flat_values(labels), tf.int64)
    outside = values[((values < 0) | (values >= rows)) & tf.not_equal(values, IGNORED_LABEL)]
    return assert_none(tf.cast(labels, tf.int32), outside[:3], f"A label is neither -100 nor one of the {rows} ids:")
