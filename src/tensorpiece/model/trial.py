"""The calls of the padding check, which leave no trace.

A short row `a` is answered in the batch `a a a`, which has no padding, and in `a a long`. If its answer moves, further
batches of the second's width, such as `a long long`, tell whether the model is random or mixes its rows instead.
"""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.batching.elements import Path
from tensorpiece.common import internals
from tensorpiece.common.types import Tensors
from tensorpiece.model.trial_rows import TrialRows
from tensorpiece.padding.cudnn import without_cudnn

NO_DOUBT = ""
SAME_LENGTH = "the rows are too alike in length. Pass some that are short, and one that is long"
UNSTABLE = "the model is random, or mixes the rows of a batch. Test its part that does neither"
# Short rows show padding best. A wide convolution needs longer ones, so rows of this many lengths are at hand.
_LENGTHS = 5
_PASSES_NEEDED = 2
# A model may toss just one coin in a call, and so repeat itself by chance.
_REPEATS = 3
# How far rounding may move an answer when another width changes the order of a sum, relative to its size and
# absolutely. The least precise type comes first.
_TOLERANCES = {"bfloat16": (4e-2, 4e-3), "float16": (8e-3, 1e-3), "float32": (1e-4, 1e-5)}
_FIXES = """
- Embed ids with `tp.TokenEmbedding`, and pool with `tp.Pooling`. For bare ids or tags that are padded with 0, number \
them from 1 and use `Embedding(..., mask_zero=True)`.
- Wrap each convolution, attention layer, `Concatenate` and RNN that returns sequences in `tp.KeepMask`, and write \
`x + y` as `tp.KeepMask(keras.layers.Add())([x, y])`. For a block of your own, one `tp.KeepMask` around it may do. The \
mask may have been lost before the layer that changes. A convolution needs `padding="same"` and no stride.
- Pool the sentences of a document with `tp.Pooling()(vectors, mask=keras.ops.not_equal(sentences, ""))`.
- Sequences of vectors are padded with zeros, so begin with `keras.layers.Masking()`.
- Or give all rows one length: make the tokenizer or the encoder with `padding="max_length"` and a `max_length`, or a \
`TextVectorization` with `output_sequence_length`.
Each of these changes the answers, so train the model again afterwards. To run it as it is, make it with \
`check_padding=False`."""


class _Call(NamedTuple):
    """What one call gives for the first row of its batch."""

    answers: list[np.ndarray]
    layer_outputs: list[tuple[keras.layers.Layer, list[np.ndarray]]]  # In the order in which the layers returned.
    shapes: list[tuple[int, ...]]  # Of the inputs and all outputs. Two calls with the same shapes were padded alike.


