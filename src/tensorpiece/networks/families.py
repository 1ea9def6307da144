"""Reads the config.json of each family. A value that a config leaves out has the default of transformers."""

import dataclasses
from collections.abc import Callable
from typing import Any

from tensorpiece.networks.parts import ACTIVATIONS
from tensorpiece.networks.settings import HeadSettings, Names, Settings

Config = dict[str, Any]
SEQUENCE, TOKEN, ANSWER, MASKED = "SequenceClassification", "TokenClassification", "QuestionAnswering", "MaskedLM"

# Settings that would change the numbers, and the one value of each that is implemented.
_FIXED = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "is_causal": False,
    "pruned_heads": {},
    "quantization_config": None,
    "rope_scaling": None,
}
_BERT_NAMES = Names(
    layer="encoder.layer.{}.",
    projections=("attention.self.query", "attention.self.key", "attention.self.value"),
    attention_output="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    expansion="intermediate.dense",
    contraction="output.dense",
    feed_forward_norm="output.LayerNorm",
)


def settings_of(config: Config, dropout: float | None = None) -> Settings:
    """`dropout` takes the place of every rate."""
    family = config.get("model_type")
    if family not in _FAMILIES:
        raise ValueError(
            f"tensorpiece has no network for model_type={family!r}. It has: {', '.join(_FAMILIES)}. "
            "`Tokenizer` may still load the checkpoint's tokenizer."
        )
    for name, value in _FIXED.items():
        if config.get(name) not in (None, value):
            raise _unimplemented(name, config[name])
    if (config.get("auto_map") or {}).get("AutoModel"):
        raise _unimplemented("auto_map", config["auto_map"])
    settings = _FAMILIES[family]({name: value for name, value in config.items() if value is not None})
    if settings.width % settings.attention_heads:
        raise ValueError(f"The width {settings.width} is no multiple of the {settings.attention_heads} heads.")
    if dropout is None:
        return settings
    heads = {task: _with_dropout(head, dropout) for task, head in settings.heads.items()}
    rates = {field.name: dropout for field in dataclasses.fields(Settings) if field.name.endswith("dropout")}
    # These two places have dropout only in some families.
    rates["inner_dropout" if not settings.is_gated else "output_dropout"] = 0.0
    rates["attention_output_dropout"] *= family != "distilbert"
    return dataclasses.replace(settings, heads=heads, **rates)  # type: ignore[arg-type]


def _with_dropout(head: HeadSettings, rate: float) -> HeadSettings:
    return dataclasses.replace(head, dropout=head.dropout and rate, early_dropout=head.early_dropout and rate)


def _unimplemented(name: str, value: Any) -> ValueError:
    return ValueError(f"tensorpiece doesn't implement this checkpoint's {name}={value!r:.200}.")


def _activation(config: Config, name: str) -> str:
    if config.get(name, "gelu") not in ACTIVATIONS:
        raise _unimplemented(name, config[name])
    return config.get(name, "gelu")


def _bert(config: Config) -> Settings:
    rate: float = config.get("hidden_dropout_prob", 0.1)
    activation = _activation(config, "hidden_act")
    head_rate, predictions = config.get("classifier_dropout", rate), "cls.predictions"
    dense, norm = (f"{predictions}.transform.{part}" for part in ("dense", "LayerNorm"))
    return Settings(
        prefix="bert",
        class_name="Bert",
        names=_BERT_NAMES,
        heads={
            SEQUENCE: HeadSettings("classifier", head_rate, "pooler"),
            TOKEN: HeadSettings("classifier", head_rate),
            ANSWER: HeadSettings("qa_outputs"),
            MASKED: HeadSettings(predictions, dense=dense, activation=activation, norm=norm),
        },
        vocabulary=config.get("vocab_size", 30522),
        width=config.get("hidden_size", 768),
        layers=config.get("num_hidden_layers", 12),
        attention_heads=config.get("num_attention_heads", 12),
        inner_width=config.get("intermediate_size", 3072),
        activation=activation,
        epsilon=config.get("layer_norm_eps", 1e-12),
        positions=config.get("max_position_embeddings", 512),
        pad_id=config.get("pad_token_id", 0),
        token_types=config.get("type_vocab_size", 2),
        embedding_dropout=rate,
        attention_dropout=config.get("attention_probs_dropout_prob", 0.1),
        attention_output_dropout=rate,
        inner_dropout=0.0,
        output_dropout=rate,
    )


def _roberta(config: Config) -> Settings:
    bert, pad_id = _bert({"vocab_size": 50265, "pad_token_id": 1} | config), config.get("pad_token_id", 1)
    rate = bert.heads[TOKEN].dropout
    heads = bert.heads | {
        SEQUENCE: HeadSettings("classifier.out_proj", rate, "cls", rate, "classifier.dense", activation="tanh"),
        MASKED: HeadSettings("lm_head", dense="lm_head.dense", activation="gelu", norm="lm_head.layer_norm"),
    }
    changes = {"prefix": "roberta", "class_name": "Roberta", "heads": heads, "pad_position": pad_id}
    return dataclasses.replace(bert, positions=bert.positions - pad_id - 1, **changes)


def _xlm_roberta(config: Config) -> Settings:
    return dataclasses.replace(_roberta({"vocab_size": 30522} | config), class_name="XLMRoberta")


