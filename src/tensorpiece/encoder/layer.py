"""The `Encoder` layer."""

import contextlib
import json
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, Self, TypeVar, Unpack

import keras
from keras import ops

from tensorpiece.checkpoints.origin import STORED_FIELDS, Origin, origin_of
from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.checkpoints.reader import reader_for
from tensorpiece.checkpoints.tokenizer_files import has_vocabulary
from tensorpiece.checkpoints.writing import Contents, writing_adapter, writing_checkpoint
from tensorpiece.common.arguments import one_of, pop_arguments
from tensorpiece.common.checkpoint import HUB_ARGUMENTS
from tensorpiece.common.exporting import Destination
from tensorpiece.common.graph import no_autograph
from tensorpiece.common.layer import LAYER_ARGUMENTS, TrainableMixin, chosen_output
from tensorpiece.common.types import AnyTensor, NumberLike, Store
from tensorpiece.common.variables import frozen_names, load_by_name, save_by_name
from tensorpiece.encoder import from_scratch
from tensorpiece.encoder.inputs import NETWORK_INPUTS, dense_tokens
from tensorpiece.encoder.keywords import NetworkKeywords
from tensorpiece.encoder.text_network import (
    Outputs,
    TextNetwork,
    beyond_network_inputs,
    require_positions,
    within_positions,
)
from tensorpiece.networks.backbone import Backbone, Mode
from tensorpiece.networks.blocks.context import NO_RECORDER
from tensorpiece.networks.config import ConfigView
from tensorpiece.networks.lora import Lora, is_adapter
from tensorpiece.networks.network import NO_LIMIT, Parts
from tensorpiece.networks.recording import LayerOutputs
from tensorpiece.networks.tensors import Tensor
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tokenizer.layer import Tokenizer, require_tokenizer
from tensorpiece.tokenizer.spec_layer import definition_of, vocabulary_digest

ENCODER_ARGUMENTS = ("dropout", "output_hidden_states", "output_attentions", "padding_free", "keras_mask", "output")


