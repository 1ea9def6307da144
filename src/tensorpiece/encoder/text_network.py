"""What `Encoder` and `BertEncoder` share: a tokenizer in front of a network."""

import contextlib
import inspect
from collections.abc import Mapping
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tensorpiece.common.arguments import one_of, optional_integer, pop_arguments, refuse_unknown
from tensorpiece.common.exporting import Destination
from tensorpiece.common.graph import no_autograph
from tensorpiece.common.internals import all_layers, set_keras_mask
from tensorpiece.common.layer import TakesText, VersionedLayer
from tensorpiece.common.strings import as_strings, declares_texts_per_row
from tensorpiece.common.types import AnyTensor, Nest, NumberLike, TextLike
from tensorpiece.encoder.inputs import NETWORK_INPUTS, network_inputs, refuse_unread_inputs
from tensorpiece.tokenizer.encoding import SAMPLE_MAPPING
from tensorpiece.tokenizer.layer import Tokenizer, require_tokenizer
from tensorpiece.tokenizer.outputs import TOKEN_OUTPUTS
from tensorpiece.tokenizer.spec_layer import definition_of

_MASKED_OUTPUTS = ("last_hidden_state", "hidden_states")

# An output for each layer is a tuple.
Outputs: TypeAlias = dict[str, AnyTensor | tuple[AnyTensor, ...]]


class TextNetwork(TakesText, VersionedLayer):
    tokenizer: Tokenizer
    _input_names: tuple[str, ...] = NETWORK_INPUTS
    _output_name: str | None = None

    def __init__(self, keras_mask: bool, **kwargs: Any) -> None:
        if keras.backend.backend() == "torch":
            raise ValueError(
                "tensorpiece's networks don't run on Keras's torch backend. Set KERAS_BACKEND=tensorflow before "
                "importing Keras."
            )
        super().__init__(**kwargs)
        self._keras_mask = one_of("keras_mask", keras_mask, (True, False))
        self.supports_masking = True

    @no_autograph
    def __call__(
        self, text: TextLike | None = None, text_pair: TextLike | None = None, **kwargs: Any
    ) -> Outputs | AnyTensor:
        """Runs the network on texts or on their tokens.

        Args:
            text: Texts, or the dict of a tokenizer or a collator. Of a dict, it reads `input_ids`, `attention_mask` and
                `token_type_ids`. An `Encoder` also reads `inputs_embeds` in place of the ids, and the `document_ids` of
                `pack`.
            text_pair: The second text of each pair.
            **kwargs: The dict's entries as keywords, and `training`. An `Encoder` also takes `output_hidden_states` and
                `output_attentions`. Gradients reach each hidden state.

        Returns:
            A dict. `last_hidden_state` is `[..., length, width]`, is zero at padding and carries a Keras mask.
            `attention_mask` is `[..., length]`. If the checkpoint has a pooler, `pooler_output` is `[..., width]`. An
            `Encoder` also returns what its tokenizer's options ask for, such as `word_ids` and `offset_mapping`.

        Raises:
            ValueError: If the dict has a key that other libraries read, such as `segment_ids` or `position_ids`.
            tf.errors.InvalidArgumentError: If truncation is off, and a row has more tokens than the network has
                positions.
        """
        if text is not None:  # Keras passes on the masks of the inputs.
            kwargs.pop("mask", None)
        parameters = inspect.signature(self.call).parameters
        keywords = pop_arguments(kwargs, tuple(name for name in kwargs if name not in parameters))
        if keywords:
            text = self._with_keywords(text, keywords)
        if isinstance(text, Mapping):
            if text_pair is not None:
                raise ValueError("`text_pair` goes with strings. To use tokenized pairs, pass their dict alone.")
            text = network_inputs(text, self._input_names, type(self).__name__)
        else:
            as_words = definition_of(self.tokenizer).options.is_split_into_words
            if text is None:
                raise TypeError("`text` must hold strings. Received None.")
            if _is_ids(text[0] if isinstance(text, list | tuple) and text else text):
                raise TypeError(
                    f"This {type(self).__name__} takes strings, or tokens by name. Pass ids as "
                    '`{"input_ids": ids, "attention_mask": mask}`.'
                )
            if declares_texts_per_row(text):
                kwargs["keeps_row_axis"] = True
            if text_pair is not None:
                kwargs["text_pair"] = as_strings("text_pair", text_pair, as_words)
            text = as_strings("text", text, as_words)
        outputs = super().__call__(text, **kwargs)
        if self._keras_mask and isinstance(keras.tree.flatten(outputs)[0], keras.KerasTensor):
            self._set_symbolic_masks(outputs)
        return outputs

    def _with_keywords(self, first: NumberLike | None, keywords: dict[str, Any]) -> dict[str, Any]:
        """As in transformers, the ids may come first and their mask as a keyword."""
        refuse_unread_inputs(keywords, self._input_names, type(self).__name__)
        refuse_unknown(keywords, (*self._input_names, *TOKEN_OUTPUTS, "labels", SAMPLE_MAPPING))
        if first is None:
            return keywords
        if not _is_ids(first) or "input_ids" in keywords:
            raise ValueError(
                f"`{next(iter(keywords))}` goes with `input_ids`. Pass all tokens as keywords or as one dict."
            )
        return keywords | {"input_ids": first}

    def _tokenize(
        self, text: AnyTensor, text_pair: AnyTensor | None = None, keeps_row_axis: bool = False
    ) -> dict[str, Any]:
        """The tokens that a call on these strings would run on."""
        raise NotImplementedError

    def _trains_pretrained_weights(self) -> bool:
        return bool(self.trainable_weights)

    def _exported_to(self, destination: Destination) -> contextlib.AbstractContextManager[None]:
        """What an export traces this layer in."""
        return contextlib.nullcontext()

    def compute_mask(self, inputs: Any, previous_mask: AnyTensor) -> None:
        """The mask follows from the tokens, so `call` sets it."""

    def _set_masks(self, outputs: dict[str, Any]) -> dict[str, Any]:
        if self._keras_mask:
            mask = keras.ops.not_equal(outputs["attention_mask"], 0)
            for states in keras.tree.flatten([outputs[name] for name in _MASKED_OUTPUTS if name in outputs]):
                set_keras_mask(states, mask)
        return outputs

    def _set_symbolic_masks(self, outputs: Nest) -> None:
        """Layers that merge masks decide which to use while a Functional model is made."""
        if self._output_name is None:
            self._set_masks(outputs)
        elif self._output_name in _MASKED_OUTPUTS:
            states = keras.tree.flatten(outputs)
            # There is no `attention_mask` in the model's graph, but the states are zero exactly at padding.
            mask = keras.ops.any(keras.ops.not_equal(states[-1], 0), axis=-1)
            for each in states:
                set_keras_mask(each, mask)

    def _output_spec(
        self, text: AnyTensor, text_pair: AnyTensor | None, width: int, dtype: str, pooler: bool
    ) -> dict[str, Any]:
        if not isinstance(text, Mapping):
            text = self.tokenizer.compute_output_spec(text, text_pair)
        shape = tuple(
            tf.TensorShape(text["input_ids"].shape if "input_ids" in text else text["inputs_embeds"].shape[:-1])
        )
        result = {
            "last_hidden_state": keras.KerasTensor((*shape, width), dtype),
            "attention_mask": keras.KerasTensor(shape, "int32"),
        }
        return result | ({"pooler_output": keras.KerasTensor((*shape[:-1], width), dtype)} if pooler else {})


