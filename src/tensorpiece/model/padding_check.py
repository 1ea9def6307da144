"""Tests whether more padding changes a model's answers.

The model is called on a few short rows with no padding, and then on the same rows with some. Nothing else differs
between the calls, so a model may mix its rows. An answer that differs from its own repeat is random, and is let be.
"""

import contextlib
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.common import internals
from tensorpiece.common.types import Nest
from tensorpiece.encoder.text_network import TextNetwork
from tensorpiece.tokenizer.options import IGNORED_LABEL
from tensorpiece.tokenizer.outputs import token_fills
from tensorpiece.tokenizer.padding_probe import PaddingProbe
from tensorpiece.tokenizer.spec_layer import Definition, SpecLayer, definition_of

_ROWS = 4
# Padding shows most beside few tokens, but a wide convolution needs more to give anything.
_LENGTHS = (3, 12)
# How often both calls must repeat their answers before a refusal. A model that has drawn from a seed may toss just
# one coin for each call, and so repeat itself by chance.
_REPEATS = 2
_REPEATS_WITH_SEEDS = 8


class _Tolerance(NamedTuple):
    """How far rounding may move an answer, when another width changes the order of a sum."""

    relative: float
    absolute: float


# The least precise first.
_TOLERANCES = {
    "bfloat16": _Tolerance(4e-2, 4e-3),
    "float16": _Tolerance(8e-3, 1e-3),
    "float32": _Tolerance(1e-4, 1e-5),
}


class _Run(NamedTuple):
    """One call of the model."""

    answers: list[np.ndarray]
    widths: set[tuple[int, int]]
    layer_outputs: list[tuple[keras.layers.Layer, Nest]]  # In the order in which the layers returned.


def check_padding(model: keras.Model, inputs: Nest, will_train: bool = False) -> None:
    """Refuses a model whose answer for a text depends on how far its batch is padded. It changes no variable.

    Args:
        model: A built model. One with no tokenizer in it passes.
        inputs: A batch that it takes, of any size. If the model fails on its first rows, that proves nothing.
        will_train: Weights that start at zero, such as biases, can hide padding until they have trained. With this
            they get other values for the test.

    Raises:
        ValueError: If the model reads padding.
    """
    layers = internals.all_layers(model)
    tokenizers = [layer.tokenizer if isinstance(layer, TextNetwork) else layer for layer in layers]
    definition = next((definition_of(layer) for layer in tokenizers if isinstance(layer, SpecLayer)), None)
    if definition is None:
        return
    dtypes = {"float32", *(layer.compute_dtype for layer in layers)}
    tolerance = next(tolerance for dtype, tolerance in _TOLERANCES.items() if dtype in dtypes)

    def run(length: int, pads: bool) -> _Run | None:
        return _run(model, inputs, definition, PaddingProbe(length, pads))

    trial_weights = _in_place_of_zeros(model) if will_train else []
    with _trial_calls(trial_weights) as scope:
        for length in _LENGTHS:
            plain = run(length, pads=False)
            if plain is not None and not plain.widths:  # Its length is fixed.
                return
            padded = plain and run(length, pads=True)
            if plain is None or padded is None:
                continue
            changed = _changed_answers(plain, padded, tolerance)
            repeats = _REPEATS_WITH_SEEDS if len(scope.state_mapping) > len(trial_weights) else _REPEATS
            for first, pads in [(plain, False), (padded, True)] * repeats:
                if changed:
                    again = run(length, pads)
                    changed = [number for number in changed if again and _is_repeated(first, again, number, tolerance)]
            if changed:
                raise ValueError(_refusal(model, _first_changed_layer(plain, padded, tolerance)))


def _in_place_of_zeros(model: keras.Model) -> list[tuple[keras.Variable, np.ndarray]]:
    """Small values for each trainable weight that is all zeros."""
    random = np.random.default_rng(0)
    zeros = [weight for weight in model.trainable_weights if not np.any(weight.numpy())]
    return [(weight, random.normal(0, 0.1, weight.shape)) for weight in zeros]


