"""ELECTRA: BERT whose embeddings may be narrower than its states. It has no pooler."""

from dataclasses import dataclass

from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.layers import Stack
from tensorpiece.networks.blocks.linear import Linear
from tensorpiece.networks.config import Size
from tensorpiece.networks.families.bert import Bert, BertConfig, bert_embeddings, bert_heads, bert_layer
from tensorpiece.networks.heads import MASKED, SEQUENCE, HeadSettings
from tensorpiece.networks.network import Network, Parts


@dataclass(frozen=True)
class ElectraConfig(BertConfig):
    embedding_size: Size = 128
    hidden_size: Size = 256
    num_attention_heads: Size = 4
    intermediate_size: Size = 1024


class Electra(Network):
    config_class = ElectraConfig
    class_name = "Electra"
    prefix = "electra"
    weight_map = Bert.weight_map.extended({"embeddings.projection": "embeddings_project"})

    def __init__(self, scope: Scope, config: ElectraConfig, parts: Parts) -> None:
        self.width = config.hidden_size
        self.max_positions = config.max_position_embeddings
        rate = config.head_dropout
        self.heads = bert_heads(config) | {
            SEQUENCE: HeadSettings(
                "classifier.out_proj", rate, "cls", early_dropout=rate, dense="classifier.dense", activation="gelu"
            ),
            MASKED: HeadSettings(
                "generator_lm_head",
                dense="generator_predictions.dense",
                activation="gelu",
                norm="generator_predictions.LayerNorm",
                norm_epsilon=config.layer_norm_eps,
                output_bias="generator_lm_head",
            ),
        }
        embeddings = bert_embeddings(scope, config, parts, config.embedding_size)
        if config.embedding_size != self.width:
            embeddings.projection = Linear(scope / "embeddings" / "projection", config.embedding_size, self.width)
        self.body = Stack(
            embeddings, [bert_layer(scope / "layers" / n, config) for n in range(config.num_hidden_layers)]
        )