def _is_ids(value: object) -> bool:
    dtype = getattr(value, "dtype", "")
    return str(getattr(dtype, "name", dtype)).startswith(("int", "uint"))


def text_networks_in(model: keras.layers.Layer) -> list[TextNetwork]:
    return [layer for layer in all_layers(model) if isinstance(layer, TextNetwork)]


def tokenizers_in(model: keras.layers.Layer) -> list[Tokenizer]:
    own = [layer for layer in all_layers(model) if isinstance(layer, Tokenizer)]
    return own + [network.tokenizer for network in text_networks_in(model)]


def beyond_network_inputs(tokenizer: Tokenizer) -> tuple[str, ...]:
    """The tokenizer's outputs that the network doesn't read, and that a head may need."""
    options = definition_of(require_tokenizer(tokenizer)).options
    names = tuple(name for name in options.output_names() if name not in NETWORK_INPUTS)
    return (*names, SAMPLE_MAPPING) if options.return_overflowing_tokens else names


def require_positions(max_length: int | None, positions: int) -> None:
    if (optional_integer("max_length", max_length) or 0) > positions:
        raise ValueError(f"`max_length={max_length}` is beyond the model's {positions} positions. Lower it.")


def within_positions(tokenizer: Tokenizer, positions: int) -> Tokenizer:
    """`tokenizer`, or a copy of it that gives all its outputs, and whose `max_length` fits this many positions."""
    options = definition_of(require_tokenizer(tokenizer)).options
    changes: dict[str, Any] = {} if tokenizer._output_name is None else {"output": None}
    if not options.max_length or options.max_length > positions:
        changes["max_length"] = positions - positions % (options.pad_to_multiple_of or 1)
    return type(tokenizer).from_config(tokenizer.get_config() | changes) if changes else tokenizer
