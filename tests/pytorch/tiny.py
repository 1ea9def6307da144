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
CONFIGS = {
    "bert": _SIZES | {"layer_norm_eps": 1e-3},
    "distilbert": {"dim": 8, "n_layers": 2, "n_heads": 2, "hidden_dim": 12},
    "roberta": _SIZES | {"type_vocab_size": 1, "hidden_act": "gelu_new"},
    "xlm-roberta": _SIZES | {"type_vocab_size": 1, "hidden_act": "relu"},
    "mpnet": _SIZES,
    "modernbert": _SIZES | {"local_attention": 6, "classifier_pooling": "mean"},
}
CONFIGS["modernbert"] |= {f"{role}_token_id": 0 for role in ("bos", "eos", "cls", "sep")}
CONFIGS = {family: {"model_type": family} | _COMMON | config for family, config in CONFIGS.items()}
TASKS = ("SequenceClassification", "TokenClassification", "QuestionAnswering", "MaskedLM")
LABELS = ["O", "B-X", "I-X"]
TEXTS = ["the cat [PAD] sat", "", "a", "so long " * 23, "two words", "[MASK] is it?"]


def weight(name, shape):
    random = np.random.RandomState(zlib.crc32(name.encode()))  # Its numbers never change.
    return (random.standard_normal(shape) * 0.4 + ("norm.weight" in name.lower())).astype(np.float32)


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
