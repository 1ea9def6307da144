"""How a task model is called: on texts, on pairs or on ids."""

from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tensorpiece.graph import plain_python
from tensorpiece.layers.encoder import Encoder, dense_tokens
from tensorpiece.layers.text_network import NETWORK_INPUTS
from tensorpiece.layers.tokenizer import Tokenizer
from tensorpiece.running.strings import as_strings
from tensorpiece.tasks import feeding

# Whatever the tokenizer's own options, a model reads one row for each text.
_ONE_ROW_EACH = {"return_attention_mask": True, "return_overflowing_tokens": False, "is_split_into_words": False}


class TextModel(keras.Model):
    input_names: ClassVar[tuple[str, ...]] = ("text",)
    takes_pairs: ClassVar[bool] = False

    def __init__(self, encoder: Encoder, **kwargs: Any) -> None:
        if not isinstance(encoder, Encoder):
            raise TypeError(f"Make a {type(self).__name__} with `from_pretrained`.")
        super().__init__(**kwargs)
        self.encoder, self.built = encoder, True
        self._convert_input_args, self._allow_non_tensor_positional_args = False, True

    @property
    def tokenizer(self) -> Tokenizer:
        return self.encoder.tokenizer

    @plain_python
    def __call__(self, inputs: Any = None, text_pair: Any = None, **kwargs: Any) -> Any:
        """Takes texts, texts and their pairs, or a tokenizer's output."""
        kwargs.pop("mask", None)
        if inputs is None:
            inputs = {name: kwargs.pop(name) for name in self.input_names if name in kwargs}
            inputs, text_pair = inputs | ({} if text_pair is None else {"text_pair": text_pair}), None
        return super().__call__(self._coerced(inputs if text_pair is None else (inputs, text_pair)), **kwargs)

    @plain_python
    def call(self, inputs: Any, training: bool | None = None) -> Any:
        tokens = self._tokens(inputs)
        shape = keras.ops.shape(tokens["input_ids"])
        if len(shape) == 2:
            return self._outputs(tokens, training)
        rows = {name: keras.ops.reshape(values, (-1, shape[-1])) for name, values in tokens.items()}
        outputs = self._outputs(rows, training)
        return keras.ops.reshape(outputs, (*shape[:-1], *keras.ops.shape(outputs)[1:]))

    def _coerced(self, inputs: Any) -> Any:
        """A dict of ids, a tensor of strings, or a tuple of two."""
        if isinstance(inputs, Mapping) and "input_ids" in inputs:
            return {
                name: value if hasattr(value, "shape") else feeding.as_columns(name, value)
                for name, value in inputs.items()
                if name in (*NETWORK_INPUTS, "prompt_mask")
            }
        if isinstance(inputs, Mapping):
            if not inputs.keys() >= set(self.input_names):
                raise ValueError(
                    f"A {type(self).__name__} takes {list(self.input_names)} or input_ids. Received: {list(inputs)}"
                )
            inputs = tuple(inputs[name] for name in dict.fromkeys((*self.input_names, "text_pair")) if name in inputs)
        is_pair = isinstance(inputs, tuple | list) and len(inputs) == 2 and all(map(_is_input, inputs))
        texts = list(inputs) if isinstance(inputs, tuple) or is_pair else [inputs]
        if len(texts) not in {len(self.input_names), 2 if self.takes_pairs else len(self.input_names)}:
            raise ValueError(
                f"A {type(self).__name__} takes {list(self.input_names)}. Received {len(texts)} inputs. "
                "Pass a batch of texts as a list."
            )
        strings = tuple(
            as_strings(name, text, False) for name, text in zip((*self.input_names, "text_pair"), texts, strict=False)
        )
        return strings if strings[1:] else strings[0]

    def _tokens(self, inputs: Any) -> dict[str, Any]:
        """Dense ids with their mask, from what `_coerced` gives."""
        if not isinstance(inputs, Mapping):
            inputs = self.tokenizer(*inputs if isinstance(inputs, tuple) else (inputs,), **_ONE_ROW_EACH)
        return dense_tokens(self.encoder, inputs) | {name: inputs[name] for name in inputs.keys() & {"prompt_mask"}}

    def _outputs(self, tokens: dict[str, Any], training: bool | None = None) -> Any:
        """Logits or vectors for `[rows, length]` ids."""
        raise NotImplementedError


def _is_input(value: Any) -> bool:
    return isinstance(value, keras.KerasTensor) or (tf.is_tensor(value) and bool(value.shape.rank))
