"""The tokens that an encoder takes in place of texts."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.common.features import as_column, as_features
from tensorpiece.common.internals import get_keras_mask
from tensorpiece.networks.tensors import Tensor
from tensorpiece.tokenizer.outputs import TOKEN_OUTPUTS

NETWORK_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_FILLS = {name: output.fill for name, output in TOKEN_OUTPUTS.items() if output.fill}
# The names that other libraries have for those.
_OTHER_NAMES = {
    "input_ids": "token_ids|input_word_ids",
    "attention_mask": "input_masks?|padding_mask|attention_masks|attn_mask|masks?",
    "token_type_ids": "segment_ids|input_type_ids|type_ids|token_types|token_type_id",
}
# Inputs that would change the states in transformers, or here.
_NETWORK_KEYS = r"position_ids|inputs?_embeds|document_ids|\w*head_mask|past_key_values|encoder_(hidden_states|\w*mask)"


def refuse_unread_inputs(keys: Iterable[str], read: tuple[str, ...], reader_name: str) -> None:
    """Other keys, such as the labels and the ids of examples that a collator passes on, aren't the network's."""
    for key in (key for key in keys if isinstance(key, str) and key not in read):
        for ours, theirs in _OTHER_NAMES.items():
            if re.fullmatch(theirs, key):
                raise ValueError(f"This {reader_name} doesn't read `{key}`. Rename it to `{ours}`.")
        if re.fullmatch(_NETWORK_KEYS, key):
            raise ValueError(f"This {reader_name} doesn't read `{key}`, which would change its outputs. Drop it.")


def network_inputs(features: Mapping[str, Any], read: tuple[str, ...], layer_name: str) -> dict[str, Any]:
    """Those of a tokenizer's or a collator's outputs that are in `read`, as tensors."""
    refuse_unread_inputs(features, read, layer_name)
    inputs = {name: features[name] for name in read if features.get(name) is not None}
    if "inputs_embeds" in inputs:
        if "input_ids" in inputs:
            raise ValueError("`inputs_embeds` stand in place of `input_ids`. Pass only one of the two.")
        if (mask := get_keras_mask(inputs["inputs_embeds"])) is not None:
            inputs.setdefault("attention_mask", mask)
    elif "input_ids" not in inputs:
        return as_features(features, layer_name)  # The call raises an error that names the key.
    return as_column(layer_name, inputs) if keras.backend.backend() == "tensorflow" else inputs


def dense_tokens(tokens: Mapping[str, Any], pad_id: int | None, others: tuple[str, ...] = ()) -> dict[str, Tensor]:
    """Ids, mask, types, and any documents and `others` as int32. Ragged rows are padded on the right."""
    ids = tokens["input_ids"]
    given = {name: tokens[name] for name in (*NETWORK_INPUTS, "document_ids", *others) if name in tokens}
    if isinstance(ids, tf.RaggedTensor):
        given.setdefault("attention_mask", tf.ones_like(ids))
        given = {
            name: value.to_tensor(_FILLS.get(name)) if isinstance(value, tf.RaggedTensor) else value
            for name, value in given.items()
        }
    elif tf.is_tensor(ids) and ids.shape.rank is None:
        raise ValueError("An Encoder needs inputs of known rank. Set their shape with `tf.ensure_shape`.")
    given = {name: ops.cast(ops.convert_to_tensor(value), "int32") for name, value in given.items()}
    if "attention_mask" not in given:
        given["attention_mask"] = ops.cast(ops.not_equal(given["input_ids"], -1 if pad_id is None else pad_id), "int32")
    if "token_type_ids" not in given:
        given["token_type_ids"] = ops.zeros_like(given["input_ids"])
    return given
