"""The inputs of a direct call of a task model, which may have any shape and may be symbolic."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
from keras import ops

from tensorpiece.common.features import as_column
from tensorpiece.common.strings import as_strings
from tensorpiece.model.reading import is_whole_column
from tensorpiece.networks.backbone import Tokens
from tensorpiece.networks.tensors import Tensor
from tensorpiece.tasks.parser import Parser


def as_tensors(parser: Parser, inputs: Any) -> Any:
    """A dict of ids, a tensor of strings, or a tuple of two such tensors."""
    names = (*parser.input_names, *parser.optional_input_names)
    if isinstance(inputs, Mapping) and "input_ids" in inputs:
        own = {name: inputs[name] for name in inputs if name in parser.id_names}
        return {name: value if hasattr(value, "shape") else as_column(name, value) for name, value in own.items()}
    if isinstance(inputs, Mapping):
        if not all(name in inputs for name in parser.input_names):
            raise parser.wrong_keys(inputs, parser.input_names)
        inputs = tuple(inputs[name] for name in dict.fromkeys((*names, "text_pair")) if name in inputs)
    is_pair = isinstance(inputs, list) and len(inputs) == 2 and all(map(_is_input, inputs))
    texts = list(inputs) if isinstance(inputs, tuple) or is_pair else [inputs]
    if not len(parser.input_names) <= len(texts) <= len(names):
        raise ValueError(
            f"A {parser.model_name} takes {list(names)}. Received {len(texts)} inputs. Pass a batch of texts as a list."
        )
    strings = tuple(as_strings(name, text, False) for name, text in zip(names, texts, strict=False))
    return strings if len(strings) > 1 else strings[0]


def _is_input(value: Any) -> bool:
    return isinstance(value, keras.KerasTensor) or is_whole_column(value)


def by_name(parser: Parser, tensors: Any) -> Mapping[str, Tensor]:
    """What `as_tensors` gives, as the parser takes it."""
    if isinstance(tensors, Mapping):
        return tensors
    texts = tensors if isinstance(tensors, tuple | list) else (tensors,)
    return dict(zip((*parser.input_names, *parser.optional_input_names), texts, strict=False))


def on_rows(run: Callable[[Tokens], Tensor], tokens: Tokens) -> Tensor:
    """Runs a function of `[rows, length]` tokens on `[..., length]` ones."""
    shape = ops.shape(tokens["input_ids"])
    if len(shape) == 2:
        return run(tokens)
    rows = math.prod(shape[:-1])
    outputs = run({name: ops.reshape(values, (rows, ops.shape(values)[-1])) for name, values in tokens.items()})
    return ops.reshape(outputs, (*shape[:-1], *ops.shape(outputs)[1:]))
