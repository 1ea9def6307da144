"""The examples of a user's own model, which may be any nest of tensors."""

import inspect
import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.batching.elements import Path, encodings, leaves
from tensorpiece.batching.features import LABEL_NAMES
from tensorpiece.common import internals
from tensorpiece.common.columns import Column
from tensorpiece.common.graph import checked
from tensorpiece.common.strings import as_strings
from tensorpiece.common.types import Data, Nest, Tensors
from tensorpiece.model.labels import padded_labels
from tensorpiece.model.preprocessor import (
    WEIGHT_KEY,
    ClassWeight,
    Examples,
    Preprocessor,
    ReadOptions,
    agreeing,
    tensors_in,
    validated_weights,
    weights_by_class,
    with_labels,
)
from tensorpiece.model.reading import RULE, Table, as_dicts, is_list_of_inputs
from tensorpiece.model.splitting import SplitModel
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.outputs import token_fills
from tensorpiece.tokenizer.spec_layer import definition_of

_LABEL_KEYS = ("label", "labels")
# The name of the inputs where they are ragged tensors that the model takes as they are.
_STAY_RAGGED = "ragged"


class NestPreprocessor(Preprocessor):
    """It pads the inputs and the labels, and tokenizes for a model that is `split` at its tokens.

    Args:
        seen: The shapes that a subclass has been called on.
        needs_labels: Whether the model's steps give labels to a loss.
    """

    def __init__(
        self,
        model: keras.Model,
        tokenizers: list[Tokenizer],
        split: SplitModel | None = None,
        seen: Nest = None,
        needs_labels: bool = False,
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

    def as_columns(self, x: Data, y: Data, weights: Data) -> tuple[Data, Data, Data]:
        """Lists and pandas are read as Keras reads them, where they hold nothing that only we take."""
        if self._is_functional:
            x = _as_tuple("x", x, self._model.inputs)
        elif is_list_of_inputs(x):
            x = tuple(x)
        y = self._as_tuple_of_outputs("y", y, x)
        if isinstance(y, tuple):
            weights = self._as_tuple_of_outputs("sample_weight", weights, x)
        is_table = self._is_functional and set(self._input_names) <= set(getattr(x, "columns", ()))
        if _is_numeric_pandas(x) and not is_table and not (y is None and set(_LABEL_KEYS) & set(x.keys())):
            x = np.reshape(x.to_numpy(), (len(x), -1))
        if _is_numeric_pandas(y) and not set(self._output_names) & set(getattr(y, "columns", ())):
            y = y.to_numpy()
        return x, y, weights

    def _as_tuple_of_outputs(self, name: str, data: Data, x: Data) -> Data:
        if self._is_functional:
            return _as_tuple(name, data, self._model.outputs)
        return tuple(data) if is_list_of_inputs(data) and _holds_outputs(data, x) else data

    def convert(self, name: str, values: Data, class_names: list[str] | None) -> Column:
        if isinstance(values, list) and not values:  # It has no type of its own.
            expected = [each for each in keras.tree.flatten(self._expected) if each is not None]
            like = next((each for each in expected if len(expected) == 1 or each.name == name), None)
            if like is None:
                return tf.zeros([0], tf.string)
            return tf.zeros([0, *(size or 0 for size in like.shape[1:])], like.dtype)
        column = super().convert(name, values, None)
        return column if self._is_functional or tf.is_tensor(values) else _as_floatx(column)

    def name_columns(self, element: Tensors, options: ReadOptions) -> Examples:
        if not isinstance(element, tuple) or self._is_all_inputs(element, options):
            element = (element,)
        if len(element) > 3:
            raise ValueError(
                f"An example must be `x`, `(x, y)` or `(x, y, sample_weight)`. It has {len(element)} parts."
            )
        x, y, weights = (*element, None, None)[:3]
        table: Mapping[str, Tensors] = {}
        label_names: list[str] = []
        if isinstance(x, Mapping):
            x, table, label_names = self._from_table(x, has_own_labels=y is None and options.with_labels)
        stays_ragged = options.is_ragged and not self._is_functional and not self._tokenizers
        inputs = {_STAY_RAGGED if stays_ragged else "x": tf.nest.map_structure(_with_dense_texts, as_dicts(x))}
        if not options.with_labels:
            return Examples(inputs, {}, {}, {})
        columns = {name: table[name] for name in label_names}
        if y is None and self._needs_labels:
            y = self._labels_of(columns, options)
            columns = {}
        labels = {} if y is None else {"y": as_dicts(y)}
        return with_labels(inputs, table, columns if labels else {}, labels, as_dicts(weights))

    def _is_all_inputs(self, element: tuple[Tensors, ...], options: ReadOptions) -> bool:
        """Whether a tuple holds the model's several inputs, and not its inputs and labels."""
        if options.with_labels and self._needs_labels:
            return False
        if options.in_memory and not options.with_labels:
            return True
        takes_several = isinstance(self._expected, list | tuple) and len(self._expected) > 1
        return takes_several and not isinstance(element[0], tuple | Mapping)

    def _from_table(
        self, table: Mapping[str, Tensors], has_own_labels: bool
    ) -> tuple[Tensors, Mapping[str, Tensors], list[str]]:
        """The inputs, the columns that aren't inputs, and the names of those that may be labels.

        A Functional model gets the columns that its inputs are named for, and a subclass all but labels and weights.
        """
        names = _LABEL_KEYS if len(self._output_names) < 2 else ()
        label_names = [
            name for name in table if name in (*self._output_names, *names) and name not in self._input_names
        ]
        if self._is_functional:
            return self._named_inputs(table), _without(table, self._input_names), label_names
        own = [name for name in table if name not in (*label_names, WEIGHT_KEY)]
        if self._takes_text and own == ["text"]:
            return table["text"], table, label_names
        if has_own_labels and self._needs_labels:
            return {name: table[name] for name in own}, _without(table, own), label_names
        return table, {}, []

    def _named_inputs(self, table: Mapping[str, Tensors]) -> Tensors:
        inputs = self._expected
        parts = list(inputs.values()) if isinstance(inputs, Mapping) else keras.tree.flatten(inputs)
        needed = [name for name, part in zip(self._input_names, parts, strict=True) if not _is_optional(part)]
        if not all(name in table for name in needed):
            raise ValueError(
                f"This model's inputs are named {needed}, and the data has {list(table)}. Rename one of them."
            )
        x = {name: table.get(name) for name in self._input_names}
        if isinstance(inputs, Mapping):
            return x
        return next(iter(x.values())) if len(x) == 1 else tuple(x.values())

    def _by_output(self, nest: Tensors) -> Mapping[Any, Column]:
        """Labels or weights by their outputs' names or places. Empty for a single column."""
        if isinstance(nest, tuple):
            return dict(zip(self._output_names or itertools.count(), nest, strict=False))
        return nest if isinstance(nest, Mapping) else {}

    def _labels_of(self, columns: dict[str, Tensors], options: ReadOptions) -> Tensors:
        """`y`, from a table's columns that may be labels."""
        has_several_outputs = len(self._output_names) > 1
        if len(columns) < max(len(self._output_names), 1):
            names = self._output_names if has_several_outputs else [*self._output_names, *_LABEL_KEYS]
            raise ValueError(
                "These examples have no labels. Pass them as `y`, make each example `(x, y)`, or name a table's "
                f"columns for the outputs: {names}."
            )
        if len(columns) > 1 and not has_several_outputs:
            raise ValueError(f"The examples have the columns {list(columns)}. Keep only the one that is meant.")
        for name, column in columns.items():
            # `tp.batch` and the collators know labels by their names, and pad other columns with 0, which is a class.
            is_padded = not options.in_memory and isinstance(column, tf.Tensor) and None in column.shape[1:2].as_list()
            if is_padded and name not in LABEL_NAMES:
                raise ValueError(
                    f"The labels in {name!r} come in padded batches, and their padding may be zeros. Pass the examples "
                    "unbatched, or make each `(x, y)` before you batch them."
                )
        return columns if has_several_outputs else next(iter(columns.values()))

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
        y = examples.labels.get("y")
        for name in examples.repeated.keys() - {WEIGHT_KEY}:
            # `y` may rightly be the numbers for a column of names, or a column's one-hot form.
            both = (self._by_output(y).get(name, y), examples.repeated[name])
            are_numbers = all(
                isinstance(each, tf.Tensor | tf.RaggedTensor) and each.dtype != tf.string for each in both
            )
            if are_numbers and both[0].shape.rank == both[1].shape.rank:
                agreeing(*both, "y")
        if self._needs_labels and any(column.dtype == tf.string for column in tensors_in(examples.labels)):
            raise ValueError("The labels are strings. Map them to numbers, as `keras.layers.StringLookup` does.")
        labels, weights = examples.labels, examples.weights
        if options.in_memory:
            labels, weights = tf.nest.map_structure(_as_floatx, (labels, weights))
        # For a step of the user's own, the third part may be anything, such as the negatives of triplets.
        has_one_number = all(each.dtype != tf.string and each.shape.rank == 1 for each in tensors_in(weights))
        if self._needs_labels or has_one_number or WEIGHT_KEY in examples.repeated:
            weights = validated_weights(examples)
        return examples._replace(labels=labels, weights=weights, repeated={})

    def make_inputs(self, examples: Examples, training: bool = False) -> Tensors:
        inputs = examples.inputs
        x = inputs[_STAY_RAGGED] if _STAY_RAGGED in inputs else self._padded_inputs(inputs["x"])
        return x if self._split is None else self._split.tokenize(x, training)

    def _padded_inputs(self, x: Tensors) -> Tensors:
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

    def padding_side(self) -> str | None:
        """The side on which the tokens of the model's inputs are padded. None if that differs among them."""
        sides = {definition_of(each).options.padding_side for each in self._tokenizers}
        for call in self._split.first_calls if self._split else ():
            sides = {call.kwargs["padding_side"]} if "padding_side" in call.kwargs else sides
        specs = [each for each in keras.tree.flatten(self._expected) if each is not None]
        if "left" not in sides:
            return "right"
        # We pad other sequences on the right, and ids come as the user has padded them.
        has_other_sequences = any(each.dtype != "string" and None in tuple(each.shape)[1:] for each in specs)
        takes_text = any(each.dtype == "string" for each in specs)
        return "left" if len(sides) == 1 and takes_text and not has_other_sequences else None

    def make_batch(
        self, examples: Examples, class_weight: ClassWeight, training: bool
    ) -> tuple[Tensors, Tensors, Tensors]:
        y = examples.labels.get("y")
        weights = examples.weights.get(WEIGHT_KEY)
        if class_weight:
            by_class = weights_by_class(self._as_classes(y), self._class_weights(class_weight))
            weights = by_class if weights is None else weights * by_class
        weights = self._padded_weights(weights, y)
        return self.make_inputs(examples, training), tf.nest.map_structure(padded_labels, y), weights

    def _as_classes(self, y: Tensors) -> tf.Tensor:
        """A padded row of tags must not be read as one example's one-hot label."""
        problem = "`class_weight` needs one output, and one class for each example. For tokens, pass `sample_weight`."
        if not isinstance(y, tf.Tensor) or y.shape[1:2].as_list() == [None]:
            raise ValueError(problem)
        if y.shape.rank != 2 or y.shape[1] == 1:
            return y
        if not self._is_functional:  # Its outputs aren't known yet. Tags are integers, and floats go as in Keras.
            if not y.dtype.is_integer:
                return y
            return checked(y, tf.reduce_all(y >= 0) & tf.reduce_all(tf.equal(tf.reduce_sum(y, 1), 1)), problem)
        output = self._model.outputs[0]
        if tuple(output.shape[1:]) != (y.shape[1],) or internals.get_keras_mask(output) is not None:
            raise ValueError(problem)
        return y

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

    def _padded_weights(self, weights: Tensors, y: Tensors) -> Tensors:
        """One column of weights serves all outputs. Otherwise each output has its own."""
        padded = tf.nest.map_structure(lambda each: each.to_tensor() if hasattr(each, "to_tensor") else each, weights)
        own_weights = self._by_output(weights)
        for name, labels in (self._by_output(y) or {"y": y}).items():
            own = own_weights.get(name, weights)
            have_rows = all(isinstance(each, Column) and each.shape.rank > 1 for each in (labels, own))
            if have_rows and isinstance(labels, tf.RaggedTensor) != isinstance(own, tf.RaggedTensor):
                raise ValueError(
                    "Of the tokens' labels and sample weights, one is padded and one isn't, so their places aren't "
                    "known. Pass both unpadded, as lists or ragged rows."
                )
            if have_rows and isinstance(labels, tf.RaggedTensor):
                lengths = [tf.cast(each.row_lengths(), tf.int64) for each in (labels, own)]
                problem = "Each label needs one sample weight. The rows' numbers of labels and of weights:"
                fits = checked(True, tf.reduce_all(tf.equal(*lengths)), problem, *lengths)
                with tf.control_dependencies([fits]):
                    padded = tf.nest.map_structure(lambda each: None if each is None else tf.identity(each), padded)
        return padded


def _as_floatx(column: Column | None) -> Column | None:
    """As Keras casts arrays."""
    return tf.cast(column, keras.config.floatx()) if column is not None and column.dtype.is_floating else column


def _without(table: Mapping[str, Tensors], names: list[str]) -> Mapping[str, Tensors]:
    return table.without(names) if isinstance(table, Table) else {key: table[key] for key in table if key not in names}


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


def _holds_outputs(arrays: list[Data], x: Data) -> bool:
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
