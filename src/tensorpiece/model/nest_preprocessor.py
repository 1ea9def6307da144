"""The examples of a user's own model, which may be any nest of tensors."""

import inspect
import itertools
import math
import re
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.batching.elements import Path, encodings, leaves
from tensorpiece.batching.features import LABEL_NAMES
from tensorpiece.common import internals
from tensorpiece.common.columns import Column, flat_values
from tensorpiece.common.graph import checked
from tensorpiece.common.strings import as_strings
from tensorpiece.common.types import Data, Nest
from tensorpiece.model.datasets import tensors_in
from tensorpiece.model.labels import padded_labels
from tensorpiece.model.preprocessor import (
    LIKE_WEIGHTS,
    WEIGHT_KEY,
    ClassWeight,
    Examples,
    Preprocessor,
    ReadOptions,
    checked_weights,
    weights_by_class,
)
from tensorpiece.model.reading import RULE, as_dicts, is_list_of_inputs
from tensorpiece.model.splitting import SplitModel
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.outputs import token_fills
from tensorpiece.tokenizer.spec_layer import definition_of

_LABEL_KEYS = ("label", "labels")
# The name of the inputs where they are ragged tensors that the model takes as they are.
_STAY_RAGGED = "ragged"
_WEIGHTS_TWICE = f"The examples have their own {WEIGHT_KEY!r} beside the weights that were passed. Drop one."


