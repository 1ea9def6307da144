"""ModernBERT: norms first, rotary positions, a gated MLP, and layers that see only a window."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tensorpiece.networks.blocks.attention import Attention, Heads
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.embedding import Embedding, InputEmbeddings
from tensorpiece.networks.blocks.layers import Layer, Residual, Stack
from tensorpiece.networks.blocks.mlp import MLP
from tensorpiece.networks.blocks.norms import LayerNorm
from tensorpiece.networks.blocks.positions import Rotary, rotary_frequencies
from tensorpiece.networks.config import Activation, Config, DropoutRate, Size, require_whole_heads, unimplemented
from tensorpiece.networks.heads import ANSWER, MASKED, SEQUENCE, TOKEN, HeadSettings
from tensorpiece.networks.network import Network, Parts
from tensorpiece.networks.weight_map import WeightMap

_FULL = "full_attention"
_SLIDING = "sliding_attention"


@dataclass(frozen=True)
class ModernBertConfig(Config):
    fixed: ClassVar[Mapping[str, Any]] = {"is_causal": False, "rope_scaling": None}

    vocab_size: Size = 50368
    hidden_size: Size = 768
    intermediate_size: Size = 1152
    num_hidden_layers: int = 22
    num_attention_heads: Size = 12
    hidden_activation: Activation = "gelu"
    max_position_embeddings: Size = 8192
    norm_eps: float = 1e-5
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    decoder_bias: bool = True
    pad_token_id: int = 50283
    layer_types: list[str] | None = None
    global_attn_every_n_layers: Size = 3
    local_attention: int = 128
    sliding_window: int | None = None  # Half of `local_attention`, which it overrides.
    rope_parameters: dict[str, Any] | None = None
    global_rope_theta: float = 160000.0
    local_rope_theta: float = 10000.0
    embedding_dropout: DropoutRate = 0.0
    attention_dropout: DropoutRate = 0.0
    mlp_dropout: DropoutRate = 0.0
    classifier_dropout: DropoutRate = 0.0
    classifier_pooling: str = "cls"
    classifier_bias: bool = False
    classifier_activation: Activation = "gelu"

    def __post_init__(self) -> None:
        require_whole_heads(self.hidden_size, self.num_attention_heads)
        if self.classifier_pooling not in ("cls", "mean"):
            raise unimplemented("classifier_pooling", self.classifier_pooling)

    def kinds_of_layers(self) -> list[str]:
        every = self.global_attn_every_n_layers
        kinds = self.layer_types or [_SLIDING if n % every else _FULL for n in range(self.num_hidden_layers)]
        if len(kinds) != self.num_hidden_layers or any(kind not in (_FULL, _SLIDING) for kind in kinds):
            raise unimplemented("layer_types", kinds)
        return kinds

    def rotary_bases(self) -> dict[str, float]:
        bases = {_FULL: self.global_rope_theta, _SLIDING: self.local_rope_theta}
        for kind, rope in (self.rope_parameters or {}).items():
            is_plain = isinstance(rope, dict) and rope.keys() <= {"rope_type", "rope_theta"}
            if kind not in bases or not is_plain or rope.get("rope_type", "default") != "default":
                raise unimplemented("rope_parameters", self.rope_parameters)
            bases[kind] = rope.get("rope_theta", bases[kind])
        return bases


class ModernBert(Network):
    config_class = ModernBertConfig
    class_name = "ModernBert"
    prefix = "model"
    weight_map = WeightMap(
        {
            "embeddings.word": "embeddings.tok_embeddings",
            "embeddings.norm": "embeddings.norm",
            "layers.{}.attention.qkv": "layers.{}.attn.Wqkv",
            "layers.{}.attention.output": "layers.{}.attn.Wo",
            "layers.{}.attention_norm": "layers.{}.attn_norm",
            "layers.{}.mlp.up": "layers.{}.mlp.Wi",
            "layers.{}.mlp.down": "layers.{}.mlp.Wo",
            "layers.{}.mlp_norm": "layers.{}.mlp_norm",
            "final_norm": "final_norm",
        }
    )

    def __init__(self, scope: Scope, config: ModernBertConfig, parts: Parts) -> None:
        self._config = config
        self.width = config.hidden_size
        self.max_positions = config.max_position_embeddings
        head = HeadSettings(
            "classifier",
            config.classifier_dropout,
            dense="head.dense",
            dense_bias=config.classifier_bias,
            activation=config.classifier_activation,
            norm="head.norm",
            norm_epsilon=config.norm_eps,
            norm_bias=config.norm_bias,
        )
        output_bias = "decoder" if config.decoder_bias else None
        self.heads = {
            SEQUENCE: dataclasses.replace(head, pooling=config.classifier_pooling),
            TOKEN: head,
            ANSWER: head,
            MASKED: dataclasses.replace(head, output="decoder", dropout=0.0, output_bias=output_bias),
        }
        rows = max(config.vocab_size, parts.vocabulary)
        word = Embedding(scope / "embeddings" / "word", rows, self.width, config.pad_token_id)
        embeddings = InputEmbeddings(
            word, norm=self._norm(scope / "embeddings" / "norm"), dropout=config.embedding_dropout
        )
        size = self.width // config.num_attention_heads
        rotaries = {kind: Rotary(rotary_frequencies(base, size)) for kind, base in config.rotary_bases().items()}
        layers = [
            self._layer(scope / "layers" / number, rotaries[kind], kind == _SLIDING, is_first=number == 0)
            for number, kind in enumerate(config.kinds_of_layers())
        ]
        self.body = Stack(embeddings, layers, self._norm(scope / "final_norm"))

    def _norm(self, scope: Scope) -> LayerNorm:
        return LayerNorm(scope, self.width, self._config.norm_eps, self._config.norm_bias)

    def _layer(self, scope: Scope, rotary: Rotary, is_sliding: bool, is_first: bool) -> Layer:
        config = self._config
        window = config.local_attention // 2 if config.sliding_window is None else config.sliding_window
        attention = Attention(
            scope / "attention",
            self.width,
            Heads.of(self.width, config.num_attention_heads),
            bias=config.attention_bias,
            dropout=config.attention_dropout,
            positions=rotary,
            window=window if is_sliding else None,
        )
        # The first layer's input has just been through the embeddings' norm.
        attention_norm = None if is_first else self._norm(scope / "attention_norm")
        mlp = MLP(
            scope / "mlp",
            self.width,
            config.intermediate_size,
            config.hidden_activation,
            gated=True,
            bias=config.mlp_bias,
            dropout=config.mlp_dropout,
        )
        return Layer(
            scope.name,
            attention,
            Residual(attention_norm, config.attention_dropout, norm_first=True),
            mlp,
            Residual(self._norm(scope / "mlp_norm"), 0.0, norm_first=True),
        )
