"""The examples of a user's own model, which may be any nest of tensors."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tensorpiece.batching.elements import encodings, leaves
from tensorpiece.common.columns import Column
from tensorpiece.common.strings import as_strings
from tensorpiece.model.parser import WEIGHT_KEY, Examples, Parser, Reading, checked_weights, weights_by_class
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.outputs import token_fills
from tensorpiece.tokenizer.spec_layer import definition_of


class NestParser(Parser):
    """It pads the inputs. Labels stay ragged, so that the step can leave out what has none.

    Args:
        declared: A Functional model's inputs.
        seen: The shapes that a subclass has been called on.
        needs_labels: Whether the model was compiled with a loss.
    """

    def __init__(
        self, model_name: str, tokenizers: list[Tokenizer], declared: Any, seen: Any, needs_labels: bool
    ) -> None:
        self.model_name = model_name
        self._tokenizers = tokenizers
        self._declared = declared
        self._expected = seen if declared is None else declared
        self._needs_labels = needs_labels

    def convert(self, name: str, values: Any, class_names: list[str] | None) -> Column:
        column = super().convert(name, values, None)
        if self._declared is None and column.dtype == tf.float64:
            return tf.cast(column, keras.config.floatx())  # As Keras does with arrays.
        return column

    def parse(self, element: Any, reading: Reading) -> Examples:
        if not isinstance(element, tuple) or self._is_all_inputs(element, reading):
            element = (element,)
        if len(element) > 3:
            raise ValueError(
                f"An example must be `x`, `(x, y)` or `(x, y, sample_weight)`. It has {len(element)} parts."
            )
        x, y, weights = (*element, None, None)[:3]
        inputs = {"x": tf.nest.map_structure(self._with_dense_texts, self._selected(x))}
        if not reading.with_labels:
            return Examples(inputs, {}, {}, {})
        if y is None and self._needs_labels:
            raise ValueError("These examples have no labels. Pass them as `y`, or make each example `(x, y)`.")
        labels = {} if y is None else {"y": _plain(y)}
        return Examples(inputs, labels, {} if weights is None else {WEIGHT_KEY: _plain(weights)}, {})

    def _is_all_inputs(self, element: tuple[Any, ...], reading: Reading) -> bool:
        """Whether a tuple holds the model's several inputs, and not its inputs and labels."""
        if reading.with_labels and self._needs_labels:
            return False
        if reading.in_memory and not reading.with_labels:
            return True
        takes_several = isinstance(self._expected, list | tuple) and len(self._expected) > 1
        return takes_several and not isinstance(element[0], tuple | Mapping)

    def _selected(self, x: Any) -> Any:
        """Of a table, a Functional model gets the columns that its inputs are named for."""
        if self._declared is None or not isinstance(x, Mapping):
            return _plain(x)
        is_dict = isinstance(self._declared, Mapping)
        names = list(self._declared) if is_dict else [each.name for each in keras.tree.flatten(self._declared)]
        if not all(name in x for name in names):
            raise ValueError(f"This model's inputs are named {names}, and the data has {list(x)}. Rename one of them.")
        if WEIGHT_KEY in x and WEIGHT_KEY not in names:
            raise ValueError(f"This model has no input {WEIGHT_KEY!r}. Pass that column as the argument of its name.")
        if is_dict:
            return {name: _plain(x[name]) for name in names}
        return x[names[0]] if len(names) == 1 else tuple(x[name] for name in names)

    def _with_dense_texts(self, column: Any) -> Any:
        is_sparse_text = isinstance(column, tf.SparseTensor) and column.dtype == tf.string
        return as_strings("x", column, as_words=True) if is_sparse_text else column

    def is_batch(self, spec: Examples) -> bool:
        if any(column.shape.rank == 0 for column in tf.nest.flatten(spec)):
            return False
        if self._expected is not None:
            shape = tf.nest.flatten(spec.inputs)[0].shape
            expected = tuple(keras.tree.flatten(self._expected)[0].shape)
            # Keras also takes `[batch]` for an input of `[batch, 1]`.
            return shape.rank >= len(expected) or (expected[1:] == (1,) and shape[0] != 1)
        if any(encoding["input_ids"].shape.rank == 1 for encoding in encodings(spec.inputs)):
            return False
        takes_words = any(definition_of(each).options.is_split_into_words for each in self._tokenizers)
        texts = [column for column in tf.nest.flatten(spec.inputs) if column.dtype == tf.string]
        if takes_words and any(column.shape.rank == 1 for column in texts):
            return False
        # The columns of a batch all have its size.
        return len({column.shape[0] for column in tf.nest.flatten(spec)} - {None}) < 2

    def checked(self, examples: Examples, reading: Reading) -> Examples:
        if self._needs_labels and any(column.dtype == tf.string for column in tf.nest.flatten(examples.labels)):
            raise ValueError("The labels are strings. Map them to numbers, as `keras.layers.StringLookup` does.")
        return examples._replace(weights=tf.nest.map_structure(checked_weights, examples.weights))

    def model_inputs(self, examples: Examples) -> Any:
        x = examples.inputs["x"]
        columns = list(leaves(x))
        declared = keras.tree.flatten(self._declared) if self._declared is not None else []
        stays_ragged = [each.ragged for each in declared] if len(declared) == len(columns) else [False] * len(columns)
        padded = [
            column if is_wanted or not isinstance(column, tf.RaggedTensor) else self._padded(path, column)
            for (path, column), is_wanted in zip(columns, stays_ragged, strict=True)
        ]
        return tf.nest.pack_sequence_as(x, padded)

    def _padded(self, path: tuple[Any, ...], column: tf.RaggedTensor) -> tf.Tensor:
        """With "" or 0. A tokenizer's outputs get what that tokenizer pads them with."""
        name = path[-1] if path else None
        fills = {token_fills(definition_of(each).spec).get(name, 0) for each in self._tokenizers}  # type: ignore[arg-type]
        if len(fills) > 1:
            raise ValueError(f"This model's tokenizers pad `{name}` differently. Batch it with a `Collator`.")
        fill = max(fills, default=0)
        return column.to_tensor(tf.cast(fill, column.dtype) if fill else None)

    def step_inputs(self, examples: Examples, class_weight: Mapping[Any, float] | None) -> tuple[Any, ...]:
        y = examples.labels.get("y")
        weights = examples.weights.get(WEIGHT_KEY)
        if class_weight:
            if not isinstance(y, tf.Tensor) or y.shape.rank > 2:
                raise ValueError("`class_weight` needs one class for each example. Pass `sample_weight` in its place.")
            by_number = {int(number): float(weight) for number, weight in class_weight.items()}
            by_class = weights_by_class(y, [by_number.get(number, 1.0) for number in range(max(by_number) + 1)])
            weights = by_class if weights is None else weights * by_class
        x = self.model_inputs(examples)
        if weights is not None:
            return x, y, weights
        return (x,) if y is None else (x, y)


def _plain(nest: Any) -> Any:
    """With a dict for each table."""
    if isinstance(nest, Mapping):
        return {name: _plain(nest[name]) for name in nest}
    return tuple(map(_plain, nest)) if isinstance(nest, tuple) else nest
