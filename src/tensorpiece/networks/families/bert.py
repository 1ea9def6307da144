"""BERT, and the pieces that its kin take over."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tensorpiece.networks.blocks.attention import Attention, Heads
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.embedding import Embedding, InputEmbeddings
from tensorpiece.networks.blocks.layers import Layer, Residual, Stack
from tensorpiece.networks.blocks.linear import Linear
from tensorpiece.networks.blocks.mlp import MLP
from tensorpiece.networks.blocks.norms import LayerNorm
from tensorpiece.networks.blocks.positions import NO_POSITIONS, PositionScheme
from tensorpiece.networks.config import Activation, Config, DropoutRate, Size, require_whole_heads
from tensorpiece.networks.heads import ANSWER, MASKED, SEQUENCE, TOKEN, HeadSettings
from tensorpiece.networks.network import Network, Parts
from tensorpiece.networks.weight_map import WeightMap

ENCODER_ONLY = {"is_causal": False}


@dataclass(frozen=True)
class BertConfig(Config):
    fixed: ClassVar[Mapping[str, Any]] = ENCODER_ONLY | {
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "add_cross_attention": False,
    }

    vocab_size: Size = 30522
    hidden_size: Size = 768
    num_hidden_layers: int = 12
    num_attention_heads: Size = 12
    intermediate_size: Size = 3072
    hidden_act: Activation = "gelu"
    hidden_dropout_prob: DropoutRate = 0.1
    attention_probs_dropout_prob: DropoutRate = 0.1
    classifier_dropout: DropoutRate | None = None
    max_position_embeddings: Size = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    pad_token_id: int = 0

    def __post_init__(self) -> None:
        require_whole_heads(self.hidden_size, self.num_attention_heads)

    @property
    def head_dropout(self) -> float:
        return self.hidden_dropout_prob if self.classifier_dropout is None else self.classifier_dropout


def bert_embeddings(
    scope: Scope, config: BertConfig, parts: Parts, width: int, padding_position: int | None = None
) -> InputEmbeddings:
    scope = scope / "embeddings"
    word = Embedding(scope / "word", max(config.vocab_size, parts.vocabulary), width, config.pad_token_id)
    position = Embedding(scope / "position", config.max_position_embeddings, width, padding_position)
    token_type = Embedding(scope / "token_type", config.type_vocab_size, width) if config.type_vocab_size else None
    norm = LayerNorm(scope / "norm", width, config.layer_norm_eps)
    return InputEmbeddings(word, position, token_type, norm=norm, dropout=config.hidden_dropout_prob)


def bert_layer(
    scope: Scope, config: BertConfig, positions: PositionScheme = NO_POSITIONS, heads: Heads | None = None
) -> Layer:
    width = config.hidden_size
    heads = heads or Heads.of(width, config.num_attention_heads)
    attention = Attention(
        scope / "attention", width, heads, dropout=config.attention_probs_dropout_prob, positions=positions
    )
    attention_norm = LayerNorm(scope / "attention_norm", width, config.layer_norm_eps)
    mlp = MLP(scope / "mlp", width, config.intermediate_size, config.hidden_act)
    mlp_norm = LayerNorm(scope / "mlp_norm", width, config.layer_norm_eps)
    rate = config.hidden_dropout_prob
    return Layer(scope.name, attention, Residual(attention_norm, rate), mlp, Residual(mlp_norm, rate))


def bert_heads(config: BertConfig) -> dict[str, HeadSettings]:
    return {
        SEQUENCE: HeadSettings("classifier", config.head_dropout, pooling="pooler"),
        TOKEN: HeadSettings("classifier", config.head_dropout),
        ANSWER: HeadSettings("qa_outputs"),
        MASKED: HeadSettings(
            "cls.predictions.decoder",
            dense="cls.predictions.transform.dense",
            activation=config.hidden_act,
            norm="cls.predictions.transform.LayerNorm",
            norm_epsilon=config.layer_norm_eps,
            output_bias="cls.predictions",
        ),
    }


class Bert(Network):
    config_class: ClassVar[type[Config]] = BertConfig
    class_name = "Bert"
    prefix = "bert"
    weight_map = WeightMap(
        {
            "embeddings.word": "embeddings.word_embeddings",
            "embeddings.position": "embeddings.position_embeddings",
            "embeddings.token_type": "embeddings.token_type_embeddings",
            "embeddings.norm": "embeddings.LayerNorm",
            "layers.{}.attention.qkv": (
                "encoder.layer.{}.attention.self.query",
                "encoder.layer.{}.attention.self.key",
                "encoder.layer.{}.attention.self.value",
            ),
            "layers.{}.attention.output": "encoder.layer.{}.attention.output.dense",
            "layers.{}.attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
            "layers.{}.mlp.up": "encoder.layer.{}.intermediate.dense",
            "layers.{}.mlp.down": "encoder.layer.{}.output.dense",
            "layers.{}.mlp_norm": "encoder.layer.{}.output.LayerNorm",
            "pooler": "pooler.dense",
        }
    )

    def __init__(self, scope: Scope, config: BertConfig, parts: Parts) -> None:
        self.width = config.hidden_size
        self.max_positions = config.max_position_embeddings
        self.heads = bert_heads(config)
        embeddings = bert_embeddings(scope, config, parts, self.width)
        self.body = Stack(
            embeddings, [bert_layer(scope / "layers" / n, config) for n in range(config.num_hidden_layers)]
        )
        if parts.pooler:
            self.pooler = Linear(scope / "pooler", self.width, self.width)
