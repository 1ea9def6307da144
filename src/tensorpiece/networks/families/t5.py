"""T5, with T5 v1.1, Flan-T5 and mT5: an encoder and a decoder with relative biases, RMS norms and unscaled scores."""

import functools
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import ClassVar

from tensorpiece.common.types import Json
from tensorpiece.networks.blocks.activations import ACTIVATIONS
from tensorpiece.networks.blocks.attention import Attention, CrossAttention, Heads
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.embedding import Embedding, InputEmbeddings
from tensorpiece.networks.blocks.layers import Layer, Residual, Stack
from tensorpiece.networks.blocks.mlp import MLP
from tensorpiece.networks.blocks.norms import RMSNorm
from tensorpiece.networks.blocks.positions import RelativeBias
from tensorpiece.networks.config import Activation, Config, DropoutRate, Size, unimplemented
from tensorpiece.networks.heads import GENERATION, HeadSettings
from tensorpiece.networks.network import NO_LIMIT, Network, Parts
from tensorpiece.networks.weight_map import WeightMap


@dataclass(frozen=True)
class T5Config(Config):
    own_code: ClassVar[tuple[str, ...]] = ("AutoModel", "AutoModelForSeq2SeqLM")
    aliases: ClassVar[Mapping[str, str]] = {
        "hidden_size": "d_model",
        "num_attention_heads": "num_heads",
        "num_hidden_layers": "num_layers",
        "head_dim": "d_kv",
    }

    vocab_size: Size = 32128
    d_model: Size = 512
    d_kv: Size = 64
    d_ff: Size = 2048
    num_layers: Size = 6
    num_decoder_layers: Size | None = None
    num_heads: Size = 8
    relative_attention_num_buckets: Size = 32
    relative_attention_max_distance: Size = 128
    dropout_rate: DropoutRate = 0.1
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"
    # These three follow from the fields above, unless the config has them.
    dense_act_fn: Activation | None = None
    is_gated_act: bool | None = None
    scale_decoder_outputs: bool | None = None

    @property
    def activation(self) -> str:
        name = "gelu_new" if self.feed_forward_proj == "gated-gelu" else self.feed_forward_proj.removeprefix("gated-")
        if name not in ACTIVATIONS:
            raise unimplemented("feed_forward_proj", self.feed_forward_proj)
        return self.dense_act_fn or name

    @property
    def is_gated(self) -> bool:
        return self.feed_forward_proj.startswith("gated-") if self.is_gated_act is None else self.is_gated_act

    @property
    def scales_outputs(self) -> bool:
        return self.tie_word_embeddings if self.scale_decoder_outputs is None else self.scale_decoder_outputs


@dataclass(frozen=True)
class MT5Config(T5Config):
    vocab_size: Size = 250112
    d_ff: Size = 1024
    num_layers: Size = 8
    num_heads: Size = 6
    feed_forward_proj: str = "gated-gelu"

    @property
    def scales_outputs(self) -> bool:
        return False


def _names(ours: str, theirs: str, mlp_number: int, is_gated: bool) -> dict[str, str | tuple[str, ...]]:
    block = f"{theirs}.block.{{}}.layer"
    attention = f"{block}.0.SelfAttention"
    mlp = f"{block}.{mlp_number}.DenseReluDense"
    return {
        f"{ours}embeddings.relative_bias": f"{theirs}.block.0.layer.0.SelfAttention.relative_attention_bias",
        f"{ours}layers.{{}}.attention.qkv": (f"{attention}.q", f"{attention}.k", f"{attention}.v"),
        f"{ours}layers.{{}}.attention.output": f"{attention}.o",
        f"{ours}layers.{{}}.attention_norm": f"{block}.0.layer_norm",
        f"{ours}layers.{{}}.mlp.up": (f"{mlp}.wi_0", f"{mlp}.wi_1") if is_gated else f"{mlp}.wi",
        f"{ours}layers.{{}}.mlp.down": f"{mlp}.wo",
        f"{ours}layers.{{}}.mlp_norm": f"{block}.{mlp_number}.layer_norm",
        f"{ours}final_norm": f"{theirs}.final_layer_norm",
    }


