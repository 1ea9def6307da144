"""DistilBERT: BERT under other names, with no token types and no pooler."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.layers import Stack
from tensorpiece.networks.config import Activation, Config, DropoutRate, Size
from tensorpiece.networks.families.bert import ENCODER_ONLY, BertConfig, bert_embeddings, bert_layer
from tensorpiece.networks.heads import ANSWER, MASKED, SEQUENCE, TOKEN, HeadSettings
from tensorpiece.networks.network import Network, Parts
from tensorpiece.networks.weight_map import WeightMap


@dataclass(frozen=True)
class DistilBertConfig(Config):
    fixed: ClassVar[Mapping[str, Any]] = ENCODER_ONLY
    aliases: ClassVar[Mapping[str, str]] = {
        "hidden_size": "dim",
        "num_attention_heads": "n_heads",
        "num_hidden_layers": "n_layers",
    }

    vocab_size: Size = 30522
    max_position_embeddings: Size = 512
    n_layers: int = 6
    n_heads: Size = 12
    dim: Size = 768
    hidden_dim: Size = 3072
    activation: Activation = "gelu"
    dropout: DropoutRate = 0.1
    attention_dropout: DropoutRate = 0.1
    qa_dropout: DropoutRate = 0.1
    seq_classif_dropout: DropoutRate = 0.2
    pad_token_id: int = 0


class DistilBert(Network):
    config_class = DistilBertConfig
    class_name = "DistilBert"
    prefix = "distilbert"
    weight_map = WeightMap(
        {
            "embeddings.word": "embeddings.word_embeddings",
            "embeddings.position": "embeddings.position_embeddings",
            "embeddings.norm": "embeddings.LayerNorm",
            "layers.{}.attention.qkv": (
                "transformer.layer.{}.attention.q_lin",
                "transformer.layer.{}.attention.k_lin",
                "transformer.layer.{}.attention.v_lin",
            ),
            "layers.{}.attention.output": "transformer.layer.{}.attention.out_lin",
            "layers.{}.attention_norm": "transformer.layer.{}.sa_layer_norm",
            "layers.{}.mlp.up": "transformer.layer.{}.ffn.lin1",
            "layers.{}.mlp.down": "transformer.layer.{}.ffn.lin2",
            "layers.{}.mlp_norm": "transformer.layer.{}.output_layer_norm",
        }
    )

    def __init__(self, scope: Scope, config: DistilBertConfig, parts: Parts) -> None:
        self.width = config.dim
        self.max_positions = config.max_position_embeddings
        self.heads = {
            SEQUENCE: HeadSettings(
                "classifier", config.seq_classif_dropout, pooling="cls", dense="pre_classifier", activation="relu"
            ),
            TOKEN: HeadSettings("classifier", config.dropout),
            ANSWER: HeadSettings("qa_outputs", config.qa_dropout),
            MASKED: HeadSettings(
                "vocab_projector",
                dense="vocab_transform",
                activation=config.activation,
                norm="vocab_layer_norm",
                output_bias="vocab_projector",
            ),
        }
        as_bert = BertConfig(
            vocab_size=config.vocab_size,
            hidden_size=config.dim,
            num_attention_heads=config.n_heads,
            intermediate_size=config.hidden_dim,
            hidden_act=config.activation,
            hidden_dropout_prob=config.dropout,
            attention_probs_dropout_prob=config.attention_dropout,
            max_position_embeddings=config.max_position_embeddings,
            type_vocab_size=0,
            pad_token_id=config.pad_token_id,
        )
        embeddings = bert_embeddings(scope, as_bert, parts, self.width)
        self.body = Stack(embeddings, [bert_layer(scope / "layers" / n, as_bert) for n in range(config.n_layers)])
        for layer in self.body.layers:
            layer.attention_residual.dropout = 0.0