class Trial:
    """Weights of zero, such as new biases, can hide padding. With `will_train` they get other values for the calls."""

    def __init__(self, model: keras.Model, model_inputs: Callable[[Tensors], Tensors], will_train: bool) -> None:
        self.will_train = will_train
        self._model = model
        self._model_inputs = model_inputs
        dtypes = {"float32", *(layer.compute_dtype for layer in internals.all_layers(model))}
        self._tolerance = next(tolerance for dtype, tolerance in _TOLERANCES.items() if dtype in dtypes)
        self._layer_outputs: list[tuple[keras.layers.Layer, list[np.ndarray]]] = []
        self._failure = ""

    def doubt(self, rows: TrialRows, lengths: np.ndarray, may_fail: bool = False) -> str:
        """Why these rows prove nothing. It raises if they show that the model reads padding.

        So does a row that fails alone and has an answer beside a long one, unless it `may_fail` since we have cut it.
        """
        _, by_length = np.unique(lengths, return_index=True)
        chosen = by_length[np.unique(np.linspace(0, len(by_length) - 1, _LENGTHS).astype(int))].tolist()
        self._failure = SAME_LENGTH
        passes = 0
        is_unstable = False
        failing = []
        with self._leaving_no_trace():
            for place, short in enumerate(chosen[:-1]):
                narrow = self._call(rows, short, short, short)
                if narrow is None and not may_fail:
                    failing.append(short)
                for long in reversed(chosen[place + 1 :]):
                    if wide := narrow and self._call(rows, short, short, long):
                        break
                if narrow is None or wide is None or wide.shapes == narrow.shapes:
                    continue
                moved = self._moved(narrow.answers, wide.answers)
                if not moved:
                    passes += 1
                others = [other for other in chosen if other != short][-_REPEATS:] * _REPEATS
                controls = [(narrow, (short, short))] * _REPEATS + [(wide, (other, long)) for other in others]
                while moved and controls:
                    first, neighbours = controls.pop(0)
                    again = self._call(rows, short, *neighbours)
                    if again and (again.shapes == first.shapes or first is narrow):
                        moved -= self._moved(first.answers, again.answers, tighter=10)
                        # Longer rows may still tell. For too short a row, oneDNN's convolution gives stray memory.
                        is_unstable = not moved
                if moved:
                    raise ValueError(self._refusal(narrow, wide))
                if passes == _PASSES_NEEDED:
                    break
            longest = chosen[-1]
            if failing and self._call(rows, failing[0], failing[0], longest) and self._call(rows, *[longest] * 3):
                raise ValueError(self._reads_padding(" A short row has an answer only beside a long one."))
        if is_unstable and passes < _PASSES_NEEDED:
            return UNSTABLE
        return NO_DOUBT if passes else self._failure

    def gives_one_length(self, rows: TrialRows, path: Path) -> bool:
        """Whether the model pads these texts to one length, or makes no sequence of them."""
        with self._leaving_no_trace():
            short, long = (self._call(rows, 0, texts={path: "a " * count}) for count in (1, 1000))
        return path[-1] == "bytes" and short is not None and long is not None and short.shapes == long.shapes

    @contextlib.contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        """Within this context, calls are eager, silent and in full precision, and their updates don't last.

        They share one scope, so that seeds move on from one to the next, and a random model shows itself.
        """
        random = np.random.default_rng(0)
        zeros = [each for each in self._model.trainable_weights if self.will_train and not np.any(each.numpy())]
        with contextlib.ExitStack() as stack:
            stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
            allow_tensor_floats = tf.config.experimental.enable_tensor_float_32_execution
            stack.callback(allow_tensor_floats, tf.config.experimental.tensor_float_32_execution_enabled())
            tf.config.run_functions_eagerly(True)
            allow_tensor_floats(False)
            stack.enter_context(keras.StatelessScope([(each, random.normal(0, 0.1, each.shape)) for each in zeros]))
            stack.enter_context(without_cudnn(self._model))
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            for layer in _users_layers(self._model):  # Keras has no hook for what a layer returns.
                vars(layer)["call"] = self._recorded(layer, layer.call)
                stack.callback(vars(layer).pop, "call")
            yield

    def _recorded(self, layer: keras.layers.Layer, call: Callable[..., Tensors]) -> Callable[..., Tensors]:
        @functools.wraps(call)  # A layer may read its own signature.
        def call_and_note(*args: Any, **kwargs: Any) -> Tensors:
            outputs = call(*args, **kwargs)
            if tf.executing_eagerly():
                self._layer_outputs.append((layer, _first_rows(outputs)))
            return outputs

        return call_and_note

    def _call(self, rows: TrialRows, *numbers: int, texts: dict[Path, str] | None = None) -> _Call | None:
        """None if the model fails, as one does that needs longer rows or a whole batch."""
        self._layer_outputs = []
        settings = {"training": False} if internals.takes_training(self._model) else {}
        try:
            inputs = self._model_inputs(rows.take(numbers, texts))
            answers = _first_rows(self._model(inputs, **settings))
        except Exception as error:
            self._failure = f"the model fails on a batch of three of these rows, with {type(error).__name__}: {error}"
            return None
        arrays = [array for _, outputs in self._layer_outputs for array in outputs]
        if not any(each.dtype.kind == "f" for each in answers):  # A row may keep its label while its scores change.
            answers += [each for each in arrays if each.dtype.kind == "f"][-1:]
        return _Call(answers, self._layer_outputs, [each.shape for each in (*_first_rows(inputs), *arrays, *answers)])

    def _moved(self, narrow: list[np.ndarray], wide: list[np.ndarray], tighter: float = 1) -> set[int]:
        """The places of the arrays that differ. A `tighter` bound keeps slight noise from being taken for padding."""
        relative, absolute = np.divide(self._tolerance, tighter)

        def is_close(first: np.ndarray, second: np.ndarray) -> bool:
            if first.dtype.kind != "f":
                return np.array_equal(first, second)
            # Entries that are equal may be fills, such as -1e9, which say nothing of the size of the others.
            scale = np.abs(first[np.isfinite(first) & (first != second)]).max(initial=0)
            return np.allclose(first, second, 0, absolute + relative * scale, equal_nan=True)

        return {place for place, pair in enumerate(zip(narrow, wide, strict=False)) if not _is_in(*pair, is_close)}

    def _refusal(self, narrow: _Call, wide: _Call) -> str:
        where = ""
        for (layer, first), (same_layer, second) in zip(narrow.layer_outputs, wide.layer_outputs, strict=False):
            if layer is not same_layer:  # The model loops over the positions.
                break
            if self._moved(first, second):
                where = f" The first layer whose output changes is {layer.name!r} ({type(layer).__name__})."
                break
        return self._reads_padding(where)

    def _reads_padding(self, where: str) -> str:
        return (
            f"The model {self._model.name!r} reads padding, so a text's answer would depend on the other texts in its "
            f"batch.{where}{_FIXES}"
        )


