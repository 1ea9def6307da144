"""Loads the network of a BERT or DistilBERT checkpoint as a keras-hub backbone."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

# Settings that keras-hub's networks fix, and would otherwise ignore without a word.
_FIXED_SETTINGS = {
    "model_type": ("bert", "distilbert"),
    "hidden_act": ("gelu", "gelu_new", "gelu_pytorch_tanh"),
    "activation": ("gelu",),
    "position_embedding_type": ("absolute",),
    "is_decoder": (False,),
}


def import_keras_hub() -> Any:
    try:
        import keras_hub
    except ImportError as error:
        raise ImportError(
            "BertEncoder needs keras-hub and a Keras that suits it. Install the extra `tensorpiece[encoder]`: "
            f'in a clone of tensorpiece, run `pip install ".[encoder]"`. ({error})'
        ) from error
    return keras_hub


def load_backbone(
    name_or_folder: str | os.PathLike[str], hub_arguments: dict[str, Any], dtype: Any
) -> tuple[Any, bool]:
    """The backbone, and whether the checkpoint has a pooler."""
    keras_hub = import_keras_hub()
    import safetensors.numpy
    from transformers.utils import cached_file

    name = os.fspath(name_or_folder)
    config_path = Path(cached_file(name, "config.json", **hub_arguments))
    config = json.loads(config_path.read_text(encoding="utf-8-sig"))
    for setting, supported in _FIXED_SETTINGS.items():
        if config.get(setting, supported[0]) not in supported:
            raise ValueError(
                f"BertEncoder loads BERT and DistilBERT checkpoints with {setting} in {supported}. "
                f"{name} has {setting}={config[setting]!r}. `Tokenizer` may still load its tokenizer."
            )
    weights_path = Path(cached_file(name, "model.safetensors", **hub_arguments))
    with safetensors.safe_open(weights_path, "np") as weights:
        has_pooler = any(key.endswith("pooler.dense.weight") for key in list(weights.keys()))

    with tempfile.TemporaryDirectory() as folder:
        # keras-hub takes no Hub arguments, so it is shown just the two files.
        Path(folder, "config.json").write_text(json.dumps({"model_type": "bert"} | config))
        if has_pooler or config.get("model_type") == "distilbert":
            Path(folder, "model.safetensors").symlink_to(weights_path.resolve())
        else:
            # keras-hub's BERT always has a pooler, so it gets one that is never used.
            size = config["hidden_size"]
            unused = {
                "pooler.dense.weight": np.zeros((size, size), "f"),
                "pooler.dense.bias": np.zeros(size, "f"),
            }
            safetensors.numpy.save_file(
                safetensors.numpy.load_file(weights_path) | unused, Path(folder, "model.safetensors")
            )
        overrides = {} if dtype is None else {"dtype": dtype}
        if "type_vocab_size" in config and config.get("model_type") != "distilbert":
            overrides["num_segments"] = config["type_vocab_size"]
        return keras_hub.models.Backbone.from_preset(folder, **overrides), has_pooler
