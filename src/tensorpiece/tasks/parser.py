"""What the tasks' parsers share: the typed forms of data, and the rules for keys, texts, ids and weights."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf

from tensorpiece.batching.elements import with_known_ranks
from tensorpiece.common.columns import Column, finite, flat_values, required, without_column_axis
from tensorpiece.common.features import as_column
from tensorpiece.common.notices import Notices
from tensorpiece.common.rows import flatten, lengths_of
from tensorpiece.common.strings import as_strings
from tensorpiece.encoder.layer import Encoder, dense_tokens
from tensorpiece.encoder.text_network import NETWORK_INPUTS
from tensorpiece.networks.backbone import Tokens
from tensorpiece.tokenizer.options import IGNORED_LABEL

WEIGHT_KEY = "sample_weight"
# Whatever the tokenizer's own options, a model reads one row for each text.
ONE_ROW_EACH = {"return_attention_mask": True, "return_overflowing_tokens": False, "is_split_into_words": False}
# Keys that some other library reads as weights or as inputs of the network.
_LIKE_WEIGHTS = r"(sample_|class_|loss_|example_|instance_)?weights?"
_OTHER_NETWORK_INPUTS = r"position_ids|inputs_embeds|head_mask|decoder_\w+|document_ids|segment_ids"


class Examples(NamedTuple):
    """Users' data under the task's own names. Each column has an entry for each example."""

    inputs: dict[str, Any]  # Texts, or a tokenizer's output.
    labels: dict[str, Column]  # Empty if there are none.
    weights: dict[str, Column]  # Empty, or `sample_weight`.
    # What a table holds although it was also passed apart. It must be the same.
    repeated: dict[str, Column]


class Batch(NamedTuple):
    """What one step of training takes."""

    tokens: Any  # What the model is called on.
    targets: tf.Tensor
    # If the rows are windows of long examples, the number of each row's example.
    owners: tf.Tensor | None = None
    # The examples' weights, if they have to be laid out as the targets are.
    weights: tf.Tensor | None = None


class Purpose(NamedTuple):
    labelled: bool  # For `fit` and `evaluate`, and not for `predict` and `infer`.
    in_memory: bool


class Parser:
    """A subclass names its keys, and gives `check` and `batch`. It overrides more where its data has other forms."""

    form: ClassVar[str]  # What the task trains on, for errors.
    input_names: ClassVar[tuple[str, ...]] = ("text",)
    optional_input_names: ClassVar[tuple[str, ...]] = ()
    id_names: ClassVar[tuple[str, ...]] = NETWORK_INPUTS
    label_keys: ClassVar[tuple[str, ...]] = ()
    # A regex for keys that this task doesn't read, but that look as if they were meant to change its inputs.
    like_inputs: ClassVar[str] = r"text_?(pair|b|2)"

    def __init__(self, model_name: str, encoder: Encoder) -> None:
        self.model_name = model_name
        self.encoder = encoder
        self.tokenizer = encoder.tokenizer
        self.notices = Notices()

    def convert(self, name: str, values: Any, class_names: list[str] | None) -> Column:
        """A column in memory as a tensor."""
        return as_column(name, values)

    def parse(self, element: Any, purpose: Purpose) -> Examples:
        """Names the columns of a nest of tuples and mappings. It reads no values, so they may be of one example."""
        inputs, labels, weights = self.split(element, purpose)
        columns = self.inputs_of(inputs)
        if isinstance(inputs, Mapping):
            self.refuse_unread(inputs, columns, f"{self.like_inputs}|{_OTHER_NETWORK_INPUTS}")
        if not purpose.labelled:
            return Examples(columns, {}, {}, {})
        own_labels = {}
        own_weights = {}
        if isinstance(inputs, Mapping):
            self.refuse_unread(inputs, [WEIGHT_KEY], _LIKE_WEIGHTS)
            own_labels = self.labels_in(inputs)
            own_weights = {WEIGHT_KEY: inputs[WEIGHT_KEY]} if WEIGHT_KEY in inputs else {}
        given_labels = {} if labels is None else self.labels_of(labels)
        given_weights = {} if weights is None else {WEIGHT_KEY: self.column(weights, WEIGHT_KEY)}
        repeated = (own_labels if given_labels else {}) | (own_weights if given_weights else {})
        examples = Examples(columns, given_labels or own_labels, given_weights or own_weights, repeated)
        if not examples.labels and self.needs_labels(examples):
            seen = f"the keys {list(inputs)}" if isinstance(inputs, Mapping) else "only inputs"
            raise ValueError(f"A {self.model_name} trains on {self.form}. These examples have no labels: {seen}.")
        return examples

    def split(self, element: Any, purpose: Purpose) -> tuple[Any, Any, Any]:
        """Inputs, labels and weights. Each of the last two may be None."""
        parts = element if isinstance(element, tuple) else (element,)
        if not 0 < len(parts) <= 3:
            raise ValueError(f"A {self.model_name} trains on {self.form}. Received examples of {len(parts)} parts.")
        inputs, labels, weights = (*parts, None, None)[:3]
        return inputs, None if isinstance(labels, tuple) and not labels else labels, weights

    def inputs_of(self, inputs: Any) -> dict[str, Any]:
        names = (*self.input_names, *self.optional_input_names)
        if isinstance(inputs, Mapping) and "input_ids" in inputs:
            return {name: self.column(inputs[name], name) for name in self.id_names if name in inputs}
        if isinstance(inputs, Mapping):
            if not all(name in inputs for name in self.input_names):
                raise self.wrong_keys(inputs, self.input_names)
            return {name: self.texts(inputs[name], name) for name in names if name in inputs}
        parts = inputs if isinstance(inputs, tuple) else (inputs,)
        if not len(self.input_names) <= len(parts) <= len(names):
            raise ValueError(f"A {self.model_name} takes {list(names)}. Received {len(parts)} inputs for each example.")
        return {name: self.texts(part, name) for name, part in zip(names, parts, strict=False)}

    def labels_in(self, table: Mapping[str, Any]) -> dict[str, Column]:
        """The labels among a table's columns."""
        key = self.pick(table, self.label_keys)
        return {} if key is None else {"label": self.column(table[key], key)}

    def labels_of(self, labels: Any) -> dict[str, Column]:
        """The labels that were passed apart from the inputs."""
        if isinstance(labels, Mapping):
            if found := self.labels_in(labels):
                self.refuse_unread(labels, [], _LIKE_WEIGHTS)
                return found
            raise self.wrong_keys(labels, self.label_keys[:1])
        return {"label": self.column(labels, "label")}

    def needs_labels(self, examples: Examples) -> bool:
        return True

    def first_input(self, examples: Examples) -> tuple[Any, int]:
        """The column that shows whether a dataset's elements are batches, and the rank that it has if they are."""
        for name in ("input_ids", "words"):
            if name in examples.inputs:
                return examples.inputs[name], 2
        return examples.inputs[self.input_names[0]], 1

    def with_known_ranks(self, example: Examples) -> Examples:
        """One example of a dataset, with a rank for each column that has none: strings are single, and numbers rows."""
        return with_known_ranks(example)

    def checked(self, examples: Examples, purpose: Purpose) -> Examples:
        """A batch of examples with its values checked, and its labels as the task's targets."""
        inputs = self.check_inputs(examples, purpose)
        if not purpose.labelled:
            return Examples(inputs, {}, {}, {})
        weights = {
            name: finite(without_column_axis(values), "sample weight") for name, values in examples.weights.items()
        }
        labels = self.check_labels(inputs, examples.labels)
        repeated_labels = {name: column for name, column in examples.repeated.items() if name != WEIGHT_KEY}
        if repeated_labels:
            labels = _same(labels, self.check_labels(inputs, repeated_labels), "labels", "y")
        if WEIGHT_KEY in examples.repeated:
            own = finite(without_column_axis(examples.repeated[WEIGHT_KEY]), "sample weight")
            weights = _same(weights, {WEIGHT_KEY: own}, "weights", WEIGHT_KEY)
        return Examples(inputs, labels, weights, {})

    def check_inputs(self, examples: Examples, purpose: Purpose) -> dict[str, Any]:
        if "input_ids" in examples.inputs:
            return self.check_ids(examples.inputs)
        return {name: self.check_texts(name, texts) for name, texts in examples.inputs.items()}

    def check_ids(self, features: dict[str, Column]) -> dict[str, Column]:
        ids = features["input_ids"]
        if ids.shape.rank != 2 or ids.dtype == tf.string:
            raise ValueError(f"`input_ids` must be a row of ids for each example. Their shape: {ids.shape}")
        return features

    def check_texts(self, name: str, texts: Column) -> Column:
        texts = without_column_axis(texts)
        if texts.shape.rank != 1:
            raise ValueError(
                f"`{name}` must be one text for each example. Its shape: {texts.shape}.{self.list_advice()}"
            )
        return texts

    def list_advice(self) -> str:
        """For an example that is a list of texts."""
        if len(self.input_names) + len(self.optional_input_names) < 2:
            return ""
        names = ", ".join((*self.input_names, *self.optional_input_names))
        return f" Pass pairs as a tuple of two columns, or as a list of tuples: `[({names}), ...]`."

    def check_labels(self, inputs: dict[str, Any], labels: dict[str, Column]) -> dict[str, Column]:
        raise NotImplementedError

    def batch(self, examples: Examples, with_details: bool) -> Batch:
        """Tokenizes checked examples. `with_details` adds to the tokens what the task's own metrics need."""
        raise NotImplementedError

    def survey(self, examples: Examples) -> None:
        """Looks at all the checked examples in memory, before any is used."""

    def warn(self) -> None:
        """Tells what `batch` has noticed since the last call."""

    def tokens(self, inputs: Mapping[str, Any]) -> Tokens:
        """Dense ids with their mask, from texts or from a tokenizer's output."""
        if "input_ids" not in inputs:
            names = (*self.input_names, *self.optional_input_names)
            inputs = self.tokenizer(*(inputs[name] for name in names if name in inputs), **ONE_ROW_EACH)
        return dense_tokens(self.encoder, inputs)

    def column(self, value: Any, name: str) -> Column:
        if not tf.is_tensor(value):
            kind = f"the keys {list(value)}" if isinstance(value, Mapping) else f"{len(value)} columns"
            raise ValueError(f"`{name}` must be one column, and has {kind}. A {self.model_name} trains on {self.form}.")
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

    def wrong_keys(self, table: Mapping[str, Any], wanted: Iterable[str]) -> ValueError:
        return ValueError(
            f"A {self.model_name} wants the keys {list(wanted)}, and received {list(table)}. Rename them."
        )

    def refuse_unread(self, table: Mapping[str, Any], read: Iterable[str], suspicious: str) -> None:
        """Raises for a key that matches the regex, in any case and spacing, and isn't among those that are read."""
        if "input_ids" in table:  # The texts that the ids were made from may still stand beside them.
            read = [*read, *self.input_names, *self.optional_input_names]
        for key in table.keys() - set(read):
            if re.fullmatch(suspicious, re.sub(r"[\s-]+", "_", str(key).strip().lower())):
                raise ValueError(
                    f"A {self.model_name} doesn't read the key {key!r}, which looks as if it should count. It trains "
                    f"on {self.form}, with weights in {WEIGHT_KEY!r}. Rename or drop the key. Received {list(table)}."
                )


