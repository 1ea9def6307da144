"""ALBERT: BERT with narrow embeddings, whose layers share their weights."""

from dataclasses import dataclass

from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.layers import Layer, Stack
from tensorpiece.networks.blocks.linear import Linear
from tensorpiece.networks.config import Activation, DropoutRate, Size
from tensorpiece.networks.families.bert import Bert, BertConfig, bert_embeddings, bert_heads, bert_layer
from tensorpiece.networks.heads import MASKED, HeadSettings
from tensorpiece.networks.network import Network, Parts

_LAYER = "encoder.albert_layer_groups.{}.albert_layers.{}"


@dataclass(frozen=True)
class AlbertConfig(BertConfig):
    vocab_size: Size = 30000
    embedding_size: Size = 128
    hidden_size: Size = 4096
    num_hidden_groups: Size = 1
    inner_group_num: Size = 1
    num_attention_heads: Size = 64
    intermediate_size: Size = 16384
    hidden_act: Activation = "gelu_new"
    hidden_dropout_prob: DropoutRate = 0.0
    attention_probs_dropout_prob: DropoutRate = 0.0
    classifier_dropout_prob: DropoutRate = 0.1

    @property
    def head_dropout(self) -> float:
        return self.classifier_dropout_prob


class Albert(Network):
    config_class = AlbertConfig
    class_name = "Albert"
    prefix = "albert"
    weight_map = Bert.weight_map.extended(
        {
            "embeddings.projection": "encoder.embedding_hidden_mapping_in",
            "groups.{}.{}.attention.qkv": (
                f"{_LAYER}.attention.query",
                f"{_LAYER}.attention.key",
                f"{_LAYER}.attention.value",
            ),
            "groups.{}.{}.attention.output": f"{_LAYER}.attention.dense",
            "groups.{}.{}.attention_norm": f"{_LAYER}.attention.LayerNorm",
            "groups.{}.{}.mlp.up": f"{_LAYER}.ffn",
            "groups.{}.{}.mlp.down": f"{_LAYER}.ffn_output",
            "groups.{}.{}.mlp_norm": f"{_LAYER}.full_layer_layer_norm",
            "pooler": "pooler",
        }
    )

    def __init__(self, scope: Scope, config: AlbertConfig, parts: Parts) -> None:
        self.width = config.hidden_size
        self.max_positions = config.max_position_embeddings
        self.heads = bert_heads(config) | {
            MASKED: HeadSettings(
                "predictions.decoder",
                dense="predictions.dense",
                activation=config.hidden_act,
                norm="predictions.LayerNorm",
                norm_epsilon=config.layer_norm_eps,
                output_bias="predictions",
            )
        }
        embeddings = bert_embeddings(scope, config, parts, config.embedding_size)
        embeddings.projection = Linear(scope / "embeddings" / "projection", config.embedding_size, self.width)
        groups = [self._group(scope / "groups" / number, config) for number in range(config.num_hidden_groups)]
        repeats = config.num_hidden_layers / config.num_hidden_groups
        layers = [layer for number in range(config.num_hidden_layers) for layer in groups[int(number / repeats)]]
        self.body = Stack(embeddings, layers)
        if parts.pooler:
            self.pooler = Linear(scope / "pooler", self.width, self.width)

    def _group(self, scope: Scope, config: AlbertConfig) -> list[Layer]:
        layers = [bert_layer(scope / number, config) for number in range(config.inner_group_num)]
        for layer in layers:
            layer.mlp_residual.dropout = 0.0
        return layers