@contextlib.contextmanager
def _trial_calls(weights: list[tuple[keras.Variable, np.ndarray]]) -> Iterator[keras.StatelessScope]:
    """Within this context, calls are eager, silent and in full precision, and their updates don't last.

    All calls share one scope, so that seeds move on from one to the next, and a random model shows itself.
    """
    ran_eagerly = tf.config.functions_run_eagerly()
    used_tensor_floats = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.run_functions_eagerly(True)
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        with keras.StatelessScope(weights) as scope, warnings.catch_warnings(action="ignore"):
            yield scope
    finally:
        tf.config.run_functions_eagerly(ran_eagerly)
        tf.config.experimental.enable_tensor_float_32_execution(used_tensor_floats)


def _run(model: keras.Model, inputs: Nest, definition: Definition, probe: PaddingProbe) -> _Run | None:
    """None if the model fails. It may need the whole batch or its width, and `fit` will report any other fault."""
    settings = {"training": False} if internals.takes_training(model) else {}
    try:
        with probe.active(), _recording(model) as layer_outputs:
            outputs = model(_first_rows(inputs, definition, probe), **settings)
    except Exception:
        return None
    answers = _arrays(outputs)
    if not any(each.dtype.kind == "f" for each in answers):
        # A few rows may keep their labels although their scores change, so the last scores count too.
        for _, values in reversed(layer_outputs):
            if scores := [each for each in _arrays(values) if each.dtype.kind == "f"]:
                answers.append(scores[-1])
                break
    return _Run(answers, probe.widths, layer_outputs)


def _first_rows(inputs: Nest, definition: Definition, probe: PaddingProbe) -> Nest:
    """The first rows of a nest of inputs. A tokenizer's dict among them is resized, as the probe would have made it."""

    def visit(part: Nest) -> Nest:
        if isinstance(part, Mapping) and _is_padded_to_longest(part, definition):
            return _resized(part, definition, probe)
        if keras.tree.is_nested(part):
            return None  # `traverse` goes on into it.
        if part is None:
            return keras.tree.MAP_TO_NONE
        if isinstance(part, tf.SparseTensor):
            return tf.sparse.slice(part, [0] * part.shape.rank, [_ROWS, *part.dense_shape[1:]])
        return part[:_ROWS] if len(getattr(part, "shape", ())) else part

    return keras.tree.traverse(visit, inputs)


def _is_padded_to_longest(tokens: Mapping[str, Nest], definition: Definition) -> bool:
    """Tokens that no row fills, or whose rows are cut at the model's `max_length`, may always have that width."""
    mask = tokens.get("attention_mask")
    if "input_ids" not in tokens or not isinstance(mask, tf.Tensor | np.ndarray):
        return False
    options = definition.options
    if options.padding == "max_length" or mask.shape[-1] == options.max_length:
        return False
    return bool(np.all(mask, axis=-1).any())


def _resized(tokens: Mapping[str, Nest], definition: Definition, probe: PaddingProbe) -> dict[str, Any]:
    whole_mask = np.asarray(tokens["attention_mask"])
    options = definition.options
    if not whole_mask.all():
        options = dataclasses.replace(options, padding_side="right" if whole_mask[..., 0].all() else "left")
    rows = {name: _first_rows(values, definition, probe) for name, values in tokens.items()}
    mask = rows["attention_mask"]
    per_token = {
        name: values
        for name, values in rows.items()
        if tuple(getattr(values, "shape", ()))[: len(mask.shape)] == tuple(mask.shape)
    }
    return rows | probe.resized(per_token, mask, token_fills(definition.spec) | {"labels": IGNORED_LABEL}, options)


@contextlib.contextmanager
def _recording(model: keras.Model) -> Iterator[list[tuple[keras.layers.Layer, Nest]]]:
    """Notes what each layer returns. Keras has no hook for that, so this context wraps each layer's `call`."""
    layer_outputs = []

    def recorded(layer: keras.layers.Layer, call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)  # A layer may read its own signature.
        def call_and_note(*args: Any, **kwargs: Any) -> Nest:
            outputs = call(*args, **kwargs)
            if tf.executing_eagerly():
                layer_outputs.append((layer, outputs))
            return outputs

        return call_and_note

    layers = [layer for layer in _users_layers(model) if layer.built and "call" not in vars(layer)]
    for layer in layers:
        vars(layer)["call"] = recorded(layer, layer.call)
    try:
        yield layer_outputs
    finally:
        for layer in layers:
            del vars(layer)["call"]