class NestPreprocessor(Preprocessor):
    """It pads the inputs and the labels, and tokenizes for a model that is `split` at its tokens.

    Args:
        seen: The shapes that a subclass has been called on.
        needs_labels: Whether the model's steps give labels to a loss.
    """

    def __init__(
        self, model: keras.Model, tokenizers: list[Tokenizer], split: SplitModel | None, seen: Nest, needs_labels: bool
    ) -> None:
        self.model_name = type(model).__name__
        self._model = model
        self._tokenizers = tokenizers
        self._split = split
        self._needs_labels = needs_labels
        self._is_functional = isinstance(model, internals.Functional)
        self._expected = model.input if self._is_functional else seen
        self._input_names = _names(model.input) if self._is_functional else []
        self._output_names = list(model.output_names) if self._is_functional else []
        if self._is_functional and isinstance(model.output, Mapping):
            self._output_names = list(model.output)
        self._takes_text = list(inspect.signature(model.call).parameters)[:1] == ["text"]

    def as_columns(self, x: Data, y: Data) -> tuple[Data, Data]:
        """Lists and pandas are read as Keras reads them, where they hold nothing that only we take."""
        if self._is_functional:
            x = _as_tuple("x", x, self._model.inputs)
            y = _as_tuple("y", y, self._model.outputs)
        else:
            x = tuple(x) if is_list_of_inputs(x) else x
            if is_list_of_inputs(y) and _holds_outputs(y, x):
                y = tuple(y)
        is_table = self._is_functional and set(self._input_names) <= set(getattr(x, "columns", ()))
        if _is_numeric_pandas(x) and not is_table and not (y is None and set(_LABEL_KEYS) & set(x.keys())):
            x = np.reshape(x.to_numpy(), (len(x), -1))
        if _is_numeric_pandas(y) and not set(self._output_names) & set(getattr(y, "columns", ())):
            y = y.to_numpy()
        return x, y

    def convert(self, name: str, values: Data, class_names: list[str] | None) -> Column:
        if isinstance(values, list) and not values:  # It has no type of its own.
            expected = [each for each in keras.tree.flatten(self._expected) if each is not None]
            like = next((each for each in expected if len(expected) == 1 or each.name == name), None)
            if like is None:
                return tf.zeros([0], tf.string)
            return tf.zeros([0, *(size or 0 for size in like.shape[1:])], like.dtype)
        column = super().convert(name, values, None)
        if not self._is_functional and column.dtype.is_floating and not tf.is_tensor(values):
            return tf.cast(column, keras.config.floatx())  # As Keras does with arrays.
        return column

    def name_columns(self, element: Nest, options: ReadOptions) -> Examples:
        if not isinstance(element, tuple) or self._is_all_inputs(element, options):
            element = (element,)
        if len(element) > 3:
            raise ValueError(
                f"An example must be `x`, `(x, y)` or `(x, y, sample_weight)`. It has {len(element)} parts."
            )
        x, y, weights = (*element, None, None)[:3]
        if isinstance(x, Mapping):
            x, y, weights = self._from_table(x, y, weights, options)
        stays_ragged = options.is_ragged and not self._is_functional and not self._tokenizers
        inputs = {_STAY_RAGGED if stays_ragged else "x": tf.nest.map_structure(_with_dense_texts, as_dicts(x))}
        if not options.with_labels:
            return Examples(inputs, {}, {}, {})
        if y is None and self._needs_labels:
            names = self._output_names if len(self._output_names) > 1 else [*self._output_names, *_LABEL_KEYS]
            raise ValueError(
                "These examples have no labels. Pass them as `y`, make each example `(x, y)`, or name a table's "
                f"columns for the outputs: {names}."
            )
        labels = {} if y is None else {"y": as_dicts(y)}
        return Examples(inputs, labels, {} if weights is None else {WEIGHT_KEY: as_dicts(weights)}, {})

    def _is_all_inputs(self, element: tuple[Nest, ...], options: ReadOptions) -> bool:
        """Whether a tuple holds the model's several inputs, and not its inputs and labels."""
        if options.with_labels and self._needs_labels:
            return False
        if options.in_memory and not options.with_labels:
            return True
        takes_several = isinstance(self._expected, list | tuple) and len(self._expected) > 1
        return takes_several and not isinstance(element[0], tuple | Mapping)

    def _from_table(self, table: Mapping[str, Nest], y: Nest, weights: Nest, options: ReadOptions) -> tuple[Nest, ...]:
        """A Functional model gets the columns that its inputs are named for, and a subclass all that aren't labels."""
        others = [name for name in table if name not in self._input_names]
        is_one_text = self._takes_text and set(others) - set(_LABEL_KEYS) == {"text"}
        if options.with_labels and options.in_memory and y is not None and (self._is_functional or is_one_text):
            given = self._by_output(y) or dict.fromkeys((*self._output_names, *_LABEL_KEYS), y)
            for name in others:
                if name in given:
                    _refuse_other_labels(name, table[name], given[name])
        if options.with_labels and y is None and self._needs_labels:
            names = self._label_names(others)
            others = [name for name in others if name not in names]
            if not options.in_memory:
                _refuse_padded_with_zeros(table, names)
            if names:
                y = table[names[0]] if len(names) == 1 else {name: table[name] for name in names}
        if WEIGHT_KEY in others and options.with_labels and self._is_functional:
            if weights is not None:
                raise ValueError(_WEIGHTS_TWICE)
            weights = table[WEIGHT_KEY]
        if options.with_labels and self._is_functional:
            for name in others:
                if name != WEIGHT_KEY and re.fullmatch(LIKE_WEIGHTS, str(name).lower()):
                    raise ValueError(f"The column {name!r} isn't read. Rename it to {WEIGHT_KEY!r}, or drop it.")
        if not self._is_functional:
            return table["text"] if is_one_text else {name: table[name] for name in others}, y, weights
        inputs = self._expected
        parts = list(inputs.values()) if isinstance(inputs, Mapping) else keras.tree.flatten(inputs)
        needed = [name for name, part in zip(self._input_names, parts, strict=True) if not _is_optional(part)]
        if not all(name in table for name in needed):
            raise ValueError(
                f"This model's inputs are named {needed}, and the data has {list(table)}. Rename one of them."
            )
        x = {name: table.get(name) for name in self._input_names}
        if isinstance(inputs, Mapping):
            return x, y, weights
        return next(iter(x.values())) if len(x) == 1 else tuple(x.values()), y, weights

    def _by_output(self, nest: Nest) -> Mapping[str | int, Nest]:
        """Labels or weights by their outputs' names or places. Empty for a single column."""
        if isinstance(nest, tuple):
            return dict(zip(self._output_names or itertools.count(), nest, strict=False))
        return nest if isinstance(nest, Mapping) else {}

    def _label_names(self, columns: list[str]) -> list[str]:
        if len(self._output_names) > 1:
            return self._output_names if set(self._output_names) <= set(columns) else []
        names = [name for name in columns if name in (*self._output_names, *_LABEL_KEYS)]
        if len(names) > 1:
            raise ValueError(f"The examples have both {names[0]!r} and {names[1]!r}. Keep only the one that is meant.")
        return names

    def is_batch(self, spec: Examples) -> bool:
        columns = tensors_in(spec)
        if any(column.shape.rank == 0 for column in columns):
            return False
        if self._expected is not None:
            shape = tensors_in(spec.inputs)[0].shape
            expected = tuple(keras.tree.flatten(self._expected)[0].shape)
            # Keras also takes `[batch]` for an input of `[batch, 1]`.
            return shape.rank >= len(expected) or (expected[1:] == (1,) and shape[0] != 1)
        if any(encoding["input_ids"].shape.rank == 1 for encoding in encodings(spec.inputs)):
            return False
        takes_words = any(definition_of(each).options.is_split_into_words for each in self._tokenizers)
        texts = [column for column in tensors_in(spec.inputs) if column.dtype == tf.string]
        if takes_words and any(column.shape.rank == 1 for column in texts):
            return False
        # The columns of a batch all have its size.
        return len({column.shape[0] for column in columns} - {None}) < 2

    def validate(self, examples: Examples, options: ReadOptions) -> Examples:
        if examples.repeated:
            raise ValueError(_WEIGHTS_TWICE)
        if self._needs_labels and any(column.dtype == tf.string for column in tensors_in(examples.labels)):
            raise ValueError("The labels are strings. Map them to numbers, as `keras.layers.StringLookup` does.")
        weights = tf.nest.map_structure(lambda each: None if each is None else checked_weights(each), examples.weights)
        return examples._replace(weights=weights)

    def padded_inputs(self, examples: Examples) -> Nest:
        """What the whole model takes."""
        if _STAY_RAGGED in examples.inputs:
            return examples.inputs[_STAY_RAGGED]
        x = examples.inputs["x"]
        declared = keras.tree.flatten(self._expected) if self._is_functional else []
        padded = []
        for number, (path, column) in enumerate(leaves(x)):
            is_wanted = number < len(declared) and declared[number].ragged
            padded.append(
                self._padded(path, column) if isinstance(column, tf.RaggedTensor) and not is_wanted else column
            )
        return tf.nest.pack_sequence_as(x, padded)

    def _padded(self, path: Path, column: tf.RaggedTensor) -> tf.Tensor:
        """With "" or 0. A tokenizer's outputs get what that tokenizer pads them with."""
        name = str(path[-1]) if path else ""
        fills = {token_fills(definition_of(each).spec).get(name, 0) for each in self._tokenizers}
        if len(fills) > 1:
            raise ValueError(f"This model's tokenizers pad `{name}` differently. Batch it with a `Collator`.")
        fill = max(fills, default=0)
        return column.to_tensor(tf.cast(fill, column.dtype) if fill else None)

    def output_padding_side(self, spec: Examples) -> str | None:
        sides = {definition_of(each).options.padding_side for each in self._tokenizers}
        if "left" not in sides:
            return "right"
        numbers = [column for column in tensors_in(spec.inputs) if column.dtype != tf.string]
        has_other_sequences = any(None in column.shape[1:].as_list() for column in numbers)
        return "left" if self._is_functional and len(sides) == 1 and not has_other_sequences else None

    def make_inputs(self, examples: Examples, training: bool = False) -> Nest:
        x = self.padded_inputs(examples)
        return x if self._split is None else self._split.tokenize(x, training)

    def make_batch(self, examples: Examples, class_weight: ClassWeight, training: bool) -> tuple[Nest, Nest, Nest]:
        y = examples.labels.get("y")
        weights = examples.weights.get(WEIGHT_KEY)
        if class_weight:
            if not isinstance(y, tf.Tensor) or (y.shape.rank > 1 and y.shape[1] is None):
                raise ValueError(
                    "`class_weight` needs one output, and one class for each example. Pass `sample_weight`."
                )
            by_class = weights_by_class(y, self._class_weights(class_weight))
            weights = by_class if weights is None else weights * by_class
        weights = self._padded_weights(weights, y)
        return self.make_inputs(examples, training), tf.nest.map_structure(padded_labels, y), weights

    def _class_weights(self, class_weight: Mapping[int | str, float]) -> list[float]:
        """A weight for each class up to the last that is named."""
        shape = list(self._model.outputs[0].shape) if self._is_functional else []
        has_classes = len(shape) == 2 and shape[1] not in (None, 1)
        by_number = {}
        for label, weight in class_weight.items():
            is_number = re.fullmatch(r"[0-9]+(\.0)?", str(label)) or isinstance(label, bool | np.bool_)
            if not is_number or (has_classes and float(label) >= shape[1]):
                raise ValueError(f"`class_weight` takes this model's class numbers as keys, and has {label!r}.")
            if not 0 <= float(weight) < math.inf:
                raise ValueError(f"`class_weight` needs a weight of 0 or more for {label!r}. Received: {weight}")
            by_number[int(float(label))] = float(weight)
        return [by_number.get(number, 1.0) for number in range(max(by_number) + 1)]

    def _padded_weights(self, weights: Nest, y: Nest) -> Nest:
        """One column of weights serves all outputs. Otherwise each output has its own."""
        padded = tf.nest.map_structure(lambda each: each.to_tensor() if hasattr(each, "to_tensor") else each, weights)
        own_weights = self._by_output(weights)
        for name, labels in (self._by_output(y) or {"y": y}).items():
            own = own_weights.get(name, weights)
            if isinstance(labels, tf.RaggedTensor) and isinstance(own, tf.RaggedTensor):
                lengths = [tf.cast(each.row_lengths(), tf.int64) for each in (labels, own)]
                problem = "Each label needs one sample weight. The rows' numbers of labels and of weights:"
                fits = checked(True, tf.reduce_all(tf.equal(*lengths)), problem, *lengths)
                with tf.control_dependencies([fits]):
                    padded = tf.nest.map_structure(lambda each: None if each is None else tf.identity(each), padded)
        return padded