@keras.saving.register_keras_serializable(package="tensorpiece")
class Encoder(TrainableMixin, TextNetwork):
    """A checkpoint's tokenizer and trainable network, from strings to hidden states.

    Make one with `from_pretrained`, and use it as a layer in a model of your own.

    Examples:
        >>> encoder = tp.Encoder.from_pretrained("google/bert_uncased_L-2_H-128_A-2", max_length=64)
        >>> encoder(["Hello world", "Hi"])["last_hidden_state"].shape
        TensorShape([2, 4, 128])
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        origin: Origin | None = None,
        pooler: bool = False,
        dropout: float | None = None,
        output_hidden_states: bool = False,
        output_attentions: bool = False,
        padding_free: bool = True,
        keras_mask: bool = True,
        output: str | None = None,
        decoder: bool = False,
        read: Reader | None = None,
        token_outputs: bool = True,
        **kwargs: Any,
    ) -> None:
        if not isinstance(origin, Origin):
            raise TypeError("Make an Encoder with `from_pretrained`.")
        super().__init__(keras_mask, **kwargs)
        if dropout is not None and (
            isinstance(dropout, bool) or not isinstance(dropout, numbers.Real) or not 0 <= dropout < 1
        ):
            raise ValueError(f"`dropout` must be a rate from 0 up to 1. Received: {dropout!r}")
        self._dropout = None if dropout is None else float(dropout)
        self._output_hidden_states = one_of("output_hidden_states", output_hidden_states, (True, False))
        self._output_attentions = one_of("output_attentions", output_attentions, (True, False))
        outputs = ["last_hidden_state", "attention_mask", "hidden_states", "attentions"]
        if pooler:
            outputs.append("pooler_output")
        self._token_outputs = token_outputs
        self._passed_on = beyond_network_inputs(tokenizer) if token_outputs else ()
        self._output_name = None if output is None else one_of("output", output, [*outputs, *self._passed_on])
        backbone = Backbone(
            json.loads(origin.config_json),
            Parts(tokenizer.vocab_size, pooler, decoder),
            self.dtype_policy,
            self._dropout,
            one_of("padding_free", padding_free, (True, False)),
            read,
            self.name,
        )
        network = backbone.network
        has_own_limit = network.max_positions == NO_LIMIT and tokenizer.max_length is None
        tokenizer = within_positions(tokenizer, network.usual_length or 0 if has_own_limit else network.max_positions)
        if network.last_stack is network.body:  # BART's decoder reads the ids themselves, shifted by one.
            self._input_names = (*NETWORK_INPUTS, "inputs_embeds", "document_ids")
        self._input_names = (*self._input_names, *self._passed_on)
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
    def from_pretrained(cls, name_or_folder: str | os.PathLike[str], **options: Unpack[NetworkKeywords]) -> Self:
        """Loads a checkpoint's tokenizer and network.

        The task models take these options too, except for `output` and `keras_mask`.

        | Option | Meaning |
        |---|---|
        | `tokenizer` | A `Tokenizer`, or a checkpoint's name or folder, to use in place of this checkpoint's |
        | `dropout` | Replaces all the checkpoint's rates, the head's too |
        | `load_weights` | False gives a random network, whose config you may change, as in `num_hidden_layers=2` |
        | `output_hidden_states` | Adds `hidden_states`: the output of the embeddings, and of each layer |
        | `output_attentions` | Adds `attentions`, which are `[..., heads, length, length]` for each layer |
        | `output` | The name of one output, to return in place of the dict |
        | `keras_mask` | False leaves the mask off the states, for a model that was trained without it |
        | `padding_free` | By default padding isn't computed. False computes every position, in static shapes. |
        | `name`, `dtype`, `trainable` | As in Keras. Under a mixed policy, sums, norms and softmax stay in float32. |

        Args:
            name_or_folder: A checkpoint on the Hub or on disk, or at any address of `tf.io.gfile`.
            **options: Those above, and those of [`Tokenizer.from_pretrained`][tensorpiece.Tokenizer.from_pretrained].
                `max_length` is at most the network's number of positions.

        Returns:
            An `Encoder`.

        Raises:
            ValueError: If a weight is missing or misshapen, or the checkpoint has a setting that isn't implemented. The
                error names it.
        """
        keywords: dict[str, Any] = dict(options)
        pretrained = Pretrained(name_or_folder, keywords)
        read = reader_for(pretrained)
        encoder = load_encoder(cls, pretrained, read, keywords, pooler=pretrained.has_pooler)
        read.check(pretrained.name)
        return encoder

    @property
    def tokenizer(self) -> Tokenizer:  # type: ignore[override]
        """Its tokenizer. Added tokens get new rows in the embedding, near its mean."""
        return self._untracked.tokenizer

    @property
    def config(self) -> ConfigView:
        """The network's settings under the names that transformers has, such as `config.hidden_size`."""
        network = self._backbone.network
        return ConfigView(json.loads(self._untracked.origin.config_json), network.config, network.embedding.rows)

    @property
    def trainable(self) -> bool:
        """As Keras's. Setting it to True also unfreezes the layers that `freeze` has frozen."""
        return super().trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        keras.layers.Layer.trainable.fset(self, value)
        if hasattr(self, "_backbone"):
            self._backbone.set_trainable(bool(value))

    def embed(self, input_ids: NumberLike) -> Tensor:
        """Looks up the word embeddings, which you can watch or change and then pass as `inputs_embeds`.

        Args:
            input_ids: `[..., length]` ids.

        Returns:
            `[..., length, width]` vectors.
        """
        return self._backbone.embed(ops.convert_to_tensor(input_ids, "int32"))

    def freeze(self, n: int) -> None:
        """Freezes the embeddings and the first layers, and unfreezes the others. Compile the model afterwards.

        Args:
            n: The number of layers to freeze.

        Raises:
            ValueError: If the network has fewer layers.
        """
        if not self.trainable:
            self._backbone.require_floats("freeze")
            self.trainable = True
        self._backbone.freeze(n)

    def enable_lora(self, rank: int, alpha: float | None = None, targets: Iterable[str] | str | None = None) -> None:
        """Freezes the network, and adds LoRA adapters that train. Compile the model afterwards.

        Args:
            rank: The rank of the adapters.
            alpha: Their change is multiplied by `alpha / rank`. By default it is the rank.
            targets: The ends of modules' names in the checkpoint, as in PEFT. By default they are the queries and the
                values.

        Raises:
            ValueError: If a target names no module.
        """
        if not self.trainable:
            raise ValueError("This encoder has `trainable=False`, so adapters wouldn't train. Set it to True first.")
        self._backbone.enable_lora(rank, alpha, targets)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Writes a checkpoint that `from_pretrained` and transformers on PyTorch both load. LoRA is merged.

        Args:
            folder: A local folder, or any address of `tf.io.gfile`.
        """
        with writing_checkpoint(folder, contents_of(self)):
            pass

    def save_adapter(self, folder: str | os.PathLike[str], base: str | None = None) -> None:
        """Writes the LoRA adapters as PEFT does.

        Args:
            folder: A local folder, or any address of `tf.io.gfile`.
            base: The name of the base checkpoint. Pass it if the base has moved, or if it was a local folder and the
                model comes from a `.keras` file.

        Raises:
            ValueError: If there are no adapters, or the base isn't known.
        """
        with writing_adapter(folder, contents_of(self), base):
            pass

    @no_autograph
    def call(
        self,
        text: AnyTensor,
        text_pair: AnyTensor | None = None,
        training: bool | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        keeps_row_axis: bool = False,
    ) -> Outputs | Tensor:
        """Keras runs this in a call, once the arguments are tensors."""
        if isinstance(text, Mapping):
            self._note_ids()
            tokens = self._dense_tokens(text)
        else:
            tokens = self._tokenize(text, text_pair, keeps_row_axis)
        passed_on = pop_arguments(tokens, self._passed_on)
        shape = ops.shape(tokens["input_ids"])
        row_shape = (math.prod(shape[:-1]), shape[-1])
        rows = {name: ops.reshape(values, (*row_shape, *values.shape[len(shape) :])) for name, values in tokens.items()}
        wants_states, wants_attentions = self._wanted(output_hidden_states, output_attentions)
        kept = LayerOutputs(shape, self.compute_dtype, wants_states, wants_attentions)
        recorder = kept if wants_states or wants_attentions else NO_RECORDER
        backbone = self._backbone
        width = backbone.network.width
        states = backbone.states(rows, Mode(training=bool(training), padded=wants_attentions), recorder)
        states = ops.reshape(states, (*shape, width))

        outputs = {"last_hidden_state": states, "attention_mask": tokens["attention_mask"], **passed_on}
        if backbone.network.pooler is not None:
            pooled = backbone.pooler_output(ops.reshape(states, (*row_shape, width)), rows["attention_mask"])
            outputs["pooler_output"] = ops.reshape(pooled, (*shape[:-1], width))
        # BART runs its encoder first, and gives the outputs of its decoder.
        depth = len(backbone.network.last_stack.layers)
        if wants_states:
            outputs["hidden_states"] = (*kept.hidden_states[len(kept.hidden_states) - depth :], states)
        if wants_attentions:
            outputs["attentions"] = tuple(kept.attentions[len(kept.attentions) - depth :])
        return chosen_output(self._set_masks(outputs), self._output_name)

    def compute_output_spec(
        self,
        text: AnyTensor,
        text_pair: AnyTensor | None = None,
        training: bool | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        keeps_row_axis: bool = False,
    ) -> Outputs | Tensor:
        """Gives the outputs' shapes and types, for a Functional model."""
        if isinstance(text, Mapping):
            self._note_ids()
        elif keras.backend.backend() == "tensorflow":
            # Only a Functional model gets here. One that takes strings can't run under XLA.
            self._is_in_a_model_on_text = True
            self.supports_jit = False
        network = self._backbone.network
        dtype = self.compute_dtype
        outputs = self._output_spec(text, text_pair, network.width, dtype, network.pooler is not None)
        tokens = text if isinstance(text, Mapping) else self.tokenizer.compute_output_spec(text, text_pair)
        outputs |= {name: keras.KerasTensor(tokens[name].shape, "int32") for name in self._passed_on if name in tokens}
        *leading, length, width = outputs["last_hidden_state"].shape
        layers = network.last_stack.layers
        wants_states, wants_attentions = self._wanted(output_hidden_states, output_attentions)
        if wants_states:
            shape = (*leading, length, width)
            outputs["hidden_states"] = tuple(keras.KerasTensor(shape, dtype) for _ in range(len(layers) + 1))
        if wants_attentions:
            shapes = [(*leading, layer.attention.heads.queries, length, length) for layer in layers]
            outputs["attentions"] = tuple(keras.KerasTensor(shape, dtype) for shape in shapes)
        return chosen_output(outputs, self._output_name)

    def _wanted(self, hidden_states: bool | None, attentions: bool | None) -> tuple[bool, bool]:
        """A call's arguments, or else the layer's."""
        if hidden_states is None:
            hidden_states = self._output_hidden_states or self._output_name == "hidden_states"
        if attentions is None:
            attentions = self._output_attentions or self._output_name == "attentions"
        return hidden_states, attentions

    def _tokenize(
        self, text: AnyTensor, text_pair: AnyTensor | None = None, keeps_row_axis: bool = False
    ) -> dict[str, Tensor]:
        tokens = self.tokenizer(text, text_pair, return_attention_mask=True, keeps_row_axis=keeps_row_axis)
        return dense_tokens(tokens, self.tokenizer.pad_token_id, self._passed_on)

    def _dense_tokens(self, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
        if "inputs_embeds" not in inputs:
            return dense_tokens(inputs, self.tokenizer.pad_token_id, self._passed_on)
        network = self._backbone.network
        vectors = ops.convert_to_tensor(inputs["inputs_embeds"])
        if vectors.shape[-1] != network.embedding.width:
            raise ValueError(f"`inputs_embeds` must be {network.embedding.width} wide. Their shape: {vectors.shape}")
        # Only the positions are made from these ids. RoBERTa's don't count its pad id, which is below the first.
        ids = ops.full(ops.shape(vectors)[:-1], network.first_position, "int32")
        return dense_tokens({**inputs, "input_ids": ids}, None, self._passed_on) | {"inputs_embeds": vectors}

    def _trains_pretrained_weights(self) -> bool:
        is_loaded = self._untracked.origin.pretrained
        return is_loaded and any(not is_adapter(weight.name) for weight in self.trainable_weights)

    def _exported_to(self, destination: Destination) -> contextlib.AbstractContextManager[None]:
        super()._exported_to(destination)
        return self._backbone.exported_to(destination)

    def _note_ids(self) -> None:
        if not self._is_in_a_model_on_text:
            self.supports_jit = True

    def save_own_variables(self, store: Store) -> None:
        """Writes its part of a weight file."""
        save_by_name(self._network.by_name(), store, self._weight_metadata())

    def load_own_variables(self, store: Store) -> None:
        """Reads its part of a weight file."""
        load_by_name(self, self._network.by_name(), store, self._weight_metadata())

    def _weight_metadata(self) -> dict[str, Any]:
        """What else weights of the same shapes must have in common with this encoder's, to give the same states."""
        lora = self._backbone.lora
        return {"vocabulary": vocabulary_digest(definition_of(self.tokenizer).spec), "LoRA alpha": lora and lora.alpha}

    def _settings(self) -> dict[str, Any]:
        backbone = self._backbone
        own = {
            "tokenizer": keras.saving.serialize_keras_object(self.tokenizer),
            "pooler": backbone.network.pooler is not None,
            "decoder": backbone.parts.decoder,
            "dropout": self._dropout,
            "output_hidden_states": self._output_hidden_states,
            "output_attentions": self._output_attentions,
            "padding_free": backbone.padding_free,
            "keras_mask": self._keras_mask,
            "output": self._output_name,
            "token_outputs": self._token_outputs,
        }
        return self._untracked.origin.stored() | own | backbone.settings()

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        origin = Origin(*map(settings.pop, STORED_FIELDS))
        lora, is_int8, frozen = map(settings.pop, ("lora", "int8", "frozen"))
        own = {name: settings.pop(name) for name in ("pooler", "decoder", "token_outputs", *ENCODER_ARGUMENTS)}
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
    has_own_tokenizer = tokenizer is not None
    if tokenizer is None or isinstance(tokenizer, str | os.PathLike):
        checkpoint = pretrained.with_tokenizer
        own = {name: value for name, value in options.items() if name not in HUB_ARGUMENTS}
        _require_tokenizer_files(pretrained)
        tokenizer = Tokenizer.from_pretrained(checkpoint.location, **own, **checkpoint.arguments)
    elif extra := sorted(options.keys() - set(HUB_ARGUMENTS)):
        raise ValueError(f"{extra} can't change a `tokenizer` that is given. Make it with those options.")
    if not pretrained.loads_weights:  # The embedding is then for this tokenizer alone.
        for_tokenizer = {"vocab_size": require_tokenizer(tokenizer).vocab_size, "pad_token_id": tokenizer.pad_token_id}
        known = {name: value for name, value in for_tokenizer.items() if value is not None}
        pretrained.config = pretrained.config | known | pretrained.overrides
    origin = origin_of(pretrained, options, generates=decoder)
    if has_own_tokenizer and not pretrained.loads_weights:
        origin = from_scratch.with_ids_of(tokenizer, origin, pretrained)
        if decoder:
            network = pretrained.network
            tokenizer = from_scratch.for_generation(tokenizer, has_encoder=network.decoder is not network.body)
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


# The next two are for the task models. They are no methods, so that users don't come to rely on them.


def backbone_of(encoder: Encoder) -> Backbone:
    return encoder._backbone


def contents_of(encoder: Encoder) -> Contents:
    return Contents(encoder._backbone, encoder._untracked.origin, *definition_of(encoder.tokenizer))
