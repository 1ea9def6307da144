"""What an export can be asked: a function with named inputs, and the same on serialized `tf.Example`s."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.common.types import Nest

# A value for each input, by name.
Request = dict[str, np.ndarray]


class Signature(NamedTuple):
    function: Callable[..., Nest]
    specs: Sequence[Nest]  # For each argument a named `TensorSpec`, or a nest of them.
    warmup: Sequence[Request]
    # A user's model may refuse made-up inputs, and Serving doesn't load an export whose warm-up fails.
    tries_warmup: bool = False

    @property
    def inputs(self) -> list[tf.TensorSpec]:
        return tf.nest.flatten(self.specs)

    def answers(self, request: Request) -> bool:
        inputs = [tf.constant(request[spec.name], spec.dtype) for spec in self.inputs]
        try:
            self.function(*tf.nest.pack_sequence_as(self.specs, inputs))
        except tf.errors.OpError:
            return False
        return True


def request_with(texts: list[str], specs: Sequence[tf.TensorSpec]) -> Request:
    """A row for each text. An input of strings gets the texts, and any other zeros. An open length is 1."""
    request = {}
    for spec in specs:
        sizes = [None] if spec.shape.rank is None else spec.shape.as_list()
        shape = [size or 1 for size in sizes]
        if sizes[:1] == [None]:
            shape[0] = len(texts)
        if spec.dtype == tf.string:
            request[spec.name] = np.resize(np.array(texts, object), shape)
        else:
            request[spec.name] = np.zeros(shape, spec.dtype.as_numpy_dtype)
    return request


def on_examples(signature: Signature) -> Signature | None:
    """The same function on examples with a feature for each input. None if a feature can't hold an input's shape."""
    inputs = signature.inputs
    if not all(spec.shape.rank and spec.shape[0] is None and spec.shape[2:].is_fully_defined() for spec in inputs):
        return None

    def parse_and_call(examples: tf.Tensor) -> Nest:
        features = tf.io.parse_example(examples, {spec.name: _feature(spec) for spec in inputs})
        values = [tf.cast(features[spec.name], spec.dtype) for spec in inputs]
        return signature.function(*tf.nest.pack_sequence_as(signature.specs, values))

    warmup = [{"examples": _as_examples(request)} for request in signature.warmup]
    return Signature(parse_and_call, [tf.TensorSpec([None], tf.string, "examples")], warmup)


def _feature(spec: tf.TensorSpec) -> tf.io.FixedLenFeature | tf.io.FixedLenSequenceFeature:
    if spec.dtype == tf.string:
        dtype = tf.string
    elif spec.dtype.is_floating:
        dtype = tf.float32
    else:
        dtype = tf.int64
    if spec.shape[1:].is_fully_defined():
        return tf.io.FixedLenFeature(spec.shape[1:], dtype)
    return tf.io.FixedLenSequenceFeature(spec.shape[2:], dtype, allow_missing=True)


def _as_examples(request: Request) -> np.ndarray:
    examples = [tf.train.Example() for _ in next(iter(request.values()))]
    for name, rows in request.items():
        for example, row in zip(examples, rows.reshape(len(rows), -1), strict=True):
            feature = example.features.feature[name]
            if rows.dtype == object:
                feature.bytes_list.value.extend(map(tf.compat.as_bytes, row))
            elif tf.as_dtype(rows.dtype).is_floating:
                feature.float_list.value.extend(map(float, row))
            else:
                feature.int64_list.value.extend(map(int, row))
    return np.array([example.SerializeToString() for example in examples], object)
