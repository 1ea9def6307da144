"""The `Encoder` layer."""

import json
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, Self, TypeVar

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.checkpoints.origin import Origin, origin_of
from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.checkpoints.reader import reader_for
from tensorpiece.checkpoints.tokenizer_files import has_vocabulary
from tensorpiece.checkpoints.writing import Contents, writing_adapter, writing_checkpoint
from tensorpiece.common.arguments import one_of, pop_arguments
from tensorpiece.common.checkpoint import HUB_ARGUMENTS
from tensorpiece.common.graph import plain_python
from tensorpiece.common.layer import LAYER_ARGUMENTS
from tensorpiece.common.variables import frozen_names, load_by_name, save_by_name
from tensorpiece.encoder.text_network import TextNetwork, require_positions, within_positions
from tensorpiece.networks.backbone import Backbone, Mode
from tensorpiece.networks.lora import Lora
from tensorpiece.networks.network import NO_LIMIT, Parts
from tensorpiece.networks.tensors import Tensor
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.spec_layer import definition_of

ENCODER_ARGUMENTS = ("dropout", "output_hidden_states", "padding_free")


@keras.saving.register_keras_serializable(package="tensorpiece")
class Encoder(TextNetwork):
    """A checkpoint's tokenizer and trainable network, from strings to hidden states.

    Make one with `from_pretrained`. Call it on a text, on a text and its pair, or on a tokenizer's output. It returns
    `last_hidden_state` `[..., length, width]`, which is zero at padding, `attention_mask` `[..., length]` and, where
    the checkpoint has a pooler, `pooler_output` `[..., width]`.

    >>> Encoder.from_pretrained("google/bert_uncased_L-2_H-128_A-2")(["Hello world", "Hi"])["last_hidden_state"].shape
    TensorShape([2, 4, 128])
    """

    trainable: bool

    def __init__(
        self,
        tokenizer: Tokenizer,
        origin: Origin | None = None,
        pooler: bool = False,
        dropout: float | None = None,
        output_hidden_states: bool = False,
        padding_free: bool = True,
        decoder: bool = False,
        read: Reader | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(origin, Origin):
            raise TypeError("Make an Encoder with `from_pretrained`.")
        super().__init__(**kwargs)
        if dropout is not None and (
            isinstance(dropout, bool) or not isinstance(dropout, numbers.Real) or not 0 <= dropout < 1
        ):
            raise ValueError(f"`dropout` must be a rate from 0 up to 1. Received: {dropout!r}")
        self._dropout = None if dropout is None else float(dropout)
        self._output_hidden_states = one_of("output_hidden_states", output_hidden_states, (True, False))
        backbone = Backbone(
            json.loads(origin.config_json),
            Parts(tokenizer.vocab_size, pooler, decoder),
            self.dtype_policy,
            self._dropout,
            one_of("padding_free", padding_free, (True, False)),
            read,
        )
        network = backbone.network
        has_own_limit = network.max_positions == NO_LIMIT and tokenizer.max_length is None
        tokenizer = within_positions(tokenizer, network.usual_length or 0 if has_own_limit else network.max_positions)
        backbone.longest_row = tokenizer.max_length or 0
        # The tokenizer is hidden from Keras, which would refuse XLA for any model with one in it, even on ids.
        self._untracked = SimpleNamespace(tokenizer=tokenizer, origin=origin)
        self._backbone = backbone
        # Keras finds variables through attributes.
        self._network = backbone.weights
        self._seeds = backbone.seeds
        if not self.trainable:
            self._network.trainable = False
        self._is_in_a_model_on_text = False
        self.supports_jit = keras.backend.backend() != "tensorflow"

    @classmethod
    def from_pretrained(cls, name_or_folder: str | os.PathLike[str], **options: Any) -> Self:
        """Loads a checkpoint's tokenizer and network. `options` has the tokenizer's, and those in docs/models.md."""
        pretrained = Pretrained(name_or_folder, options)
        read = reader_for(pretrained)
        encoder = load_encoder(cls, pretrained, read, options, pooler=pretrained.has_pooler)
        read.check(pretrained.name)
        return encoder

    @property
    def tokenizer(self) -> Tokenizer:  # type: ignore[override]
        return self._untracked.tokenizer

    def freeze(self, n: int) -> None:
        """Freezes the embeddings and the first `n` layers, and thaws the others. Compile the model afterwards."""
        if not self.trainable:
            self._backbone.require_floats("freeze")
            self.trainable = True
        self._backbone.freeze(n)

    def enable_lora(self, rank: int, alpha: float | None = None, targets: Iterable[str] | str | None = None) -> None:
        """Freezes the network, and adds adapters that train. Compile the model afterwards.

        Args:
            rank: The adapters' rank.
            alpha: Their change is multiplied by `alpha / rank`. By default it is the rank.
            targets: The ends of modules' names in the checkpoint, as in PEFT. By default the queries and values.
        """
        if not self.trainable:
            raise ValueError("This encoder has `trainable=False`, so adapters wouldn't train. Set it to True first.")
        self._backbone.enable_lora(rank, alpha, targets)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Writes a checkpoint that `from_pretrained` and transformers on PyTorch both load. LoRA is merged."""
        with writing_checkpoint(folder, contents_of(self)):
            pass

    def save_adapter(self, folder: str | os.PathLike[str], base: str | None = None) -> None:
        """Writes the LoRA as PEFT does. `base` names its base, if that isn't where this model was loaded from."""
        with writing_adapter(folder, contents_of(self), base):
            pass

    @plain_python
    def call(
        self, text: Any, text_pair: Any = None, training: bool | None = None, output_hidden_states: bool | None = None
    ) -> dict[str, Tensor]:
        if isinstance(text, Mapping):
            self._note_ids()
            tokens = dense_tokens(self, text)
        else:
            tokens = dense_tokens(self, self.tokenizer(text, text_pair, return_attention_mask=True))
        shape = ops.shape(tokens["input_ids"])
        rows = {name: ops.reshape(values, (math.prod(shape[:-1]), shape[-1])) for name, values in tokens.items()}
        every_layer = self._output_hidden_states if output_hidden_states is None else output_hidden_states
        backbone = self._backbone
        states = backbone.states(rows, Mode(training=bool(training)), every_layer)
        shaped = tuple(ops.reshape(each, (*shape, backbone.network.width)) for each in states)

        outputs = {"last_hidden_state": shaped[-1], "attention_mask": tokens["attention_mask"]}
        if backbone.network.pooler is not None:
            pooled = backbone.pooler_output(states[-1], rows["attention_mask"])
            outputs["pooler_output"] = ops.reshape(pooled, (*shape[:-1], backbone.network.width))
        if every_layer:
            outputs["hidden_states"] = shaped
        return outputs

    def compute_output_spec(
        self, text: Any, text_pair: Any = None, training: bool | None = None, output_hidden_states: bool | None = None
    ) -> dict[str, Any]:
        if isinstance(text, Mapping):
            self._note_ids()
        elif keras.backend.backend() == "tensorflow":
            # Only a Functional model gets here. One that takes strings can't run under XLA.
            self._is_in_a_model_on_text = True
            self.supports_jit = False
        network = self._backbone.network
        outputs = self._output_spec(text, text_pair, network.width, self.compute_dtype, network.pooler is not None)
        if self._output_hidden_states if output_hidden_states is None else output_hidden_states:
            shape = outputs["last_hidden_state"].shape
            outputs["hidden_states"] = tuple(
                keras.KerasTensor(shape, self.compute_dtype) for _ in range(network.state_count)
            )
        return outputs

    def _note_ids(self) -> None:
        if not self._is_in_a_model_on_text:
            self.supports_jit = True

    def save_own_variables(self, store: Any) -> None:
        save_by_name(self._network.by_name(), store)

    def load_own_variables(self, store: Any) -> None:
        load_by_name(self._network.by_name(), store)

    def _settings(self) -> dict[str, Any]:
        backbone = self._backbone
        own = {
            "tokenizer": keras.saving.serialize_keras_object(self.tokenizer),
            "pooler": backbone.network.pooler is not None,
            "decoder": backbone.parts.decoder,
            "dropout": self._dropout,
            "output_hidden_states": self._output_hidden_states,
            "padding_free": backbone.padding_free,
        }
        return self._untracked.origin._asdict() | own | backbone.settings()

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        origin = Origin(*map(settings.pop, Origin._fields))
        lora, is_int8, frozen = map(settings.pop, ("lora", "int8", "frozen"))
        own = {name: settings.pop(name) for name in ("pooler", "decoder", *ENCODER_ARGUMENTS)}
        layer = cls(origin=origin, **own, **settings)
        if lora is not None:
            layer._backbone.attach_lora(Lora(**lora))
        if is_int8:
            layer._backbone.to_int8()
        layer._network.restore_frozen(frozen_names(frozen, list(layer._network.by_name())))
        return layer


EncoderType = TypeVar("EncoderType", bound=Encoder)


def load_encoder(
    kind: type[EncoderType],
    pretrained: Pretrained,
    read: Reader,
    options: dict[str, Any],
    pooler: bool = False,
    decoder: bool = False,
) -> EncoderType:
    arguments = pop_arguments(options, (*LAYER_ARGUMENTS, *ENCODER_ARGUMENTS))
    require_positions(options.get("max_length"), pretrained.network.max_positions)
    tokenizer = options.pop("tokenizer", None)
    if tokenizer is None or isinstance(tokenizer, str | os.PathLike):
        checkpoint = pretrained.with_tokenizer
        own = {name: value for name, value in options.items() if name not in HUB_ARGUMENTS}
        _require_tokenizer_files(pretrained)
        tokenizer = Tokenizer.from_pretrained(checkpoint.name, **own, **checkpoint.arguments)
    elif extra := sorted(options.keys() - set(HUB_ARGUMENTS)):
        raise ValueError(f"{extra} can't change a `tokenizer` that is given. Make it with those options.")
    origin = origin_of(pretrained, options, generates=decoder)
    return kind(tokenizer, origin, pooler, decoder=decoder, read=read, **arguments)


def _require_tokenizer_files(pretrained: Pretrained) -> None:
    """Scripts for transformers 4 often saved the model alone."""
    checkpoint = pretrained.with_tokenizer
    if checkpoint.is_local and not has_vocabulary(checkpoint.folder):
        base = pretrained.config.get("_name_or_path") or "the checkpoint that it was trained from"
        raise ValueError(
            f"{checkpoint.name} has no vocabulary, such as tokenizer.json or vocab.txt. Name the tokenizer that the "
            f"model was trained with: `tokenizer={base!r}`."
        )


# The next three are for the task models. They are no methods, so that users don't come to rely on them.


def backbone_of(encoder: Encoder) -> Backbone:
    return encoder._backbone


def contents_of(encoder: Encoder) -> Contents:
    return Contents(encoder._backbone, encoder._untracked.origin, *definition_of(encoder.tokenizer))


def dense_tokens(encoder: Encoder, tokens: Mapping[str, Any]) -> dict[str, Tensor]:
    """Ids, mask and types as int32. Ragged rows are padded on the right."""
    ids = tokens["input_ids"]
    if isinstance(ids, tf.RaggedTensor):
        tokens = {"attention_mask": tf.ones_like(ids)} | dict(tokens)
        tokens = {name: value.to_tensor() for name, value in tokens.items() if isinstance(value, tf.RaggedTensor)}
    elif tf.is_tensor(ids) and ids.shape.rank is None:
        raise ValueError("An Encoder needs inputs of known rank. Set their shape with `tf.ensure_shape`.")
    given = {name: ops.cast(ops.convert_to_tensor(value), "int32") for name, value in tokens.items()}
    ids = given["input_ids"]
    if "attention_mask" not in given:
        pad_id = encoder.tokenizer.pad_token_id
        given["attention_mask"] = ops.cast(ops.not_equal(ids, -1 if pad_id is None else pad_id), "int32")
    has_types = "token_type_ids" in given and encoder._backbone.network.token_types
    types = given["token_type_ids"] if has_types else ops.zeros_like(ids)
    return {"input_ids": ids, "attention_mask": given["attention_mask"], "token_type_ids": types}