@functools.cache
def _weight_map(is_gated: bool) -> WeightMap:
    cross = "decoder.block.{}.layer.1"
    modules = {
        "embeddings.word": "shared",
        **_names("", "encoder", 1, is_gated),
        **_names("decoder.", "decoder", 2, is_gated),
        "decoder.layers.{}.cross_attention.query": f"{cross}.EncDecAttention.q",
        "decoder.layers.{}.cross_attention.key_value": (f"{cross}.EncDecAttention.k", f"{cross}.EncDecAttention.v"),
        "decoder.layers.{}.cross_attention.output": f"{cross}.EncDecAttention.o",
        "decoder.layers.{}.cross_attention_norm": f"{cross}.layer_norm",
    }
    other_names = {"shared.weight": ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")}
    return WeightMap(modules, other_names, unused=(".EncDecAttention.relative_attention_bias.weight",))


class T5(Network):
    config_class: ClassVar[type[Config]] = T5Config
    class_name = "T5"
    prefix = ""
    generation_defaults: ClassVar[Mapping[str, int]] = {"pad_token_id": 0, "eos_token_id": 1}
    architectures: ClassVar[Mapping[str, str]] = {"": "EncoderModel", GENERATION: "ForConditionalGeneration"}

    def __init__(self, scope: Scope, config: T5Config, parts: Parts) -> None:
        self._config = config
        self.weight_map = _weight_map(config.is_gated)
        self.width = config.d_model
        self.max_positions = NO_LIMIT
        self.usual_length = 512
        self.heads = {
            GENERATION: HeadSettings("lm_head", output_scale=self.width**-0.5 if config.scales_outputs else 1)
        }
        word = Embedding(scope / "embeddings" / "word", max(config.vocab_size, parts.vocabulary), self.width)
        embeddings = InputEmbeddings(word, dropout=config.dropout_rate)
        self.body = self._stack(scope, embeddings, config.num_layers, is_decoder=False)
        if parts.decoder:
            layers = config.num_decoder_layers or config.num_layers
            self.decoder = self._stack(scope / "decoder", embeddings, layers, is_decoder=True)

    def tensorflow_settings(self, config: Json, stored: Container[str]) -> Json:
        # Early releases didn't read `num_decoder_layers`, and made the decoder as deep as the encoder.
        depth = self._config.num_layers
        last, beyond = (f"decoder.block.{number}.layer.0.layer_norm.weight" for number in (depth - 1, depth))
        if last in stored and beyond not in stored:
            return {"num_decoder_layers": depth}
        return {}

    def is_tied(self, is_stored_apart: bool) -> bool:
        """T5's `tie_word_embeddings` says only whether the outputs are scaled."""
        return not is_stored_apart

    def untied_settings(self) -> Json:
        return {"tie_word_embeddings": False, "scale_decoder_outputs": self._config.scales_outputs}

    def _stack(self, scope: Scope, embeddings: InputEmbeddings, layers: int, is_decoder: bool) -> Stack:
        config = self._config
        table = Embedding(
            scope / "embeddings" / "relative_bias", config.relative_attention_num_buckets, config.num_heads
        )
        bias = RelativeBias(table, config.relative_attention_max_distance, bidirectional=not is_decoder)
        return Stack(
            embeddings,
            [self._layer(scope / "layers" / number, bias, is_decoder) for number in range(layers)],
            RMSNorm(scope / "final_norm", self.width, config.layer_norm_epsilon),
            config.dropout_rate,
        )

    def _layer(self, scope: Scope, bias: RelativeBias, is_decoder: bool) -> Layer:
        config = self._config
        rate = config.dropout_rate
        heads = Heads(config.num_heads, config.num_heads, config.d_kv, scale=1)

        def residual(name: str) -> Residual:
            return Residual(RMSNorm(scope / name, self.width, config.layer_norm_epsilon), rate, norm_first=True)

        attention = Attention(
            scope / "attention", self.width, heads, bias=False, dropout=rate, positions=bias, causal=is_decoder
        )
        mlp = MLP(
            scope / "mlp", self.width, config.d_ff, config.activation, gated=config.is_gated, bias=False, dropout=rate
        )
        layer = Layer(scope.name, attention, residual("attention_norm"), mlp, residual("mlp_norm"))
        writers = [attention.output, mlp.down]
        if is_decoder:
            layer.cross_attention = CrossAttention(
                scope / "cross_attention", self.width, heads, bias=False, dropout=rate
            )
            layer.cross_residual = residual("cross_attention_norm")
            writers.append(layer.cross_attention.output)
        if scope.compute_dtype == "float16":
            # Flan-T5's states grow past the largest float16, so the products that write to them run in 32 bits.
            for linear in writers:
                linear.compute_dtype = "float32"
        return layer


class MT5(T5):
    config_class = MT5Config
    class_name = "MT5"
    generation_defaults: ClassVar[Mapping[str, int]] = {**T5.generation_defaults, "decoder_start_token_id": 0}