def _is_in(narrow: np.ndarray, wide: np.ndarray, is_close: Callable[[np.ndarray, np.ndarray], bool]) -> bool:
    """On an axis that has grown, the real positions are at one end. Where two texts are joined, they are apart."""
    if narrow.ndim != wide.ndim or np.any(np.greater(narrow.shape, wide.shape)):
        return False
    ends = [{0, wide_size - size} for size, wide_size in zip(narrow.shape, wide.shape, strict=True)]
    for starts in itertools.product(*ends):
        if is_close(narrow, wide[tuple(map(slice, starts, np.add(starts, narrow.shape)))]):
            return True
    grown = np.flatnonzero(np.less(narrow.shape, wide.shape))
    if len(grown) != 1:
        return False
    remaining = iter(np.moveaxis(wide, grown[0], 0))
    return all(any(is_close(each, other) for other in remaining) for each in np.moveaxis(narrow, grown[0], 0))


def _users_layers(model: keras.Model) -> list[keras.layers.Layer]:
    """All layers in the model but the parts of Keras's own, such as attention's softmax, which no user has named."""
    layers = internals.all_layers(model)[1:]
    stock = [layer for layer in layers if type(layer).__module__.startswith("keras.")]
    stock = [layer for layer in stock if not isinstance(layer, keras.Model)]
    parts = {id(part) for layer in stock for part in internals.all_layers(layer)[1:]}
    return [layer for layer in layers if id(layer) not in parts and layer.built and "call" not in vars(layer)]


def _first_rows(tensors: Tensors) -> list[np.ndarray]:
    """With zeros where a Keras mask shows padding."""
    arrays = []
    for values in keras.tree.flatten(tensors):
        mask = internals.get_keras_mask(values)
        if isinstance(values, tf.RaggedTensor):
            values = values[:1].to_tensor()
        elif isinstance(values, tf.SparseTensor):
            values = tf.sparse.to_dense(tf.sparse.reorder(values))
        if isinstance(values, tf.Tensor):
            array = np.atleast_1d(tf.cast(values, tf.float64) if values.dtype.is_floating else values)[:1].copy()
            if isinstance(mask, tf.Tensor) and mask.shape == values.shape[: mask.shape.rank]:
                array[~np.atleast_1d(mask).astype(bool)[:1]] = 0
            arrays.append(array)
    return arrays
