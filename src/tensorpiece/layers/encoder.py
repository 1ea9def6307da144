"""The `Encoder` layer."""

import json
import math
import numbers
import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.graph import checked, plain_python
from tensorpiece.layers.base import LAYER_ARGUMENTS, pop_arguments
from tensorpiece.layers.text_network import TextNetwork, require_positions, too_long, within_positions
from tensorpiece.layers.tokenizer import Tokenizer
from tensorpiece.loading import tokenizer_files
from tensorpiece.loading.checkpoint import HUB_ARGUMENTS, Checkpoint
from tensorpiece.loading.weights import StoredWeights
from tensorpiece.networks.families import settings_of
from tensorpiece.networks.layouts import Packed, Padded
from tensorpiece.networks.parts import cast
from tensorpiece.networks.pooling import pool
from tensorpiece.networks.source import Source
from tensorpiece.networks.transformer import Transformer
from tensorpiece.options import integer, one_of
from tensorpiece.running.frozen import frozen_parts, restore_frozen

ENCODER_ARGUMENTS = ("dropout", "output_hidden_states", "padding_free")


class Origin(NamedTuple):
    """What an encoder keeps of its checkpoint. Strings, so that Keras stores them as they are."""

    config_json: str
    tokenizer_files: str


@keras.saving.register_keras_serializable(package="tensorpiece")
class Encoder(TextNetwork):
    """A trainable BERT, DistilBERT, RoBERTa, XLM-RoBERTa, MPNet or ModernBERT, from strings to hidden states.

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
        source: Source | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(origin, Origin):
            raise TypeError("Make an Encoder with `from_pretrained`.")
        super().__init__(**kwargs)
        if dropout is not None and (
            isinstance(dropout, bool) or not isinstance(dropout, numbers.Real) or not 0 <= dropout < 1
        ):
            raise ValueError(f"`dropout` must be a rate from 0 up to 1. Received: {dropout!r}")
        self._origin, self._dropout = origin, None if dropout is None else float(dropout)
        self._output_hidden_states = one_of("output_hidden_states", output_hidden_states, (True, False))
        self._padding_free = one_of("padding_free", padding_free, (True, False))
        settings = settings_of(json.loads(origin.config_json), self._dropout)
        # Hidden from Keras, which would refuse XLA for a model with a tokenizer in it, even one that it feeds ids.
        self._untracked = SimpleNamespace(tokenizer=within_positions(tokenizer, settings.positions))
        self._has_seen_text, self.supports_jit = False, keras.backend.backend() != "tensorflow"
        self._network = Transformer(
            source or Source(), settings, tokenizer.vocab_size, pooler, name="network", dtype=self.dtype_policy
        )
        self._network.trainable = self.trainable

    @classmethod
    def from_pretrained(cls, name_or_folder: str | os.PathLike[str], **options: Any) -> Self:
        """Loads a checkpoint's tokenizer and network. `options` has the tokenizer's, and those in docs/models.md."""
        checkpoint = Checkpoint(name_or_folder, options)
        source = Source(StoredWeights(checkpoint, settings_of(checkpoint.config()).prefix))
        encoder = load_encoder(cls, checkpoint, source, "pooler.dense.weight" in (source.stored or ()), options)
        source.check(checkpoint.name, encoder._network.settings.names.layer)
        return encoder

    @property
    def tokenizer(self) -> Tokenizer:  # type: ignore[override]
        return self._untracked.tokenizer

    def freeze(self, n: int) -> None:
        """Freezes the embeddings and the first `n` layers, and thaws the others. Compile the model afterwards."""
        blocks = self._network.blocks
        if integer("n", n, least=0) > len(blocks):
            raise ValueError(f"Can't freeze {n} layers: this encoder has {len(blocks)}.")
        if not self.trainable:
            self.trainable = True
        self._network.embeddings.trainable = False
        for number, block in enumerate(blocks):
            block.trainable = number >= n

    @plain_python
    def call(
        self, text: Any, text_pair: Any = None, training: bool | None = None, output_hidden_states: bool | None = None
    ) -> dict[str, Any]:
        self._note_input(text)
        tokens = text if isinstance(text, Mapping) else self.tokenizer(text, text_pair, return_attention_mask=True)
        tokens = dense_tokens(self, tokens)
        shape = ops.shape(tokens["input_ids"])
        rows = math.prod(shape[:-1])
        ids, mask, types = (ops.reshape(tokens[name], (rows, shape[-1])) for name in tokens)
        is_real = mask > 0
        layout, ids, positions, types, poison = self._prepared(ids, is_real, types)
        states = self._network.apply(layout, ids, positions, types, training)

        def shaped(flat: Any) -> Any:
            dense = layout.unflatten(cast(flat if poison is None else flat + poison, self.compute_dtype))
            return ops.reshape(dense, (*shape, self._network.settings.width))

        outputs = {"last_hidden_state": shaped(states[-1]), "attention_mask": tokens["attention_mask"]}
        if self._network.pooler is not None:
            last = ops.reshape(outputs["last_hidden_state"], (rows, shape[-1], self._network.settings.width))
            pooled = self._network.pool(pool("cls", last, mask))
            outputs["pooler_output"] = ops.reshape(pooled, (*shape[:-1], self._network.settings.width))
        if self._output_hidden_states if output_hidden_states is None else output_hidden_states:
            outputs["hidden_states"] = (*map(shaped, states[:-1]), outputs["last_hidden_state"])
        return outputs

    def compute_output_spec(
        self, text: Any, text_pair: Any = None, training: bool | None = None, output_hidden_states: bool | None = None
    ) -> dict[str, Any]:
        self._note_input(text)
        settings = self._network.settings
        outputs = self._output_spec(
            text, text_pair, settings.width, self.compute_dtype, self._network.pooler is not None
        )
        if self._output_hidden_states if output_hidden_states is None else output_hidden_states:
            shape = outputs["last_hidden_state"].shape
            outputs["hidden_states"] = tuple(
                keras.KerasTensor(shape, self.compute_dtype) for _ in range(settings.layers + 1)
            )
        return outputs

    def _note_input(self, text: Any) -> None:
        self._has_seen_text |= not isinstance(text, Mapping)
        self.supports_jit = not self._has_seen_text or keras.backend.backend() != "tensorflow"

    def _prepared(self, ids: Any, is_real: Any, types: Any) -> tuple[Any, ...]:
        """The layout; ids, positions and types that lie within their tables; and NaN to add if they didn't."""
        settings, positions = self._network.settings, self._network.positions(ids, is_real)
        ids, types = ops.where(is_real, ids, 0), ops.where(is_real, types, 0)
        rows = self._network.embeddings.words.table.shape[0]
        last_position = settings.positions + (-1 if settings.pad_position is None else settings.pad_position)
        type_count = max(settings.token_types, 1)
        checks = {
            f"An id is outside the embedding's {rows} rows. Use this encoder's tokenizer.": (ids >= 0) & (ids < rows),
            too_long(settings.positions): positions <= last_position,
            f"A token type is beyond the model's {type_count}. Leave them out.": (types >= 0) & (types < type_count),
        }
        is_compiled = keras.backend.backend() != "tensorflow" or tf.__internal__.get_enclosing_xla_context() is not None
        poison = None
        if is_compiled:
            # Compiled code can't raise, and would take the nearest row of a table.
            if (ids.shape[1] or 0) > settings.positions:
                raise ValueError(too_long(settings.positions))
            poison = ops.where(ops.all(ops.stack(list(checks.values()))), 0.0, float("nan"))
        else:
            ids, positions, types = (
                checked(values, tf.reduce_all(holds), problem)
                for values, (problem, holds) in zip((ids, positions, types), checks.items(), strict=True)
            )
        layout = Packed if self._padding_free and not is_compiled else Padded
        return layout(is_real, settings.attention_heads), ids, positions, types, poison

    def _settings(self) -> dict[str, Any]:
        return self._origin._asdict() | {
            "tokenizer": keras.saving.serialize_keras_object(self.tokenizer),
            "pooler": self._network.pooler is not None,
            "dropout": self._dropout,
            "output_hidden_states": self._output_hidden_states,
            "padding_free": self._padding_free,
            "frozen": frozen_parts(self._network),
        }

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        frozen, origin = settings.pop("frozen"), Origin(*map(settings.pop, Origin._fields))
        own = {name: settings.pop(name) for name in ("pooler", *ENCODER_ARGUMENTS)}
        layer = cls(origin=origin, **own, **settings)
        restore_frozen(layer._network, frozen)
        return layer