def _refuse_other_labels(name: str, column: Nest, y: Nest) -> None:
    """`y` may rightly be the numbers for a column of names, or a column's one-hot form. Otherwise they must agree."""
    both = (column, y)
    if not all(isinstance(each, tf.Tensor | tf.RaggedTensor) and each.dtype != tf.string for each in both):
        return
    values = [tf.cast(flat_values(each), tf.float32) for each in both]
    if column.shape.rank == y.shape.rank and not np.array_equal(*values):
        raise ValueError(f"The table has labels of its own in {name!r}, which differ from `y`. Drop one of the two.")


def _refuse_padded_with_zeros(table: Mapping[str, Nest], label_names: list[str]) -> None:
    """`tp.batch` and the collators know labels by their names, and pad any other column with 0, which is a class."""
    for name in set(label_names) - set(LABEL_NAMES):
        column = table[name]
        if isinstance(column, tf.Tensor) and column.shape.rank > 1 and column.shape[1] is None:
            raise ValueError(
                f"The labels in {name!r} come in padded batches, and their padding may be zeros. Pass the examples "
                "unbatched, or make each `(x, y)` before you batch them."
            )


def _names(inputs: Nest) -> list[str]:
    return list(inputs) if isinstance(inputs, Mapping) else [each.name for each in keras.tree.flatten(inputs)]


