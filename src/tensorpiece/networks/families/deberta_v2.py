"""DeBERTa-v2, which DeBERTa-v3 is too: BERT with disentangled attention, and optionally a convolution."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tensorpiece.networks.blocks.activations import ACTIVATIONS
from tensorpiece.networks.blocks.attention import Heads
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.context import Context
from tensorpiece.networks.blocks.convolution import Convolution
from tensorpiece.networks.blocks.disentangled import Disentangled, DistanceEmbeddings
from tensorpiece.networks.blocks.embedding import Embedding, InputEmbeddings
from tensorpiece.networks.blocks.layers import Layer, Stack
from tensorpiece.networks.blocks.linear import Linear
from tensorpiece.networks.blocks.norms import LayerNorm
from tensorpiece.networks.config import Activation, DropoutRate, Size, unimplemented
from tensorpiece.networks.families.bert import ENCODER_ONLY, Bert, BertConfig, bert_heads, bert_layer
from tensorpiece.networks.heads import MASKED, SEQUENCE, HeadSettings
from tensorpiece.networks.network import NO_LIMIT, Network, Parts
from tensorpiece.networks.tensors import Tensor, cast, split

_ATTENTION = "encoder.layer.{}.attention.self"


@dataclass(frozen=True)
class DebertaV2Config(BertConfig):
    fixed: ClassVar[Mapping[str, Any]] = ENCODER_ONLY | {"conv_groups": 1}

    vocab_size: Size = 128100
    hidden_size: Size = 1536
    embedding_size: Size | None = None
    num_hidden_layers: int = 24
    num_attention_heads: Size = 24
    attention_head_size: Size | None = None
    intermediate_size: Size = 6144
    type_vocab_size: int = 0
    layer_norm_eps: float = 1e-7
    position_biased_input: bool = True
    relative_attention: bool = False
    max_relative_positions: int = -1
    position_buckets: int = -1
    pos_att_type: str | list[str] | None = None
    share_att_key: bool = False
    norm_rel_ebd: str = "none"
    conv_kernel_size: int = 0
    conv_act: Activation = "tanh"
    pooler_dropout: DropoutRate = 0.0
    pooler_hidden_act: Activation = "gelu"
    cls_dropout: DropoutRate | None = None
    legacy: bool = True

    @property
    def head_dropout(self) -> float:
        return self.hidden_dropout_prob

    @property
    def position_terms(self) -> set[str]:
        """Which of content to position ("c2p") and position to content ("p2c") the scores have."""
        return {"c2p", "p2c"} & set(_listed(self.pos_att_type))


def _listed(names: str | list[str] | None) -> list[str]:
    return [name.strip() for name in names.lower().split("|")] if isinstance(names, str) else names or []


class DebertaV2(Network):
    config_class = DebertaV2Config
    class_name = "DebertaV2"
    prefix = "deberta"
    weight_map = dataclasses.replace(
        Bert.weight_map.extended(
            {
                "embeddings.projection": "embeddings.embed_proj",
                "embeddings.distance": "encoder.rel_embeddings",
                "embeddings.distance_norm": "encoder.LayerNorm",
                "layers.{}.attention.qkv": (
                    f"{_ATTENTION}.query_proj",
                    f"{_ATTENTION}.key_proj",
                    f"{_ATTENTION}.value_proj",
                ),
                "layers.{}.attention.position_query": f"{_ATTENTION}.pos_query_proj",
                "layers.{}.attention.position_key": f"{_ATTENTION}.pos_key_proj",
                "layers.0.convolution": "encoder.conv.conv",
                "layers.0.convolution_norm": "encoder.conv.LayerNorm",
            }
        ),
        # As the TensorFlow classes called them.
        other_names={
            f"{_ATTENTION}.{name}.{suffix}": (f"{_ATTENTION}.{other}.{suffix}",)
            for name, other in (("pos_query_proj", "pos_q_proj"), ("pos_key_proj", "pos_proj"))
            for suffix in ("weight", "bias")
        },
    )

    def __init__(self, scope: Scope, config: DebertaV2Config, parts: Parts) -> None:
        self._config = config
        self.width = config.hidden_size
        self.max_positions = config.max_position_embeddings if config.position_biased_input else NO_LIMIT
        self.usual_length = config.max_position_embeddings
        self.heads = self._heads(config)
        embeddings = self._embeddings(scope / "embeddings", parts)
        distances = self._distances(scope / "embeddings") if config.relative_attention else None
        self.body = Stack(
            embeddings, [self._layer(scope / "layers" / n, distances) for n in range(config.num_hidden_layers)]
        )
        self._convolution = None
        if config.conv_kernel_size > 0:
            if config.conv_kernel_size % 2 == 0:
                raise unimplemented("conv_kernel_size", config.conv_kernel_size)
            self._convolution = Convolution(scope / "layers" / 0 / "convolution", self.width, config.conv_kernel_size)
            self._convolution_norm = LayerNorm(
                scope / "layers" / 0 / "convolution_norm", self.width, config.layer_norm_eps
            )

    def encode(self, ids: Tensor, types: Tensor, context: Context) -> Tensor:
        if self._convolution is None:
            return self.body(ids, types, context)
        states = self.body.embeddings(ids, types, context)
        for number, layer in enumerate(self.body.layers):
            inputs = context.recorder.states(states, context.layout)
            states, _ = layer(inputs, context)
            if number == 0:  # The convolution runs beside the first layer.
                convolved = context.dropout(
                    self._convolution.convolve(inputs, context), self._config.hidden_dropout_prob
                )
                activated = ACTIVATIONS[self._config.conv_act](convolved)
                states = self._convolution_norm(states + cast(activated, self._convolution.exact_dtype))
        return states

    def _heads(self, config: DebertaV2Config) -> dict[str, HeadSettings]:
        heads = bert_heads(config)
        heads[SEQUENCE] = HeadSettings(
            "classifier",
            config.hidden_dropout_prob if config.cls_dropout is None else config.cls_dropout,
            pooling="cls",
            early_dropout=config.pooler_dropout,
            dense="pooler.dense",
            activation=config.pooler_hidden_act,
        )
        if not config.legacy:
            name = "lm_predictions.lm_head"
            names = {"output": f"{name}.decoder", "dense": f"{name}.dense", "norm": f"{name}.LayerNorm"}
            heads[MASKED] = dataclasses.replace(heads[MASKED], output_bias=name, **names)  # type: ignore[arg-type]
        return heads

    def _embeddings(self, scope: Scope, parts: Parts) -> InputEmbeddings:
        config = self._config
        width = config.embedding_size or self.width
        word = Embedding(scope / "word", max(config.vocab_size, parts.vocabulary), width, config.pad_token_id)
        embeddings = InputEmbeddings(word, dropout=config.hidden_dropout_prob)
        if config.position_biased_input:
            embeddings.position = Embedding(scope / "position", config.max_position_embeddings, width)
        if config.type_vocab_size > 0:
            embeddings.token_type = Embedding(scope / "token_type", config.type_vocab_size, width)
        if width != self.width:
            embeddings.early_projection = Linear(scope / "projection", width, self.width, bias=False)
        embeddings.norm = LayerNorm(scope / "norm", self.width, config.layer_norm_eps)
        return embeddings

    def _distances(self, scope: Scope) -> DistanceEmbeddings:
        config = self._config
        max_distance = (
            config.max_relative_positions if config.max_relative_positions > 0 else config.max_position_embeddings
        )
        has_buckets = config.position_buckets > 0
        table = Embedding(
            scope / "distance", 2 * (config.position_buckets if has_buckets else max_distance), self.width
        )
        norm = None
        if "layer_norm" in _listed(config.norm_rel_ebd):
            norm = LayerNorm(scope / "distance_norm", self.width, config.layer_norm_eps)
        return DistanceEmbeddings(table, norm, has_buckets, max_distance)

    def _layer(self, scope: Scope, distances: DistanceEmbeddings | None) -> Layer:
        config = self._config
        terms = config.position_terms
        count = config.num_attention_heads
        size = config.attention_head_size or self.width // count
        layer = bert_layer(scope, config, heads=Heads(count, count, size, (size * (1 + len(terms))) ** -0.5))
        if distances is None or not terms:
            return layer
        own = {}
        if not config.share_att_key:
            names = {"c2p": "position_key", "p2c": "position_query"}
            own = {term: Linear(scope / "attention" / names[term], self.width, count * size) for term in sorted(terms)}

        def project(vectors: Tensor) -> tuple[Tensor | None, Tensor | None]:
            if config.share_att_key:
                queries, keys, _ = split(layer.attention.qkv(vectors), [count * size] * 3, axis=-1)
                projected = {"p2c": queries, "c2p": keys}
            else:
                projected = {term: linear(vectors) for term, linear in own.items()}
            return projected["p2c"] if "p2c" in terms else None, projected["c2p"] if "c2p" in terms else None

        layer.attention.positions = Disentangled(distances, project, config.hidden_dropout_prob)
        return layer
