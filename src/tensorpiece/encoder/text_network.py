"""What `Encoder` and `BertEncoder` share: a tokenizer in front of a network."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tensorpiece.common.arguments import optional_integer
from tensorpiece.common.features import as_features
from tensorpiece.common.graph import plain_python
from tensorpiece.common.layer import VersionedLayer
from tensorpiece.common.strings import as_strings
from tensorpiece.tokenizer.layer import Tokenizer, require_tokenizer
from tensorpiece.tokenizer.spec_layer import definition_of

NETWORK_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class TextNetwork(VersionedLayer):
    tokenizer: Tokenizer

    @plain_python
    def __call__(self, text: Any, text_pair: Any = None, **kwargs: Any) -> dict[str, Any]:
        """Takes a text, a text and its pair, or a tokenizer's output."""
        kwargs.pop("mask", None)
        as_words = definition_of(self.tokenizer).options.is_split_into_words
        if text_pair is not None:
            if isinstance(text, Mapping):
                raise ValueError("`text_pair` goes with strings. To use tokenized pairs, pass their dict alone.")
            kwargs["text_pair"] = as_strings("text_pair", text_pair, as_words)
        if not isinstance(text, Mapping):
            return super().__call__(as_strings("text", text, as_words), **kwargs)
        inputs = {name: text[name] for name in NETWORK_INPUTS if name in text}
        if "input_ids" not in inputs or keras.backend.backend() == "tensorflow":
            inputs = as_features(inputs or text, type(self).__name__)
        return super().__call__(inputs, **kwargs)

    def _output_spec(self, text: Any, text_pair: Any, width: int, dtype: str, pooler: bool) -> dict[str, Any]:
        if not isinstance(text, Mapping):
            text = self.tokenizer.compute_output_spec(text, text_pair)
        shape = tuple(tf.TensorShape(text["input_ids"].shape))
        result = {
            "last_hidden_state": keras.KerasTensor((*shape, width), dtype),
            "attention_mask": keras.KerasTensor(shape, "int32"),
        }
        return result | ({"pooler_output": keras.KerasTensor((*shape[:-1], width), dtype)} if pooler else {})


def require_positions(max_length: Any, positions: int) -> None:
    if (optional_integer("max_length", max_length) or 0) > positions:
        raise ValueError(f"`max_length={max_length}` is beyond the model's {positions} positions. Lower it.")


def within_positions(tokenizer: Tokenizer, positions: int) -> Tokenizer:
    """`tokenizer`, or a copy of it whose `max_length` fits a network with this many positions."""
    options = definition_of(require_tokenizer(tokenizer)).options
    if options.max_length and options.max_length <= positions:
        return tokenizer
    length = positions - positions % (options.pad_to_multiple_of or 1)
    return type(tokenizer).from_config(tokenizer.get_config() | {"max_length": length})
