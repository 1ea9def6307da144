"""MPNet: RoBERTa with T5's relative bias, and no token types."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.embedding import Embedding, InputEmbeddings
from tensorpiece.networks.blocks.layers import Stack
from tensorpiece.networks.blocks.norms import LayerNorm
from tensorpiece.networks.blocks.positions import RelativeBias
from tensorpiece.networks.config import DropoutRate, Size
from tensorpiece.networks.families.bert import ENCODER_ONLY, BertConfig, bert_layer
from tensorpiece.networks.families.roberta import Roberta
from tensorpiece.networks.network import Parts

# transformers uses these whatever the config says.
_BUCKETS = 32
_PAD_ID = 1


@dataclass(frozen=True)
class MPNetConfig(BertConfig):
    fixed: ClassVar[Mapping[str, Any]] = ENCODER_ONLY | {"relative_attention_num_buckets": _BUCKETS}

    vocab_size: Size = 30527

    @property
    def head_dropout(self) -> DropoutRate:
        return self.hidden_dropout_prob


class MPNet(Roberta):
    config_class = MPNetConfig
    class_name = "MPNet"
    prefix = "mpnet"
    weight_map = Roberta.weight_map.extended(
        {
            "embeddings.relative_bias": "encoder.relative_attention_bias",
            "layers.{}.attention.qkv": (
                "encoder.layer.{}.attention.attn.q",
                "encoder.layer.{}.attention.attn.k",
                "encoder.layer.{}.attention.attn.v",
            ),
            "layers.{}.attention.output": "encoder.layer.{}.attention.attn.o",
            "layers.{}.attention_norm": "encoder.layer.{}.attention.LayerNorm",
        }
    )

    def __init__(self, scope: Scope, config: MPNetConfig, parts: Parts) -> None:
        super().__init__(scope, dataclasses.replace(config, pad_token_id=_PAD_ID), parts)

    def _stack(self, scope: Scope, config: BertConfig, parts: Parts) -> Stack:
        own = scope / "embeddings"
        word = Embedding(own / "word", max(config.vocab_size, parts.vocabulary), self.width, _PAD_ID)
        position = Embedding(own / "position", config.max_position_embeddings, self.width, _PAD_ID)
        table = Embedding(own / "relative_bias", _BUCKETS, config.num_attention_heads)
        norm = LayerNorm(own / "norm", self.width, config.layer_norm_eps)
        embeddings = InputEmbeddings(word, position, norm=norm, dropout=config.hidden_dropout_prob)
        bias = RelativeBias(table, max_distance=128, bidirectional=True)
        return Stack(
            embeddings, [bert_layer(scope / "layers" / n, config, bias) for n in range(config.num_hidden_layers)]
        )
