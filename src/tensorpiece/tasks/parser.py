"""What the tasks' parsers share: the rules for ids, weights and repeated labels."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tensorpiece.batching.elements import encodings
from tensorpiece.common.columns import Column, flat_values, required
from tensorpiece.common.rows import flatten, lengths_of
from tensorpiece.encoder.inputs import NETWORK_INPUTS, dense_tokens
from tensorpiece.encoder.layer import Encoder
from tensorpiece.model.parser import WEIGHT_KEY, Examples, Parser, Reading, checked_weights
from tensorpiece.networks.backbone import Tokens
from tensorpiece.tasks.form import Form
from tensorpiece.tokenizer.options import IGNORED_LABEL

# Whatever options the tokenizer has, a model reads one row for each text.
ONE_ROW_EACH = {"return_attention_mask": True, "return_overflowing_tokens": False, "is_split_into_words": False}
# The inputs in which each example has a list of strings.
_LIST_INPUTS = ("words", "roles")


class Batch(NamedTuple):
    """What one step of training takes."""

    tokens: Any  # What the model is called on.
    targets: tf.Tensor
    # If the rows are windows of long examples, the place of each row's example in its batch.
    owners: tf.Tensor | None = None
    weights: tf.Tensor | None = None  # For each example, or for each target.


class TaskParser(Parser):
    """A task gives `check` and `batch`. Where its data has more forms, it also gives `convert`, `parse` or `tokens`."""

    splits_texts = False  # Whether `batch` makes windows of a long text. A text with a target of its own stays whole.

    def __init__(self, form: Form, encoder: Encoder) -> None:
        self.form = form
        self.model_name = form.model_name
        self.encoder = encoder
        self.tokenizer = encoder.tokenizer
        self.for_batch_metrics = False  # `batch` then adds to the tokens what a `BatchMetric` needs.

    def parse(self, element: Any, reading: Reading) -> Examples:
        parts = self.form.split(element)
        return self.form.examples(parts, self.form.inputs(parts.inputs), reading)

    def check(self, examples: Examples, reading: Reading) -> Examples:
        """A batch with its inputs checked, and with any labels as `batch` takes them."""
        raise NotImplementedError

    def batch(self, examples: Examples) -> Batch:
        """Tokenizes checked examples, and lays out their targets."""
        raise NotImplementedError

    def tokens(self, inputs: Mapping[str, Any], ragged: bool = False) -> Tokens:
        """Ids with their mask, from texts or from a tokenizer's output. They are dense, unless `ragged` allows it."""
        if "input_ids" not in inputs:
            texts = [inputs[name] for name in self.form.all_text_keys if name in inputs]
            if ragged and tf.is_tensor(texts[0]):
                outputs = self.tokenizer(*texts, **ONE_ROW_EACH, padding=False)
                return {name: outputs[name] for name in NETWORK_INPUTS if name in outputs}
            inputs = self.tokenizer(*texts, **ONE_ROW_EACH)
        return dense_tokens(inputs, self.tokenizer.pad_token_id)

    def is_batch(self, spec: Examples) -> bool:
        lists = [tokens["input_ids"] for tokens in encodings(spec.inputs)]
        lists += [spec.inputs[name] for name in _LIST_INPUTS if name in spec.inputs]
        if lists:
            return lists[0].shape.rank > 1
        return all(column.shape.rank > 0 for column in tf.nest.flatten(spec.inputs))

    def checked(self, examples: Examples, reading: Reading) -> Examples:
        result = self.check(examples, reading)
        labels = result.labels
        weights = {name: checked_weights(values) for name, values in examples.weights.items()}
        if repeated := {name: column for name, column in examples.repeated.items() if name != WEIGHT_KEY}:
            labels = _same(labels, self.check(examples._replace(labels=repeated), reading).labels, "labels", "y")
        if WEIGHT_KEY in examples.repeated:
            of_table = {WEIGHT_KEY: checked_weights(examples.repeated[WEIGHT_KEY])}
            weights = _same(weights, of_table, "weights", WEIGHT_KEY)
        return Examples(result.inputs, labels, weights, {}, examples.rows)

    def model_inputs(self, examples: Examples) -> Tokens:
        return self.tokens(examples.inputs)

    def step_inputs(self, examples: Examples, class_weight: Mapping[Any, float] | None) -> tuple[Any, ...]:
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
        return (tokens, targets) if weights is None else (tokens, targets, weights)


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


def _same(given: dict[str, Column], of_table: dict[str, Column], what: str, argument: str) -> dict[str, Column]:
    problem = f"The table has {what} of its own, which differ from `{argument}`. Drop one of the two. Differences:"
    if given.keys() != of_table.keys():
        raise ValueError(f"{problem} {list(given)} and {list(of_table)}")
    same = {}
    for name, column in given.items():
        first = flat_values(column)
        second = flat_values(of_table[name])
        size = tf.minimum(tf.size(first), tf.size(second))
        differences = tf.reduce_sum(tf.cast(tf.not_equal(first[:size], second[:size]), tf.int32), keepdims=True)
        differences += abs(tf.size(first) - tf.size(second))
        same[name] = required(column, differences[differences > 0], problem)
    return same
