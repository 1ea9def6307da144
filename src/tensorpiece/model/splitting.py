"""Splits a Functional model at its tokens. The first part then runs in tf.data, and the rest may run under XLA.

    text -> lower case -> Encoder -> pooling -> Concatenate -> Dense
    age  ----------------------------------------^

The first part has every call that takes strings: the lower case, and the encoder's tokenizer. It hands over the
tokens and the age.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import keras

from tensorpiece.common import internals
from tensorpiece.common.internals import Call
from tensorpiece.common.layer import TakesText
from tensorpiece.common.types import AnyTensor, Nest
from tensorpiece.networks.tensors import Tensor

_TEXT_ARGUMENTS = ("text_pair", "keeps_row_axis")


class Tokenized(NamedTuple):
    """What the first part hands to the rest."""

    tensors: tuple[Nest, ...]


class _Value:
    """Stands for one tensor, or for a layer's dict of tokens. A nested model gets new ones for each of its calls."""

    def __init__(self, is_text: bool) -> None:
        self.is_text = is_text


class SplitModel:
    """`is_possible` is false if a layer with weights of the user's own takes strings, or strings come from numbers."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._inputs = [_Value(tensor.dtype == "string") for tensor in model.inputs]
        self.first_calls: list[Call] = []
        self._later_calls: list[Call] = []
        self._outputs = self._add_calls(model, self._inputs)

        in_first = set(self._inputs)
        self.is_possible = bool(self.first_calls)
        for call in self.first_calls:
            self.is_possible &= in_first.issuperset(_values_in(call[1:3]))
            self.is_possible &= not getattr(call.operation, "trainable_weights", None)
            in_first.update(call.outputs)
        needed = [*_values_in([call[1:3] for call in self._later_calls]), *self._outputs]
        self._handed_over = [value for value in dict.fromkeys(needed) if value in in_first]
        self.is_possible &= not any(value.is_text for value in self._handed_over)
        self.rest = _Rest(self, [call.operation for call in self._later_calls])

    def _add_calls(self, model: keras.Model, inputs: list[_Value]) -> list[_Value]:
        values = dict(zip(map(id, model.inputs), inputs, strict=True))

        def as_value(item: object) -> object:
            return values[id(item)] if isinstance(item, keras.KerasTensor) else item

        for operation, args, kwargs, symbolic_outputs in internals.calls_of(model):
            args, kwargs = keras.tree.map_structure(as_value, (args, kwargs))
            outputs = [_Value(tensor.dtype == "string") for tensor in symbolic_outputs]
            inner = internals.functional_of(operation)
            if not any(value.is_text for value in _values_in((args, kwargs))):
                self._later_calls.append(Call(operation, args, kwargs, outputs))
            elif inner is not None and _is_plain_call(inner, args, kwargs):
                outputs = self._add_calls(inner, list(_values_in(args)))
            elif isinstance(operation, TakesText) and hasattr(operation, "_tokenize"):
                tokens = _Value(is_text=False)
                for_text = {name: value for name, value in kwargs.items() if name in _TEXT_ARGUMENTS}
                others = {name: value for name, value in kwargs.items() if name not in _TEXT_ARGUMENTS}
                self.first_calls.append(Call(operation._tokenize, args, for_text, [tokens]))
                self._later_calls.append(Call(operation, (tokens,), others, outputs))
            else:
                self.first_calls.append(Call(operation, args, kwargs, outputs))
            values.update(zip(map(id, symbolic_outputs), outputs, strict=True))
        return [values[id(tensor)] for tensor in model.outputs]

    def tokenize(self, inputs: Nest, training: bool) -> Tokenized:
        return self.tokenize_flat(internals.flat_inputs(self._model, inputs), training)

    def tokenize_flat(self, inputs: list[AnyTensor], training: bool) -> Tokenized:
        tensors = dict(zip(self._inputs, inputs, strict=True))
        _run(self.first_calls, tensors, training)
        return Tokenized(tuple(tensors[value] for value in self._handed_over))

    def finish(self, handed_over: tuple[Nest, ...], training: bool | None) -> Nest:
        tensors = dict(zip(self._handed_over, handed_over, strict=True))
        _run(self._later_calls, tensors, training)
        outputs = [tensors[value] for value in self._outputs]
        packed = keras.tree.pack_sequence_as(self._model.output, outputs)
        return packed[0] if isinstance(packed, list | tuple) and len(packed) == 1 else packed  # As Keras does.


class _Rest(keras.layers.Layer):
    """Keras clears the losses of the last step, and passes `training` on, in the call of the outermost layer."""

    def __init__(self, split: SplitModel, operations: list[keras.Operation]) -> None:
        super().__init__(name="after_tokenizing", autocast=False)
        self._finish = split.finish
        self._inner_layers = [operation for operation in operations if isinstance(operation, keras.layers.Layer)]
        self.supports_masking = True
        self.built = True
        internals.take_inputs_as_they_come(self)

    def call(self, tensors: tuple[Nest, ...], training: bool | None = None) -> Nest:
        return self._finish(tensors, training)

    def compute_mask(self, inputs: Nest, previous_mask: AnyTensor) -> None:
        """The outputs have theirs already."""


def _is_plain_call(model: keras.Model, args: tuple[Nest, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a nested model is called on just its inputs, so that its calls can take its place."""
    has_settings = any(value is not None for value in keras.tree.flatten(kwargs))
    return not has_settings and len(list(_values_in(args))) == len(model.inputs)


def _values_in(nest: Nest) -> Iterator[_Value]:
    return (item for item in keras.tree.flatten(nest) if isinstance(item, _Value))


def _run(calls: list[Call], tensors: dict[_Value, Tensor], training: bool | None) -> None:
    for operation, args, kwargs, outputs in calls:
        args, kwargs = keras.tree.map_structure(
            lambda item: tensors[item] if isinstance(item, _Value) else item, (args, kwargs)
        )
        if internals.takes_training(operation) and kwargs.get("training") is None:
            kwargs["training"] = training
        results = operation(*args, **kwargs)
        is_tokenizing = not isinstance(operation, keras.Operation)
        tensors.update(zip(outputs, [results] if is_tokenizing else keras.tree.flatten(results), strict=True))
