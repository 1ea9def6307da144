"""Llama, and its near kin Mistral, Qwen2 and Qwen3: decoders with rotary positions, RMS norms and grouped queries."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tensorpiece.networks.blocks.attention import Attention, Heads
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.embedding import Embedding, InputEmbeddings
from tensorpiece.networks.blocks.layers import Layer, Residual, Stack
from tensorpiece.networks.blocks.mlp import MLP
from tensorpiece.networks.blocks.norms import RMSNorm
from tensorpiece.networks.blocks.positions import Rotary, rotary_frequencies
from tensorpiece.networks.config import Activation, Config, ConfigError, DropoutRate, Size, unimplemented
from tensorpiece.networks.heads import GENERATION, HeadSettings
from tensorpiece.networks.network import Network, Parts
from tensorpiece.networks.weight_map import WeightMap


@dataclass(frozen=True)
class LlamaConfig(Config):
    fixed: ClassVar[Mapping[str, Any]] = {"is_causal": True, "partial_rotary_factor": 1}
    own_code: ClassVar[tuple[str, ...]] = ("AutoModel", "AutoModelForCausalLM")

    tie_word_embeddings: bool = False
    vocab_size: Size = 32000
    hidden_size: Size = 4096
    intermediate_size: Size = 11008
    num_hidden_layers: Size = 32
    num_attention_heads: Size = 32
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    hidden_act: Activation = "silu"
    max_position_embeddings: Size = 2048
    rms_norm_eps: float = 1e-6
    pad_token_id: int | None = None
    rope_theta: float = 10000.0
    rope_scaling: dict[str, Any] | None = None  # The older name of `rope_parameters`, over which it wins.
    rope_parameters: dict[str, Any] | None = None
    attention_bias: bool = False
    mlp_bias: bool = False
    attention_dropout: DropoutRate = 0.0

    def biases(self) -> tuple[bool, bool, bool]:
        """Whether these have biases: the queries, keys and values; attention's output; the MLP."""
        return self.attention_bias, self.attention_bias, self.mlp_bias

    def visible_tokens(self, layer: int) -> int | None:
        """How many tokens a token sees in this layer, itself included. None for all."""
        return None


@dataclass(frozen=True)
class MistralConfig(LlamaConfig):
    fixed: ClassVar[Mapping[str, Any]] = {**LlamaConfig.fixed, "layer_types": None}

    intermediate_size: Size = 14336
    num_key_value_heads: Size | None = 8
    max_position_embeddings: Size = 4096 * 32
    sliding_window: Size | None = 4096

    def biases(self) -> tuple[bool, bool, bool]:
        return False, False, False

    def visible_tokens(self, layer: int) -> int | None:
        return self.sliding_window


@dataclass(frozen=True)
class Qwen2Config(LlamaConfig):
    vocab_size: Size = 151936
    intermediate_size: Size = 22016
    num_key_value_heads: Size | None = 32
    max_position_embeddings: Size = 32768
    use_sliding_window: bool = False
    sliding_window: Size | None = 4096
    max_window_layers: int = 28
    layer_types: list[str] | None = None

    def biases(self) -> tuple[bool, bool, bool]:
        return True, False, False

    def visible_tokens(self, layer: int) -> int | None:
        if self.layer_types is None:
            is_sliding = layer >= self.max_window_layers
        elif len(self.layer_types) == self.num_hidden_layers:
            is_sliding = self.layer_types[layer] == "sliding_attention"
        else:
            raise unimplemented("layer_types", self.layer_types)
        return self.sliding_window if self.use_sliding_window and is_sliding else None


@dataclass(frozen=True)
class Qwen3Config(Qwen2Config):
    head_dim: Size | None = 128

    def biases(self) -> tuple[bool, bool, bool]:
        return self.attention_bias, self.attention_bias, False


def _frequencies(config: LlamaConfig, size: int) -> np.ndarray:
    field = "rope_scaling" if config.rope_scaling else "rope_parameters"
    rope = getattr(config, field) or {}
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind not in ("default", "linear", "llama3") or rope.get("partial_rotary_factor", 1) != 1:
        raise unimplemented(field, rope)
    try:
        frequencies = rotary_frequencies(rope.get("rope_theta", config.rope_theta), size)
        if kind == "default":
            return frequencies
        if kind == "linear":
            return frequencies / rope["factor"]
        # Llama 3 slows the slow pairs by `factor`, keeps the fast ones, and blends those in between.
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        kept = np.clip((turns - rope["low_freq_factor"]) / (rope["high_freq_factor"] - rope["low_freq_factor"]), 0, 1)
        return (1 - kept) * frequencies / rope["factor"] + kept * frequencies
    except (KeyError, TypeError, ValueError) as error:
        raise ConfigError(f"`{field}` lacks a number that its type needs ({error}). It is {rope!r:.200}.") from error


