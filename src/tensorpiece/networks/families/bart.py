"""BART: an encoder and a decoder in the manner of BERT."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from keras import ops

from tensorpiece.networks.blocks.attention import Attention, CrossAttention, Heads
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.context import Context
from tensorpiece.networks.blocks.embedding import Embedding, InputEmbeddings
from tensorpiece.networks.blocks.layers import Layer, Residual, Stack
from tensorpiece.networks.blocks.mlp import MLP
from tensorpiece.networks.blocks.norms import LayerNorm
from tensorpiece.networks.config import Activation, Config, DropoutRate, Size, require_whole_heads
from tensorpiece.networks.heads import ANSWER, GENERATION, SEQUENCE, HeadSettings
from tensorpiece.networks.network import Network, Parts
from tensorpiece.networks.tensors import Tensor
from tensorpiece.networks.weight_map import WeightMap

_POSITION_OFFSET = 2
_EPSILON = 1e-5


@dataclass(frozen=True)
class BartConfig(Config):
    own_code: ClassVar[tuple[str, ...]] = ("AutoModel", "AutoModelForSeq2SeqLM")
    aliases: ClassVar[Mapping[str, str]] = {
        "num_attention_heads": "encoder_attention_heads",
        "hidden_size": "d_model",
        "num_hidden_layers": "encoder_layers",
    }

    vocab_size: Size = 50265
    max_position_embeddings: Size = 1024
    d_model: Size = 1024
    encoder_layers: Size = 12
    encoder_ffn_dim: Size = 4096
    encoder_attention_heads: Size = 16
    decoder_layers: Size = 12
    decoder_ffn_dim: Size = 4096
    decoder_attention_heads: Size = 16
    activation_function: Activation = "gelu"
    dropout: DropoutRate = 0.1
    attention_dropout: DropoutRate = 0.0
    activation_dropout: DropoutRate = 0.0
    classifier_dropout: DropoutRate = 0.0
    encoder_layerdrop: float = 0.0
    decoder_layerdrop: float = 0.0
    scale_embedding: bool = False
    pad_token_id: int = 1
    eos_token_id: int = 2
    decoder_start_token_id: int = 2

    def __post_init__(self) -> None:
        require_whole_heads(self.d_model, self.encoder_attention_heads)
        require_whole_heads(self.d_model, self.decoder_attention_heads)


def _names(ours: str, theirs: str) -> dict[str, str | tuple[str, ...]]:
    layer = f"{theirs}.layers.{{}}"
    return {
        f"{ours}embeddings.position": f"{theirs}.embed_positions",
        f"{ours}embeddings.norm": f"{theirs}.layernorm_embedding",
        f"{ours}layers.{{}}.attention.qkv": tuple(f"{layer}.self_attn.{part}_proj" for part in "qkv"),
        f"{ours}layers.{{}}.attention.output": f"{layer}.self_attn.out_proj",
        f"{ours}layers.{{}}.attention_norm": f"{layer}.self_attn_layer_norm",
        f"{ours}layers.{{}}.mlp.up": f"{layer}.fc1",
        f"{ours}layers.{{}}.mlp.down": f"{layer}.fc2",
        f"{ours}layers.{{}}.mlp_norm": f"{layer}.final_layer_norm",
    }


class Bart(Network):
    config_class = BartConfig
    class_name = "Bart"
    prefix = "model"
    generation_defaults: ClassVar[Mapping[str, int]] = {
        "pad_token_id": 1,
        "eos_token_id": 2,
        "decoder_start_token_id": 2,
        "forced_eos_token_id": 2,
    }
    architectures: ClassVar[Mapping[str, str]] = {GENERATION: "ForConditionalGeneration"}
    weight_map = WeightMap(
        {
            "embeddings.word": "shared",
            **_names("", "encoder"),
            **_names("decoder.", "decoder"),
            "decoder.layers.{}.cross_attention.query": "decoder.layers.{}.encoder_attn.q_proj",
            "decoder.layers.{}.cross_attention.key_value": (
                "decoder.layers.{}.encoder_attn.k_proj",
                "decoder.layers.{}.encoder_attn.v_proj",
            ),
            "decoder.layers.{}.cross_attention.output": "decoder.layers.{}.encoder_attn.out_proj",
            "decoder.layers.{}.cross_attention_norm": "decoder.layers.{}.encoder_attn_layer_norm",
        },
        {"shared.weight": ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")},
    )
    decoder: Stack

    def __init__(self, scope: Scope, config: BartConfig, parts: Parts) -> None:
        self._config = config
        self.width = config.d_model
        self.max_positions = config.max_position_embeddings
        self.end_token_id = config.eos_token_id
        self.untrainable_settings = {
            name: rate for name in ("encoder_layerdrop", "decoder_layerdrop") if (rate := getattr(config, name))
        }
        rate = config.classifier_dropout
        self.heads = {
            GENERATION: HeadSettings("lm_head", output_bias="final_logits_bias", trains_output_bias=False),
            ANSWER: HeadSettings("qa_outputs"),
            SEQUENCE: HeadSettings(
                "classification_head.out_proj",
                rate,
                pooling="end",
                early_dropout=rate,
                dense="classification_head.dense",
                activation="tanh",
            ),
        }
        rows = max(config.vocab_size, parts.vocabulary)
        word = Embedding(scope / "embeddings" / "word", rows, self.width, config.pad_token_id)
        self.body = Stack(
            self._embeddings(scope / "embeddings", word),
            [self._layer(scope / "layers" / n, is_decoder=False) for n in range(config.encoder_layers)],
        )
        self.decoder = Stack(
            self._embeddings(scope / "decoder" / "embeddings", word),
            [self._layer(scope / "decoder" / "layers" / n, is_decoder=True) for n in range(config.decoder_layers)],
        )

    @property
    def last_stack(self) -> Stack:
        return self.decoder

    def encode(self, ids: Tensor, types: Tensor, context: Context) -> Tensor:
        """The decoder's states for the text shifted right. It is as long as the text, so both share a layout."""
        memory = self.decoder.memory(self.body(ids, None, context), context.layout)
        shifted = ops.where(
            ops.equal(context.positions, 0), self._config.decoder_start_token_id, ops.roll(ids, 1, axis=0)
        )
        context.memory_masks = [group.is_seen for group in context.layout.groups]
        return self.decoder(shifted, None, context, memory)

    def _embeddings(self, scope: Scope, word: Embedding) -> InputEmbeddings:
        return InputEmbeddings(
            word,
            Embedding(scope / "position", self.max_positions + _POSITION_OFFSET, self.width),
            norm=LayerNorm(scope / "norm", self.width, _EPSILON),
            dropout=self._config.dropout,
            word_scale=math.sqrt(self.width) if self._config.scale_embedding else 1,
            position_offset=_POSITION_OFFSET,
        )

    def _layer(self, scope: Scope, is_decoder: bool) -> Layer:
        config = self._config
        heads = Heads.of(self.width, config.decoder_attention_heads if is_decoder else config.encoder_attention_heads)
        inner_width = config.decoder_ffn_dim if is_decoder else config.encoder_ffn_dim

        def residual(name: str) -> Residual:
            return Residual(LayerNorm(scope / name, self.width, _EPSILON), config.dropout)

        attention = Attention(
            scope / "attention", self.width, heads, dropout=config.attention_dropout, causal=is_decoder
        )
        mlp = MLP(scope / "mlp", self.width, inner_width, config.activation_function, dropout=config.activation_dropout)
        layer = Layer(scope.name, attention, residual("attention_norm"), mlp, residual("mlp_norm"))
        if is_decoder:
            layer.cross_attention = CrossAttention(
                scope / "cross_attention", self.width, heads, dropout=config.attention_dropout
            )
            layer.cross_residual = residual("cross_attention_norm")
        return layer
