"""Takes a layer's config from each format to the next. It works on plain JSON, and never changes."""

import json
from typing import Any

from tensorpiece.common.compression import compress, decompress
from tensorpiece.common.types import Json


def _from_format_1(config: Json) -> Json:
    if "spec" in config:
        # Format 1 had no limit on a word.
        return config | {"spec": compress(_pipeline(**decompress(config["spec"]))), "max_word_bytes": 2**31 - 1}
    if "backbone" in config:
        return config | {"frozen": None}
    return config | {"per_example": [], "per_token": []} if "padding" in config else config


def _pipeline(
    unknown_id: int, wordpiece: Json | None, unigram: Json | None, normalizer: Json, decoding: Json, **unchanged: Any
) -> Json:
    """A spec of format 1 was WordPiece or Unigram, each with its own way to split and to join."""
    whitespace = unchanged["whitespace"]
    if wordpiece is not None and unigram is None:
        model = {"kind": "WordPiece", "prefix": wordpiece["prefix"], "max_word_length": wordpiece["max_word_length"]}
        splitters = [{"kind": "BertPreTokenizer", "whitespace": whitespace, "punctuation": wordpiece["punctuation"]}]
        joiner = {"kind": "WordPiece", "prefix": wordpiece["prefix"], "cleans": decoding["cleans_tokens"]}
    elif unigram is not None and wordpiece is None:
        model = {"kind": "Unigram", "scores": unigram["scores"]}
        marking = {"kind": "Metaspace", "marker": unigram["word_marker"], "prepend": "always", "split": True}
        splitters = [{"kind": "WhitespaceSplit", "whitespace": whitespace}, marking]
        joiner = {"kind": "Metaspace", "marker": unigram["word_marker"], "drops_first": True}
    else:
        raise ValueError("it needs exactly one model")
    if {type(decoding[name]) for name in ("joins_pieces", "cleans_tokens", "cleans_text")} != {bool}:
        raise TypeError("the settings for decoding are malformed")
    characters, mark_order, clusters = (normalizer[name] for name in ("characters", "mark_order", "clusters"))
    return unchanged | {
        "normalizers": [
            {"kind": "Characters", "characters": characters, "mark_order": mark_order}
            if clusters is None
            else {"kind": "Precompiled", "characters": characters, "clusters": clusters}
        ],
        "pre_tokenizers": splitters,
        "model": model | {"unknown_id": unknown_id},
        "decoders": [
            joiner if decoding["joins_pieces"] else {"kind": "Spaces"},
            *([{"kind": "Cleanup"}] if decoding["cleans_text"] else []),
        ],
    }


def _from_format_2(config: Json) -> Json:
    if "config_json" in config:  # An Encoder.
        new = {"source": None, "revision": None, "generation_json": None, "decoder": False, "lora": None, "int8": False}
        return config | new | {"frozen": {"by_position": config["frozen"]}}
    if "encoder" in config:  # A task model. Its own settings are one string of JSON.
        settings = json.loads(config["settings"])
        if "recipe" in settings:
            settings["recipe"] |= {"similarity_fn_name": None}
        if "labels" in settings:
            settings |= {"integer_labels": False}
        if "problem_type" in settings:
            settings |= {"cross_encoder": None}
        return config | {"frozen": {"by_position": config["frozen"]}, "settings": json.dumps(settings), "tied": True}
    return config


def _from_format_3(config: Json) -> Json:
    if "spec" in config:
        return config | {"spec": compress(decompress(config["spec"]) | {"reference_files": None})}
    # The layers behind an encoder were trained without its mask.
    if "backbone" in config:
        return config | {"keras_mask": False}
    if "config_json" in config:
        return config | {"keras_mask": False, "output_attentions": False, "output": None, "pretrained": True}
    if "encoder" in config and "chat" in (settings := json.loads(config["settings"])):
        return config | {"settings": json.dumps(_generator_from_format_3(settings, config["encoder"]))}
    return config


def _generator_from_format_3(settings: Json, encoder: Json) -> Json:
    """A generator cut sources and targets alike, and T5's targets at 512 tokens. An answer followed its prompt."""
    tokenizer = encoder["config"]["tokenizer"]["config"]
    is_t5 = json.loads(encoder["config"]["config_json"])["model_type"] in ("t5", "mt5")
    chat = settings["chat"]
    if chat is not None:
        chat |= {
            "answer": {
                "before": chat["after"],
                "after": chat.pop("closing"),
                "strips_left": "",
                "strips_right": "",
                "rewrites": [],
            }
        }
    return {
        "chat": chat,
        "max_source_length": tokenizer["max_length"],
        "truncates_sources": bool(tokenizer["truncation"]),
        "max_target_length": tokenizer["max_target_length"] or (512 if is_t5 else None),
        "truncates_targets": bool(tokenizer["truncation"]),
    }


def _from_format_4(config: Json) -> Json:
    # A Functional model finds an encoder's outputs by their positions, so a stored one must get no further outputs.
    if "config_json" in config:
        return config | {"token_outputs": False}
    return config


def _from_format_5(config: Json) -> Json:
    if "input_dim" in config:  # A TokenEmbedding.
        return config | {"embeddings_initializer": "uniform"}
    return config


MIGRATIONS = {1: _from_format_1, 2: _from_format_2, 3: _from_format_3, 4: _from_format_4, 5: _from_format_5}
