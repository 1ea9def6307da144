"""What a subclass has been called on. That rebuilds it when it is loaded, and is the signature of its export."""

import collections
import json
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.common.conversion import as_tensor
from tensorpiece.model.reading import is_named_column


class SeenInputs:
    """Nests of `TensorSpec`s: those of the `first` call, and those that all calls have in `common`."""

    def __init__(self) -> None:
        self.first: Any = None
        self.common: Any = None

    def note(self, inputs: Any, is_call: bool) -> None:
        """`inputs` are tensors, or the specs of a dataset's batches."""
        flat = keras.tree.flatten(inputs)
        if not all(hasattr(each, "dtype") and tf.TensorShape(each.shape).rank is not None for each in flat):
            return
        specs = keras.tree.pack_sequence_as(inputs, [tf.TensorSpec(each.shape, each.dtype) for each in flat])
        if is_call and self.first is None:
            self.first = specs
        if self.common is None or _paths(self.common) != _paths(specs):
            self.common = specs
        else:
            merged = map(_merged, keras.tree.flatten(self.common), keras.tree.flatten(specs))
            self.common = keras.tree.pack_sequence_as(specs, list(merged))

    def batched(self) -> Any:
        """The common specs, unless the model has seen only single texts."""
        has_scalar = self.common is not None and any(not spec.shape.rank for spec in keras.tree.flatten(self.common))
        return None if has_scalar else self.common

    def signature(self) -> Any:
        """With any batch size and any lengths. Only the last axis of floats, which holds features, keeps its size."""
        paths = _paths(self.common)
        specs = keras.tree.flatten(self.common)
        text_count = sum(spec.dtype == tf.string for spec in specs)
        opened = []
        for number, (path, spec) in enumerate(zip(paths, specs, strict=True)):
            shape = [None] * spec.shape.rank
            is_column_of_texts = spec.dtype == tf.string and spec.shape[1:] == [1]
            if spec.shape.rank > 1 and (spec.dtype.is_floating or is_column_of_texts):
                shape[-1] = spec.shape[-1]
            if any(isinstance(part, str) for part in path):
                name = "_".join(map(str, path))
            else:
                name = "text" if spec.dtype == tf.string and text_count == 1 else f"input_{number}"
            opened.append(tf.TensorSpec(shape, spec.dtype, name))
        return keras.tree.pack_sequence_as(self.common, opened)

    def to_json(self) -> str:
        return json.dumps(_stored([self.first, self.common]))

    def restore(self, stored: str) -> None:
        self.first, self.common = _restored(json.loads(stored))


def _stored(nest: Any) -> Any:
    """As plain JSON. Keras can write a `TensorSpec`, but refuses to read it."""
    if isinstance(nest, tf.TensorSpec):
        return {"shape": nest.shape.as_list(), "dtype": nest.dtype.name}
    if isinstance(nest, Mapping):
        return {"keys": list(nest), "items": list(map(_stored, nest.values()))}
    if isinstance(nest, tuple):
        return {"fields": list(getattr(nest, "_fields", ())), "items": list(map(_stored, nest))}
    return list(map(_stored, nest))


def _restored(stored: Any) -> Any:
    if isinstance(stored, list):
        return list(map(_restored, stored))
    if "dtype" in stored:
        return tf.TensorSpec(stored["shape"], stored["dtype"])
    items = list(map(_restored, stored["items"]))
    if "keys" in stored:
        return dict(zip(stored["keys"], items, strict=True))
    return collections.namedtuple("Inputs", stored["fields"])(*items) if stored["fields"] else tuple(items)


def _paths(nest: Any) -> list[tuple[Any, ...]]:
    return [path for path, _ in keras.tree.flatten_with_path(nest)]


def _merged(old: tf.TensorSpec, new: tf.TensorSpec) -> tf.TensorSpec:
    if old.shape.rank != new.shape.rank:  # A single text, beside batches of them.
        return new if new.shape.rank and not old.shape.rank else old
    # A later call on a Python list, which becomes int32, doesn't change the type that the model was trained on.
    dtype = old.dtype if old.dtype.is_integer and new.dtype.is_integer else new.dtype
    return tf.TensorSpec(old.shape.most_specific_compatible_shape(new.shape), dtype)


def as_call_inputs(inputs: Any) -> Any:
    """A call's inputs, with a tensor for each Python string or list. Keras takes only tensors and arrays of numbers."""
    if isinstance(inputs, Mapping):
        return {name: as_call_inputs(value) for name, value in inputs.items()}
    if hasattr(inputs, "_fields"):
        return type(inputs)(*map(as_call_inputs, inputs))
    if isinstance(inputs, tuple) or is_list_of_inputs(inputs):
        return type(inputs)(map(as_call_inputs, inputs))
    is_text_array = isinstance(inputs, np.ndarray) and inputs.dtype.kind in "OSU"
    if is_text_array or is_named_column(inputs) or isinstance(inputs, str | bytes | list):
        return as_tensor(inputs, if_empty=tf.string)
    if isinstance(inputs, np.ndarray):  # Keras refuses a nest in which only some are tensors.
        return keras.ops.convert_to_tensor(inputs)
    return inputs


def is_list_of_inputs(inputs: Any) -> bool:
    """As in Keras, a list with arrays in it holds a model's several inputs."""
    return isinstance(inputs, list) and any(
        isinstance(each, keras.KerasTensor) or is_named_column(each) or len(getattr(each, "shape", ())) > 0
        for each in inputs
    )
