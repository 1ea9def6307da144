"""Tiny networks of each family, whose weights follow from their names. It needs neither TensorFlow nor PyTorch."""

import json
import string
import zlib

import numpy as np
import safetensors.numpy
import tokenizers

TOKENS = [
    "[CLS]",
    "[PAD]",
    "[SEP]",
    "[UNK]",
    "[MASK]",
    *string.ascii_lowercase,
    *(f"##{c}" for c in string.ascii_lowercase),
    *".?",
]
_SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
_COMMON = {"vocab_size": len(TOKENS), "max_position_embeddings": 162, "pad_token_id": 1}
_DEBERTA = {"relative_attention": True, "pos_att_type": "p2c|c2p", "norm_rel_ebd": "layer_norm"}
CONFIGS = {
    "bert": _SIZES | {"layer_norm_eps": 1e-3},
    "distilbert": {"dim": 8, "n_layers": 2, "n_heads": 2, "hidden_dim": 12},
    "roberta": _SIZES | {"type_vocab_size": 1, "hidden_act": "gelu_new"},
    "xlm-roberta": _SIZES | {"type_vocab_size": 1, "hidden_act": "relu"},
    "mpnet": _SIZES,
    "modernbert": _SIZES | {"local_attention": 6, "classifier_pooling": "mean"},
    "albert": _SIZES | {"embedding_size": 4, "num_hidden_layers": 4, "num_hidden_groups": 2},
    "electra": _SIZES | {"embedding_size": 4},
    "camembert": _SIZES | {"type_vocab_size": 1},
    # As DeBERTa-v3 is.
    "deberta-v2": _SIZES | _DEBERTA | {"position_buckets": 16, "share_att_key": True, "position_biased_input": False},
    # With all that the large DeBERTa-v2 has, or that a config may ask for.
    "deberta-v2+convolution": _SIZES | _DEBERTA | {"conv_kernel_size": 3, "conv_act": "gelu", "embedding_size": 4},
}
CONFIGS["deberta-v2+convolution"] |= {"max_relative_positions": 12, "type_vocab_size": 2}
CONFIGS["modernbert"] |= {f"{role}_token_id": 0 for role in ("bos", "eos", "cls", "sep")}
ENCODERS = list(CONFIGS)

_T5 = {"d_model": 8, "d_kv": 6, "d_ff": 12, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
_LLAMA = _SIZES | {"hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2}
_LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_BART = {"layers": 2, "attention_heads": 2, "ffn_dim": 12}
GENERATORS = {
    "t5": _T5,
    "t5+flan": _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1},
    "mt5": _T5 | {"decoder_start_token_id": 4},
    "bart": {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in _BART.items()}
    | {"d_model": 8, "decoder_start_token_id": 2, "forced_eos_token_id": 2, "scale_embedding": True},
    "gpt2": {"n_embd": 8, "n_layer": 2, "n_head": 2, "scale_attn_by_inverse_layer_idx": True},
    "llama": _LLAMA
    | {"head_dim": 8, "rope_theta": 100.0, "rope_scaling": _LLAMA_3 | {"original_max_position_embeddings": 32}},
    "mistral": _LLAMA | {"sliding_window": 5},
    "qwen2": _LLAMA
    | {"tie_word_embeddings": True, "use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "qwen3": _LLAMA | {"head_dim": 6},
}
CONFIGS |= {family: config | {"bos_token_id": 0, "eos_token_id": 2} for family, config in GENERATORS.items()}
# A name is the family's, and after a "+" that of a variant.
CONFIGS = {name: {"model_type": name.partition("+")[0]} | _COMMON | config for name, config in CONFIGS.items()}
TASKS = ("SequenceClassification", "TokenClassification", "QuestionAnswering", "MaskedLM")
LABELS = ["O", "B-X", "I-X"]
TEXTS = ["the cat [PAD] sat", "", "a", "so long " * 23, "two words", "[MASK] is it?"]
SOURCES = ["the cat sat", "a", "so long " * 9, "two words"]
TARGETS = ["on it", "b c d e f", "so", "and more"]
# Settings of `generate`, to which `max_new_tokens=12` is added.
SEARCHES = [
    {},
    {"repetition_penalty": 1.7, "min_new_tokens": 4},
    {"no_repeat_ngram_size": 2, "eos_token_id": [2, 9, 33, 40]},
    {"num_beams": 3, "no_repeat_ngram_size": 2, "eos_token_id": [2, 9, 33, 40]},
    {
        "num_beams": 3,
        "no_repeat_ngram_size": 1,
        "eos_token_id": [2, 9, 33, 40],
        "early_stopping": True,
        "length_penalty": 2.0,
    },
    {
        "num_beams": 3,
        "repetition_penalty": 1.5,
        "eos_token_id": [2, 9, 33, 40],
        "early_stopping": "never",
        "length_penalty": 0.5,
    },
    {"num_beams": 3, "forced_bos_token_id": 7, "forced_eos_token_id": 2, "min_new_tokens": 5, "length_penalty": -1.0},
]


def weight(name, shape):
    random = np.random.RandomState(zlib.crc32(name.encode()))  # Its numbers never change.
    return (
        random.standard_normal(shape) * 0.4
        + ("norm.weight" in name.lower() or (".ln_" in name and name.endswith("weight")))
    ).astype(np.float32)


def write(folder, family, shapes, **settings):
    """A checkpoint with these weights. All families get one WordPiece tokenizer."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[family] | settings))
    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    tokenizers.BertWordPieceTokenizer(vocabulary).save(str(folder / "tokenizer.json"))
    config = {f"{role}_token": f"[{role.upper()}]" for role in ("cls", "pad", "sep", "unk", "mask")}
    config["model_input_names"] = ["input_ids", *["token_type_ids"] * (family == "bert"), "attention_mask"]
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"tokenizer_class": "BertTokenizer"}))
    weights = {name: weight(name, shape) for name, shape in shapes.items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def head_settings(task):
    labels = {"id2label": dict(enumerate(LABELS))} if "Classification" in task else {}
    return {"architectures": [f"TinyFor{task}"]} | labels