def _users_layers(model: keras.Model) -> list[keras.layers.Layer]:
    """All layers in the model but the parts of Keras's own, such as attention's softmax, which no user has named."""
    layers = internals.all_layers(model)[1:]
    stock = [layer for layer in layers if type(layer).__module__.startswith("keras.")]
    stock = [layer for layer in stock if not isinstance(layer, keras.Model)]
    parts = {id(part) for layer in stock for part in internals.all_layers(layer)[1:]}
    return [layer for layer in layers if id(layer) not in parts]


def _arrays(outputs: Nest) -> list[np.ndarray]:
    arrays = []
    for values in keras.tree.flatten(outputs):
        if isinstance(values, tf.RaggedTensor):
            values = values.to_tensor()
        elif isinstance(values, tf.SparseTensor):
            values = tf.sparse.to_dense(tf.sparse.reorder(values))
        if isinstance(values, tf.Tensor):
            arrays.append(np.asarray(tf.cast(values, tf.float64) if values.dtype.is_floating else values))
    return arrays


def _changed_answers(plain: _Run, padded: _Run, tolerance: _Tolerance) -> list[int]:
    pairs = enumerate(zip(plain.answers, padded.answers, strict=False))
    return [number for number, (narrow, wide) in pairs if _is_changed(narrow, wide, plain.widths, tolerance)]


def _is_repeated(first: _Run, again: _Run, number: int, tolerance: _Tolerance) -> bool:
    """Whether an answer came again. The bound is tighter here, so that slight noise isn't taken for padding."""
    if len(first.answers) != len(again.answers) or first.answers[number].shape != again.answers[number].shape:
        return False
    tighter = _Tolerance(tolerance.relative / 10, tolerance.absolute / 10)
    return _is_close(first.answers[number], again.answers[number], tighter)


def _first_changed_layer(plain: _Run, padded: _Run, tolerance: _Tolerance) -> keras.layers.Layer | None:
    for (layer, narrow), (same_layer, wide) in zip(plain.layer_outputs, padded.layer_outputs, strict=False):
        if layer is not same_layer:  # The model loops over the positions.
            return None
        pairs = zip(_arrays(narrow), _arrays(wide), strict=False)
        if any(_is_changed(*pair, plain.widths, tolerance) for pair in pairs):
            return layer
    return None


def _is_changed(narrow: np.ndarray, wide: np.ndarray, widths: set[tuple[int, int]], tolerance: _Tolerance) -> bool:
    """Whether the real positions differ. On an axis of tokens they are at one end, which a layer may have reversed.

    An axis that has grown otherwise, as where two texts are joined, doesn't tell where they are. That proves nothing.
    """
    if narrow.ndim != wide.ndim:
        return False
    real_positions = []
    for size, padded_size in zip(narrow.shape, wide.shape, strict=True):
        if size == padded_size:
            real_positions.append([slice(None)])
        elif (size, padded_size) in widths:
            real_positions.append([slice(None, size), slice(-size, None)])
        else:
            return False
    return not any(_is_close(narrow, wide[index], tolerance) for index in itertools.product(*real_positions))


def _is_close(first: np.ndarray, second: np.ndarray, tolerance: _Tolerance) -> bool:
    if first.dtype.kind != "f":
        return np.array_equal(first, second)
    # Entries that are equal may be fills, such as -1e9, which say nothing of the size of the others.
    scale = np.abs(first[np.isfinite(first) & (first != second)]).max(initial=0)
    return np.allclose(first, second, 0, tolerance.absolute + tolerance.relative * scale, equal_nan=True)


def _refusal(model: keras.Model, layer: keras.layers.Layer | None) -> str:
    where = ""
    if layer is not None:
        where = f" The first layer whose output changes is {layer.name!r} ({type(layer).__name__})."
    return (
        f"The model {model.name!r} reads padding, so a text's answer would depend on the other texts in its batch."
        f"{where}\n"
        "- Embed ids with `tp.TokenEmbedding`, and pool with `tp.Pooling`.\n"
        "- Wrap each convolution, attention layer and RNN that returns sequences in `tp.KeepMask`, and write `x + y` "
        "as `tp.KeepMask(keras.layers.Add())([x, y])`. The mask may have been lost before the layer that changes.\n"
        '- Or give all texts one length: make the tokenizer or the encoder with `padding="max_length"` and a '
        "`max_length`.\n"
        "To run the model as it is, make it with `check_padding=False`."
    )
