"""The inputs of a direct call of a task model, which may have any shape and may be symbolic."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from keras import ops

from tensorpiece.common.features import as_column
from tensorpiece.common.strings import as_strings
from tensorpiece.encoder.inputs import refuse_unread_inputs
from tensorpiece.model.inputs import is_list_of_inputs
from tensorpiece.networks.backbone import Tokens
from tensorpiece.networks.tensors import Tensor
from tensorpiece.tasks.form import Form


def as_tensors(form: Form, inputs: Any) -> Any:
    """A dict of ids, a tensor of strings, or a tuple of two such tensors."""
    names = form.all_text_keys
    if isinstance(inputs, Mapping) and "input_ids" in inputs:
        refuse_unread_inputs(inputs, form.id_keys, form.model_name)
        ids = {name: inputs[name] for name in inputs if name in form.id_keys}
        return {name: value if hasattr(value, "shape") else as_column(name, value) for name, value in ids.items()}
    if isinstance(inputs, Mapping):
        if not all(name in inputs for name in form.text_keys):
            raise form.wrong_keys(inputs, form.text_keys)
        inputs = tuple(inputs[name] for name in dict.fromkeys((*names, "text_pair")) if name in inputs)
    is_pair = is_list_of_inputs(inputs) and len(inputs) == 2
    texts = list(inputs) if isinstance(inputs, tuple) or is_pair else [inputs]
    if not len(form.text_keys) <= len(texts) <= len(names):
        raise ValueError(
            f"A {form.model_name} takes {list(names)}. Received {len(texts)} inputs. Pass a batch of texts as a list."
        )
    strings = tuple(as_strings(name, text, False) for name, text in zip(names, texts, strict=False))
    return strings if len(strings) > 1 else strings[0]


def by_name(form: Form, tensors: Any) -> Mapping[str, Tensor]:
    """What `as_tensors` gives, as the parser takes it."""
    if isinstance(tensors, Mapping):
        return tensors
    texts = tensors if isinstance(tensors, tuple | list) else (tensors,)
    return dict(zip(form.all_text_keys, texts, strict=False))


def on_rows(run: Callable[[Tokens], Tensor], tokens: Tokens) -> Tensor:
    """Runs a function of `[rows, length]` tokens on `[..., length]` ones."""
    shape = ops.shape(tokens["input_ids"])
    if len(shape) == 2:
        return run(tokens)
    rows = math.prod(shape[:-1])
    outputs = run({name: ops.reshape(values, (rows, ops.shape(values)[-1])) for name, values in tokens.items()})
    return ops.reshape(outputs, (*shape[:-1], *ops.shape(outputs)[1:]))
