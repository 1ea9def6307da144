"""RoBERTa, XLM-RoBERTa and CamemBERT: BERT with other positions and other heads."""

from dataclasses import dataclass
from typing import ClassVar

from keras import ops

from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.layers import Stack
from tensorpiece.networks.blocks.linear import Linear
from tensorpiece.networks.config import Config, Size
from tensorpiece.networks.families.bert import Bert, BertConfig, bert_embeddings, bert_heads, bert_layer
from tensorpiece.networks.heads import MASKED, SEQUENCE, HeadSettings
from tensorpiece.networks.network import Network, Parts
from tensorpiece.networks.tensors import Tensor


@dataclass(frozen=True)
class XLMRobertaConfig(BertConfig):
    pad_token_id: int = 1


@dataclass(frozen=True)
class RobertaConfig(XLMRobertaConfig):
    vocab_size: Size = 50265


class Roberta(Network):
    config_class: ClassVar[type[Config]] = RobertaConfig
    class_name = "Roberta"
    prefix = "roberta"
    weight_map = Bert.weight_map

    def __init__(self, scope: Scope, config: BertConfig, parts: Parts) -> None:
        self.width = config.hidden_size
        self.first_position = config.pad_token_id + 1
        self.max_positions = config.max_position_embeddings - self.first_position
        rate = config.head_dropout
        self.heads = bert_heads(config) | {
            SEQUENCE: HeadSettings(
                "classifier.out_proj", rate, "cls", early_dropout=rate, dense="classifier.dense", activation="tanh"
            ),
            MASKED: HeadSettings(
                "lm_head.decoder",
                dense="lm_head.dense",
                activation="gelu",
                norm="lm_head.layer_norm",
                norm_epsilon=config.layer_norm_eps,
                output_bias="lm_head",
            ),
        }
        self.body = self._stack(scope, config, parts)
        if parts.pooler:
            self.pooler = Linear(scope / "pooler", self.width, self.width)

    def _stack(self, scope: Scope, config: BertConfig, parts: Parts) -> Stack:
        embeddings = bert_embeddings(scope, config, parts, self.width, padding_position=config.pad_token_id)
        return Stack(embeddings, [bert_layer(scope / "layers" / n, config) for n in range(config.num_hidden_layers)])

    def positions(self, ids: Tensor, is_real: Tensor) -> Tensor:
        """They count on from the pad token's id. A pad token has that id as its position, and isn't counted."""
        pad_id = self.first_position - 1
        counts = ops.cast(ops.logical_and(is_real, ops.not_equal(ids, pad_id)), "int32")
        return ops.cumsum(counts, axis=1) * counts + pad_id


class XLMRoberta(Roberta):
    config_class = XLMRobertaConfig
    class_name = "XLMRoberta"


class Camembert(XLMRoberta):
    class_name = "Camembert"
