"""The `BertEncoder` layer."""

import os
from collections.abc import Mapping
from typing import Any, Self

import keras
import tensorflow as tf

from tensorpiece.common.arguments import pop_arguments
from tensorpiece.common.checkpoint import Checkpoint
from tensorpiece.common.graph import checked, no_autograph
from tensorpiece.common.layer import LAYER_ARGUMENTS
from tensorpiece.common.types import AnyTensor
from tensorpiece.compat.frozen import frozen_parts, restore_frozen
from tensorpiece.compat.keras_hub_backbone import import_keras_hub, load_backbone
from tensorpiece.encoder.text_network import TextNetwork, beyond_network_inputs, require_positions, within_positions
from tensorpiece.networks.backbone import too_long
from tensorpiece.tokenizer.layer import Tokenizer, require_tokenizer
from tensorpiece.tokenizer.spec_layer import definition_of


@keras.saving.register_keras_serializable(package="tensorpiece")
class BertEncoder(TextNetwork):
    """A keras-hub BERT or DistilBERT, from strings to hidden states. It needs the `encoder` extra.

    It is called as an `Encoder` is, and has the attributes `tokenizer` and `backbone`. Its GELU is approximate, so its
    states differ slightly from PyTorch's. For PyTorch's numbers, use `Encoder`.

    Args:
        tokenizer: A `Tokenizer` that pads. Its `max_length` is lowered to the backbone's, if that is less.
        backbone: A keras-hub `BertBackbone` or `DistilBertBackbone`.
        pooler: Whether a BERT backbone's pooler is used.
        **kwargs: Keras's arguments for a layer, such as `name`.
    """

    def __init__(self, tokenizer: Tokenizer, backbone: keras.Model, pooler: bool = True, **kwargs: Any) -> None:
        super().__init__(kwargs.pop("keras_mask", True), **kwargs)
        options = definition_of(require_tokenizer(tokenizer)).options
        if tokenizer.vocab_size > backbone.vocabulary_size:
            extra = definition_of(tokenizer).spec.spellings()[backbone.vocabulary_size :][:5]
            raise ValueError(
                f"The tokenizer has {tokenizer.vocab_size} ids, and the embedding only {backbone.vocabulary_size} "
                f"rows. The ids beyond it start with {extra}. Check the spelling of special tokens, or use a "
                "backbone with a larger vocabulary_size."
            )
        if not options.padding:
            raise ValueError("BertEncoder needs dense ids. Drop `padding=False`.")
        self.tokenizer = within_positions(tokenizer, backbone.max_sequence_length)
        self.backbone = backbone
        self._is_bert = "segment_ids" in backbone.input
        self._pooler = pooler and self._is_bert
        if not self.trainable:
            backbone.trainable = False
        if self._is_bert and not pooler:
            backbone.pooled_dense.trainable = False

    @classmethod
    def from_pretrained(cls, checkpoint: str | os.PathLike[str], **tokenizer_options: Any) -> Self:
        """Loads a checkpoint's tokenizer and network.

        Args:
            checkpoint: A checkpoint on the Hub or on disk.
            **tokenizer_options: Those of `Tokenizer.from_pretrained`. The Hub's arguments, such as `revision`, apply to
                the network too.

        Returns:
            A `BertEncoder`.

        Raises:
            ValueError: If an option asks for an output that only an `Encoder` returns, as `return_word_ids` does.
        """
        import_keras_hub()
        files = Checkpoint(checkpoint, tokenizer_options)
        layer_arguments = pop_arguments(tokenizer_options, (*LAYER_ARGUMENTS, "keras_mask"))
        backbone, pooler = load_backbone(files, layer_arguments.get("dtype"))
        require_positions(tokenizer_options.get("max_length"), backbone.max_sequence_length)
        tokenizer = Tokenizer.from_pretrained(files.location, **tokenizer_options | files.arguments)
        if outputs := beyond_network_inputs(tokenizer):
            raise ValueError(
                f"A BertEncoder doesn't return `{outputs[0]}`. Use an Encoder, or call a Tokenizer with that option "
                "and pass its dict to this layer."
            )
        return cls(tokenizer, backbone, pooler, **layer_arguments)

    @no_autograph
    def call(
        self,
        text: AnyTensor,
        text_pair: AnyTensor | None = None,
        training: bool | None = None,
        keeps_row_axis: bool = False,
    ) -> dict[str, Any]:
        """Keras runs this in a call, once the arguments are tensors."""
        tokens = text if isinstance(text, Mapping) else self._tokenize(text, text_pair, keeps_row_axis)
        ids = tokens["input_ids"]
        if isinstance(ids, tf.RaggedTensor):
            raise ValueError("BertEncoder needs dense ids. Pad them with a Collator.")
        mask = tokens.get("attention_mask")
        mask = tf.cast(tf.not_equal(ids, self.tokenizer.pad_token_id) if mask is None else mask, tf.int32)
        inputs = {"token_ids": ids, "padding_mask": mask}
        if self._is_bert:
            inputs["segment_ids"] = tokens["token_type_ids"] if "token_type_ids" in tokens else tf.zeros_like(ids)

        shape = tf.shape(ids)
        positions = self.backbone.max_sequence_length
        flat_shape = [tf.reduce_prod(shape[:-1]), checked(shape[-1], shape[-1] <= positions, too_long(positions))]
        flat = {name: tf.reshape(tf.cast(value, tf.int32), flat_shape) for name, value in inputs.items()}
        # The backbone counts positions from a row's start and pools there, so padding on the left is rolled away.
        columns = tf.range(flat_shape[1])
        shifts = tf.reduce_sum(tf.cast(tf.cumsum(flat["padding_mask"], axis=1) < 1, tf.int32), 1, keepdims=True)
        rolled = {name: tf.gather(v, (columns + shifts) % shape[-1], batch_dims=1) for name, v in flat.items()}
        outputs = self.backbone(rolled, training=training)

        def unflattened(values: tf.Tensor, lead: tf.Tensor, static_lead: tf.TensorShape) -> tf.Tensor:
            values = tf.reshape(values, tf.concat([lead, [self.backbone.hidden_dim]], 0))
            return tf.ensure_shape(values, static_lead.concatenate([self.backbone.hidden_dim]))

        states = outputs["sequence_output"] if self._is_bert else outputs
        states = tf.gather(states, (columns - shifts) % shape[-1], batch_dims=1)
        result = {"last_hidden_state": unflattened(states, shape, ids.shape), "attention_mask": mask}
        if self._pooler:
            result["pooler_output"] = unflattened(outputs["pooled_output"], shape[:-1], ids.shape[:-1])
        return self._set_masks(result)

    def compute_output_spec(
        self,
        text: AnyTensor,
        text_pair: AnyTensor | None = None,
        training: bool | None = None,
        keeps_row_axis: bool = False,
    ) -> dict[str, Any]:
        """Gives the outputs' shapes and types, for a Functional model."""
        return self._output_spec(text, text_pair, self.backbone.hidden_dim, self.backbone.compute_dtype, self._pooler)

    def _tokenize(
        self, text: AnyTensor, text_pair: AnyTensor | None = None, keeps_row_axis: bool = False
    ) -> dict[str, Any]:
        return self.tokenizer(
            text,
            text_pair,
            return_attention_mask=True,
            return_token_type_ids=self._is_bert,
            keeps_row_axis=keeps_row_axis,
        )

    def _settings(self) -> dict[str, Any]:
        layers = {"tokenizer": self.tokenizer, "backbone": self.backbone}
        settings = {name: keras.saving.serialize_keras_object(layer) for name, layer in layers.items()}
        return settings | {
            "keras_mask": self._keras_mask,
            "pooler": self._pooler,
            "frozen": frozen_parts(self.backbone),
        }

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        frozen = settings.pop("frozen")
        layer = cls(**settings)
        if frozen is not None:
            restore_frozen(layer.backbone, frozen)
        return layer

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Makes the object from its config, which may be of an earlier format."""
        import_keras_hub()
        return super().from_config(config)