def _mpnet(config: Config) -> Settings:
    if config.get("relative_attention_num_buckets", 32) != 32:  # transformers uses 32 whatever the config says.
        raise _unimplemented("relative_attention_num_buckets", config["relative_attention_num_buckets"])
    roberta = _roberta({"vocab_size": 30527} | config | {"pad_token_id": 1})
    names = dataclasses.replace(
        _BERT_NAMES,
        projections=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        attention_output="attention.attn.o",
        attention_norm="attention.LayerNorm",
    )
    return dataclasses.replace(
        roberta, prefix="mpnet", class_name="MPNet", names=names, token_types=0, relative_buckets=32
    )


def _distilbert(config: Config) -> Settings:
    rate, activation = config.get("dropout", 0.1), _activation(config, "activation")
    pooled_rate = config.get("seq_classif_dropout", 0.2)
    return Settings(
        prefix="distilbert",
        class_name="DistilBert",
        names=Names(
            layer="transformer.layer.{}.",
            projections=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
            attention_output="attention.out_lin",
            attention_norm="sa_layer_norm",
            expansion="ffn.lin1",
            contraction="ffn.lin2",
            feed_forward_norm="output_layer_norm",
        ),
        heads={
            SEQUENCE: HeadSettings("classifier", pooled_rate, "cls", dense="pre_classifier", activation="relu"),
            TOKEN: HeadSettings("classifier", rate),
            ANSWER: HeadSettings("qa_outputs", config.get("qa_dropout", 0.1)),
            MASKED: HeadSettings(
                "vocab_projector", dense="vocab_transform", activation=activation, norm="vocab_layer_norm"
            ),
        },
        vocabulary=config.get("vocab_size", 30522),
        width=config.get("dim", 768),
        layers=config.get("n_layers", 6),
        attention_heads=config.get("n_heads", 12),
        inner_width=config.get("hidden_dim", 3072),
        activation=activation,
        epsilon=1e-12,
        pad_id=config.get("pad_token_id", 0),
        positions=config.get("max_position_embeddings", 512),
        embedding_dropout=rate,
        attention_dropout=config.get("attention_dropout", 0.1),
        attention_output_dropout=0.0,
        inner_dropout=0.0,
        output_dropout=rate,
        can_have_pooler=False,
    )


def _modernbert(config: Config) -> Settings:
    layers, every = config.get("num_hidden_layers", 22), config.get("global_attn_every_n_layers", 3)
    kinds = config.get("layer_types") or ["sliding_attention" if i % every else "full_attention" for i in range(layers)]
    bases = {"full_attention": config.get("global_rope_theta", 160000.0)}
    bases["sliding_attention"] = config.get("local_rope_theta", 10000.0)
    for kind, rope in config.get("rope_parameters", {}).items():
        if kind not in bases or {"rope_type": "default"} | rope | {"rope_theta": 0} != {
            "rope_type": "default",
            "rope_theta": 0,
        }:
            raise _unimplemented("rope_parameters", config["rope_parameters"])
        bases[kind] = rope.get("rope_theta", bases[kind])
    if len(kinds) != layers or not bases.keys() >= set(kinds):
        raise _unimplemented("layer_types", kinds)
    pooling = config.get("classifier_pooling", "cls")
    if pooling not in ("cls", "mean"):
        raise _unimplemented("classifier_pooling", config["classifier_pooling"])
    head = HeadSettings(
        output="classifier",
        dropout=config.get("classifier_dropout", 0.0),
        dense="head.dense",
        dense_bias=config.get("classifier_bias", False),
        activation=_activation(config, "classifier_activation"),
        norm="head.norm",
    )
    masked = dataclasses.replace(head, output="decoder", dropout=0.0, output_bias=config.get("decoder_bias", True))
    return Settings(
        prefix="model",
        class_name="ModernBert",
        names=Names(
            layer="layers.{}.",
            projections=("attn.Wqkv",),
            attention_output="attn.Wo",
            attention_norm="attn_norm",
            expansion="mlp.Wi",
            contraction="mlp.Wo",
            feed_forward_norm="mlp_norm",
            words="embeddings.tok_embeddings",
            embedding_norm="embeddings.norm",
        ),
        heads={SEQUENCE: dataclasses.replace(head, pooling=pooling), TOKEN: head, ANSWER: head, MASKED: masked},
        vocabulary=config.get("vocab_size", 50368),
        width=config.get("hidden_size", 768),
        layers=layers,
        attention_heads=config.get("num_attention_heads", 12),
        inner_width=config.get("intermediate_size", 1152),
        activation=_activation(config, "hidden_activation"),
        epsilon=config.get("norm_eps", 1e-5),
        positions=config.get("max_position_embeddings", 8192),
        embedding_dropout=config.get("embedding_dropout", 0.0),
        attention_dropout=config.get("attention_dropout", 0.0),
        attention_output_dropout=config.get("attention_dropout", 0.0),
        inner_dropout=config.get("mlp_dropout", 0.0),
        output_dropout=0.0,
        pad_id=config.get("pad_token_id", 50283),
        has_position_table=False,
        rotary_bases=tuple(bases[kind] for kind in kinds),
        windows=tuple(None if kind == "full_attention" else config.get("local_attention", 128) // 2 for kind in kinds),
        norms_first=True,
        is_gated=True,
        attention_bias=config.get("attention_bias", False),
        feed_forward_bias=config.get("mlp_bias", False),
        norm_bias=config.get("norm_bias", False),
        can_have_pooler=False,
    )


_FAMILIES: dict[str, Callable[[Config], Settings]] = {
    "bert": _bert,
    "distilbert": _distilbert,
    "roberta": _roberta,
    "xlm-roberta": _xlm_roberta,
    "mpnet": _mpnet,
    "modernbert": _modernbert,
}
