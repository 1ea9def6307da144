"""Exports a user's own model."""

import contextlib
import functools
from collections.abc import Callable, Mapping

import keras
import tensorflow as tf

from tensorpiece.common import exporting, internals
from tensorpiece.common.types import Nest
from tensorpiece.encoder.text_network import TextNetwork, text_networks_in, tokenizers_in
from tensorpiece.model.splitting import SplitModel
from tensorpiece.padding.cudnn import without_cudnn
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.portable.text_bytes import TextBytes
from tensorpiece.tokenizer.portable.tokenizer import not_portable
from tensorpiece.tokenizer.warmup import warmup_requests


def export_model(model: keras.Model, destination: exporting.Destination, specs: list[Nest]) -> None:
    """`specs` has a nest of named `TensorSpec`s for each argument of a call."""
    run: Callable[..., Nest] = functools.partial(model, training=False) if internals.takes_training(model) else model
    if destination.is_portable and any(spec.dtype == tf.string for spec in tf.nest.flatten(specs)):
        run, specs = _without_tf_text(model, destination, specs)
    flat_specs = tf.nest.flatten(specs)
    if tokenizers := tokenizers_in(model):
        warmup = warmup_requests(tokenizers[0], flat_specs)
    else:
        warmup = [exporting.request_with(texts, flat_specs) for texts in (["a"], ["a", "a"])]

    def serve(*inputs: Nest) -> Nest:
        outputs = run(*inputs)
        if isinstance(outputs, Mapping):
            return {"_".join(map(str, path)): values for path, values in keras.tree.flatten_with_path(outputs)}
        if destination.is_converted:  # The names that a SavedModel's signature gives them.
            return {f"output_{number}": values for number, values in enumerate(keras.tree.flatten(outputs))}
        return outputs

    children = tf.train.TrackableView(model).descendants()
    tables = [child for child in children if isinstance(child, tf.saved_model.experimental.TrackableResource)]
    with without_cudnn(model), contextlib.ExitStack() as stack:
        for network in text_networks_in(model):
            stack.enter_context(network._exported_to(destination))
        exporting.write(destination, exporting.Signature(serve, specs, warmup, tries_warmup=True), resources=tables)


def _without_tf_text(
    model: keras.Model, destination: exporting.Destination, specs: list[Nest]
) -> tuple[Callable[..., Nest], list[Nest]]:
    """What a portable export runs, and its inputs."""
    if not isinstance(model, internals.Functional) or type(model).call is not internals.Functional.call:
        raise not_portable("a subclassed model: it covers those that `Model(inputs, outputs)` makes")
    split = SplitModel(model)
    if not split.is_possible:
        raise not_portable("a model that can't be split at its tokens. Call the tokenizer on the input itself")
    for call in split.first_calls:
        layer = getattr(call.operation, "__self__", call.operation)
        if not isinstance(layer, Tokenizer | TextNetwork) and not getattr(layer, "_is_portable", False):
            raise not_portable(f"{type(layer).__name__} {layer.name!r} on strings")
    for spec in tf.nest.flatten(specs):
        if spec.dtype == tf.string and spec.shape[1:].as_list() not in ([], [1]):
            raise not_portable(f"several texts in a row of the input {spec.name!r}")

    def as_input(spec: tf.TensorSpec, values: tf.Tensor) -> tf.Tensor | TextBytes:
        if spec.dtype != tf.string:
            return values
        return TextBytes(values if destination.is_converted else tf.reshape(values, [-1]))

    def run(*inputs: Nest) -> Nest:
        flat = list(map(as_input, tf.nest.flatten(specs), tf.nest.flatten(inputs)))
        return split.rest(split.tokenize_flat(flat, training=False).tensors, training=False)

    return run, tf.nest.map_structure(
        lambda spec: destination.text_spec(spec.name, spec.shape) if spec.dtype == tf.string else spec, specs
    )


def named_specs(inputs: Nest, keys_first: bool = False) -> Nest:
    """Each input as a `TensorSpec` with its own name, or else its key or its place."""
    specs = []
    for number, (path, each) in enumerate(keras.tree.flatten_with_path(inputs)):
        key = path[-1] if path and isinstance(path[-1], str) else None
        names = (key, each.name) if keys_first else (each.name, key)
        specs.append(tf.TensorSpec(each.shape, each.dtype, next(filter(None, names), f"input_{number}")))
    return keras.tree.pack_sequence_as(inputs, specs)
