"""GPT-2: a decoder with learned positions, and norms first."""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tensorpiece.common.types import Json
from tensorpiece.networks.blocks.attention import Attention, Heads
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.embedding import Embedding, InputEmbeddings
from tensorpiece.networks.blocks.layers import Layer, Residual, Stack
from tensorpiece.networks.blocks.mlp import MLP
from tensorpiece.networks.blocks.norms import LayerNorm
from tensorpiece.networks.config import Activation, Config, DropoutRate, Size, require_whole_heads
from tensorpiece.networks.heads import GENERATION, HeadSettings
from tensorpiece.networks.network import Network, Parts
from tensorpiece.networks.weight_map import WeightMap


@dataclass(frozen=True)
class GPT2Config(Config):
    fixed: ClassVar[Mapping[str, Any]] = {"is_causal": True, "add_cross_attention": False}
    own_code: ClassVar[tuple[str, ...]] = ("AutoModel", "AutoModelForCausalLM")
    aliases: ClassVar[Mapping[str, str]] = {
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    }

    vocab_size: Size = 50257
    n_positions: Size = 1024
    n_embd: Size = 768
    n_layer: Size = 12
    n_head: Size = 12
    n_inner: Size | None = None
    activation_function: Activation = "gelu_new"
    resid_pdrop: DropoutRate = 0.1
    embd_pdrop: DropoutRate = 0.1
    attn_pdrop: DropoutRate = 0.1
    layer_norm_epsilon: float = 1e-5
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False

    def __post_init__(self) -> None:
        require_whole_heads(self.n_embd, self.n_head)


class GPT2(Network):
    config_class = GPT2Config
    class_name = "GPT2"
    prefix = "transformer"
    generation_defaults: ClassVar[Mapping[str, int]] = {"bos_token_id": 50256, "eos_token_id": 50256}
    architectures: ClassVar[Mapping[str, str]] = {GENERATION: "LMHeadModel"}
    weight_map = WeightMap(
        {
            "embeddings.word": "wte",
            "embeddings.position": "wpe",
            "layers.{}.attention.qkv": "h.{}.attn.c_attn",
            "layers.{}.attention.output": "h.{}.attn.c_proj",
            "layers.{}.attention_norm": "h.{}.ln_1",
            "layers.{}.mlp.up": "h.{}.mlp.c_fc",
            "layers.{}.mlp.down": "h.{}.mlp.c_proj",
            "layers.{}.mlp_norm": "h.{}.ln_2",
            "final_norm": "ln_f",
        },
        inputs_first=True,
        unused=(".attn.bias", ".attn.masked_bias"),
    )

    def __init__(self, scope: Scope, config: GPT2Config, parts: Parts) -> None:
        self._config = config
        self.width = config.n_embd
        self.max_positions = config.n_positions
        self.heads = {GENERATION: HeadSettings("lm_head")}
        word = Embedding(scope / "embeddings" / "word", max(config.vocab_size, parts.vocabulary), self.width)
        position = Embedding(scope / "embeddings" / "position", config.n_positions, self.width)
        self.body = self.decoder = Stack(
            InputEmbeddings(word, position, dropout=config.embd_pdrop),
            [self._layer(scope / "layers" / number, number) for number in range(config.n_layer)],
            LayerNorm(scope / "final_norm", self.width, config.layer_norm_epsilon),
        )

    def tensorflow_settings(self, config: Json, stored: Container[str]) -> Json:
        # TensorFlow's class never read these two, and read the activation only from release 4.11 on.
        settings: Json = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
        version = [int(number) for number in re.findall(r"\d+", str(config.get("transformers_version")))[:2]]
        if version < [4, 11]:
            settings["activation_function"] = "gelu"
        return settings

    def _layer(self, scope: Scope, number: int) -> Layer:
        config = self._config
        size = self.width // config.n_head
        scale = size**-0.5 if config.scale_attn_weights else 1
        if config.scale_attn_by_inverse_layer_idx:
            scale /= number + 1

        def residual(name: str) -> Residual:
            norm = LayerNorm(scope / name, self.width, config.layer_norm_epsilon)
            return Residual(norm, config.resid_pdrop, norm_first=True)

        heads = Heads(config.n_head, config.n_head, size, scale)
        attention = Attention(scope / "attention", self.width, heads, dropout=config.attn_pdrop, causal=True)
        mlp = MLP(scope / "mlp", self.width, config.n_inner or 4 * self.width, config.activation_function)
        return Layer(scope.name, attention, residual("attention_norm"), mlp, residual("mlp_norm"))