def load_encoder(kind: Any, checkpoint: Checkpoint, source: Source, pooler: bool, options: dict[str, Any]) -> Any:
    config = checkpoint.config()
    settings, arguments = settings_of(config), pop_arguments(options, (*LAYER_ARGUMENTS, *ENCODER_ARGUMENTS))
    require_positions(options.get("max_length"), settings.positions)
    tokenizer = options.pop("tokenizer", None)
    if tokenizer is None:
        tokenizer = Tokenizer.from_pretrained(checkpoint.name, **options | checkpoint.arguments)
    elif extra := sorted(options.keys() - set(HUB_ARGUMENTS)):
        raise ValueError(f"{extra} can't change a `tokenizer` that is given. Make it with those options.")
    origin = Origin(json.dumps(config), tokenizer_files.archive(checkpoint, options))
    return kind(tokenizer, origin, pooler and settings.can_have_pooler, source=source, **arguments)


def insides(encoder: Encoder) -> tuple[Transformer, Origin]:
    """For the task models. It is no method, so that users don't come to rely on it."""
    return encoder._network, encoder._origin


def dense_tokens(encoder: Encoder, tokens: Mapping[str, Any]) -> dict[str, Any]:
    """Ids, mask and types as int32, in that order."""
    ids, pad_id = tokens["input_ids"], encoder.tokenizer.pad_token_id
    if isinstance(ids, tf.RaggedTensor):
        tokens = {"attention_mask": tf.ones_like(ids)} | dict(tokens)
        tokens = {name: value.to_tensor() for name, value in tokens.items() if isinstance(value, tf.RaggedTensor)}
    elif tf.is_tensor(ids) and ids.shape.rank is None:
        raise ValueError("An Encoder needs inputs of known rank. Set their shape with `tf.ensure_shape`.")
    given = {name: ops.cast(ops.convert_to_tensor(value), "int32") for name, value in tokens.items()}
    ids = given["input_ids"]
    if "attention_mask" not in given:
        given["attention_mask"] = ops.cast(ops.not_equal(ids, -1 if pad_id is None else pad_id), "int32")
    has_types = "token_type_ids" in given and encoder._network.settings.token_types
    types = given["token_type_ids"] if has_types else ops.zeros_like(ids)
    return {"input_ids": ids, "attention_mask": given["attention_mask"], "token_type_ids": types}
