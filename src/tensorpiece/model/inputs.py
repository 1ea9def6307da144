"""What a subclass has been called on. That rebuilds it when it is loaded, and is the signature of its export."""

import collections
import contextlib
import json
from collections.abc import Mapping

import keras
import tensorflow as tf

from tensorpiece.common import internals
from tensorpiece.common.types import Nest


class SeenInputs:
    """Nests of `TensorSpec`s: those of the `first` call, and those that all calls have in `common`."""

    def __init__(self) -> None:
        self.first: Nest = None
        self.common: Nest = None

    def note(self, inputs: Nest, is_call: bool) -> None:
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

    def batched(self) -> Nest:
        """The common specs, unless the model has seen only single texts."""
        has_scalar = self.common is not None and any(not spec.shape.rank for spec in keras.tree.flatten(self.common))
        return None if has_scalar else self.common

    def signature(self) -> Nest:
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

    def open_outputs(self, model: keras.Model) -> Nest:
        """The outputs for inputs of any length. None where a step's own shapes show as much."""
        specs = [] if self.batched() is None else keras.tree.flatten(self.common)
        has_open_lengths = any(None in spec.shape[1:].as_list() for spec in specs)
        if has_open_lengths or (tf.executing_eagerly() and any(spec.dtype == tf.string for spec in specs)):
            inputs = [keras.KerasTensor((2, *spec.shape[1:]), spec.dtype.name) for spec in specs]
            with contextlib.suppress(Exception):  # A model that needs to know its lengths has no open one.
                return internals.output_specs(model, keras.tree.pack_sequence_as(self.common, inputs))
        return None

    def to_json(self) -> str:
        return json.dumps(_stored([self.first, self.common]))

    def restore(self, stored: str) -> None:
        self.first, self.common = _restored(json.loads(stored))


def _stored(nest: Nest) -> Nest:
    """As plain JSON. Keras can write a `TensorSpec`, but refuses to read it."""
    if isinstance(nest, tf.TensorSpec):
        return {"shape": nest.shape.as_list(), "dtype": nest.dtype.name}
    if isinstance(nest, Mapping):
        return {"keys": list(nest), "items": list(map(_stored, nest.values()))}
    if isinstance(nest, tuple):
        return {"fields": list(getattr(nest, "_fields", ())), "items": list(map(_stored, nest))}
    return list(map(_stored, nest))


def _restored(stored: Nest) -> Nest:
    if isinstance(stored, list):
        return list(map(_restored, stored))
    if "dtype" in stored:
        return tf.TensorSpec(stored["shape"], stored["dtype"])
    items = list(map(_restored, stored["items"]))
    if "keys" in stored:
        return dict(zip(stored["keys"], items, strict=True))
    return collections.namedtuple("Inputs", stored["fields"])(*items) if stored["fields"] else tuple(items)


def _paths(nest: Nest) -> list[tuple[str | int, ...]]:
    return [path for path, _ in keras.tree.flatten_with_path(nest)]


def _merged(old: tf.TensorSpec, new: tf.TensorSpec) -> tf.TensorSpec:
    if old.shape.rank != new.shape.rank:  # A single text, beside batches of them.
        return new if new.shape.rank and not old.shape.rank else old
    # A later call on a Python list, which becomes int32, doesn't change the type that the model was trained on.
    dtype = old.dtype if old.dtype.is_integer and new.dtype.is_integer else new.dtype
    return tf.TensorSpec(old.shape.most_specific_compatible_shape(new.shape), dtype)