def _is_optional(part: Nest) -> bool:
    return isinstance(part, keras.KerasTensor) and internals.producer_of(part).optional


def _as_tuple(name: str, data: Data, declared: list[keras.KerasTensor]) -> Data:
    """As in Keras, a list has an array for each of a model's inputs or outputs. A list of lists may hold rows."""
    count = len(declared)
    if not isinstance(data, list) or not data or any(isinstance(row, tuple | Mapping) for row in data):
        return data
    if count == 1:
        rank = len(getattr(data[0], "shape", ()))
        is_one_array = len(data) == 1 and (data[0] is None or rank >= len(declared[0].shape))
        return data[0] if is_one_array else data
    may_be_rows = all(isinstance(row, list) and len(row) == count for row in data)
    if may_be_rows and len(data) == count:
        raise ValueError(
            f"`{name}` could be {count} rows or {count} columns. {RULE} Make the rows or the whole a tuple."
        )
    if may_be_rows:
        return list(map(tuple, data))
    return tuple(data) if len(data) == count or is_list_of_inputs(data) else data


def _holds_outputs(arrays: list[Nest], x: Nest) -> bool:
    """Whether a subclass's list of labels has an array for each output, and not one for each example."""
    while isinstance(x, Mapping) or (isinstance(x, tuple) and not np.isscalar(x[0])):
        x = next(iter(x.values())) if isinstance(x, Mapping) else x[0]
    count = x.shape[0] if hasattr(x, "shape") else len(x)
    is_numeric = isinstance(x, np.ndarray | tf.Tensor) and np.asarray(x[:1]).dtype.kind in "fiub"
    are_columns = all(each is None or len(each) == count for each in arrays)
    return are_columns and (len(arrays) != count or is_numeric)


def _is_numeric_pandas(data: Data) -> bool:
    return hasattr(data, "iloc") and data.to_numpy().dtype.kind in "fiub"


def _with_dense_texts(column: Column) -> Column:
    is_sparse_text = isinstance(column, tf.SparseTensor) and column.dtype == tf.string
    return as_strings("x", column, as_words=True) if is_sparse_text else column