def per_token(values: Column, features: Mapping[str, Column], fill: float | str, name: str) -> tf.Tensor:
    """Labels or weights that have an entry for each token, padded as `dense_tokens` pads the ids."""
    ids = features["input_ids"]
    if values.shape.rank != 2:
        raise ValueError(f"With `input_ids`, `{name}` needs an entry for each token. Its shape: {values.shape}")
    counts = tf.stack([lengths_of(flatten(each)[1]) for each in (ids, values)], 1)
    values = required(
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
    return required(tf.cast(labels, tf.int32), outside[:3], f"A label is neither -100 nor one of the {rows} ids:")


def _same(given: dict[str, Column], own: dict[str, Column], what: str, argument: str) -> dict[str, Column]:
    problem = f"The table has {what} of its own, which differ from `{argument}`. Drop one of the two. Differences:"
    if given.keys() != own.keys():
        raise ValueError(f"{problem} {list(given)} and {list(own)}")
    same = {}
    for name, column in given.items():
        first = flat_values(column)
        second = flat_values(own[name])
        size = tf.minimum(tf.size(first), tf.size(second))
        differences = tf.reduce_sum(tf.cast(tf.not_equal(first[:size], second[:size]), tf.int32), keepdims=True)
        differences += abs(tf.size(first) - tf.size(second))
        same[name] = required(column, differences[differences > 0], problem)
    return same