def _max_positions(config: LlamaConfig) -> int:
    """Linear scaling stretches the positions that the config names. Llama 3's config names the stretched ones."""
    rope = config.rope_scaling or config.rope_parameters or {}
    is_linear = rope.get("rope_type", rope.get("type")) == "linear"
    return int(config.max_position_embeddings * (rope["factor"] if is_linear else 1))


class Llama(Network):
    config_class: ClassVar[type[Config]] = LlamaConfig
    class_name = "Llama"
    prefix = "model"
    generation_defaults: ClassVar[Mapping[str, int]] = {"bos_token_id": 1, "eos_token_id": 2}
    architectures: ClassVar[Mapping[str, str]] = {GENERATION: "ForCausalLM"}
    has_head_norms: ClassVar[bool] = False
    weight_map = WeightMap(
        {
            "embeddings.word": "embed_tokens",
            "layers.{}.attention.qkv": tuple(f"layers.{{}}.self_attn.{part}_proj" for part in "qkv"),
            "layers.{}.attention.output": "layers.{}.self_attn.o_proj",
            "layers.{}.attention.query_norm": "layers.{}.self_attn.q_norm",
            "layers.{}.attention.key_norm": "layers.{}.self_attn.k_norm",
            "layers.{}.attention_norm": "layers.{}.input_layernorm",
            "layers.{}.mlp.up": ("layers.{}.mlp.gate_proj", "layers.{}.mlp.up_proj"),
            "layers.{}.mlp.down": "layers.{}.mlp.down_proj",
            "layers.{}.mlp_norm": "layers.{}.post_attention_layernorm",
            "final_norm": "norm",
        },
        unused=(".rotary_emb.inv_freq",),
    )

    def __init__(self, scope: Scope, config: LlamaConfig, parts: Parts) -> None:
        self._config = config
        self.width = config.hidden_size
        self.heads = {GENERATION: HeadSettings("lm_head")}
        size = config.head_dim or self.width // config.num_attention_heads
        heads = Heads(
            config.num_attention_heads, config.num_key_value_heads or config.num_attention_heads, size, size**-0.5
        )
        if heads.queries % heads.keys:
            raise ConfigError(f"`num_attention_heads` is no multiple of `num_key_value_heads`, which is {heads.keys}.")
        rotary = Rotary(_frequencies(config, size))
        self.max_positions = _max_positions(config)
        rows = max(config.vocab_size, parts.vocabulary)
        self.body = self.decoder = Stack(
            InputEmbeddings(Embedding(scope / "embeddings" / "word", rows, self.width, config.pad_token_id)),
            [
                self._layer(scope / "layers" / n, heads, rotary, config.visible_tokens(n))
                for n in range(config.num_hidden_layers)
            ],
            RMSNorm(scope / "final_norm", self.width, config.rms_norm_eps),
        )

    def _layer(self, scope: Scope, heads: Heads, rotary: Rotary, visible_tokens: int | None) -> Layer:
        config = self._config
        qkv_bias, output_bias, mlp_bias = config.biases()

        def residual(name: str) -> Residual:
            return Residual(RMSNorm(scope / name, self.width, config.rms_norm_eps), 0.0, norm_first=True)

        attention = Attention(
            scope / "attention",
            self.width,
            heads,
            bias=qkv_bias,
            output_bias=output_bias,
            dropout=config.attention_dropout,
            positions=rotary,
            causal=True,
            window=None if visible_tokens is None else visible_tokens - 1,
            head_norm_epsilon=config.rms_norm_eps if self.has_head_norms else None,
        )
        mlp = MLP(scope / "mlp", self.width, config.intermediate_size, config.hidden_act, gated=True, bias=mlp_bias)
        return Layer(scope.name, attention, residual("attention_norm"), mlp, residual("mlp_norm"))


class Mistral(Llama):
    config_class = MistralConfig
    class_name = "Mistral"


class Qwen2(Llama):
    config_class = Qwen2Config
    class_name = "Qwen2"
    generation_defaults: ClassVar[Mapping[str, int]] = {}


class Qwen3(Qwen2):
    config_class = Qwen3Config
    class_name = "Qwen3"
    has_head_norms = True
