"""Loads the network of a BERT or DistilBERT checkpoint as a keras-hub backbone."""

import json
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import keras
import numpy as np
import safetensors.numpy

from tensorpiece.checkpoints.weights import StoredWeights
from tensorpiece.common.checkpoint import Checkpoint

# Settings that keras-hub's networks fix, and would otherwise ignore without a word.
_FIXED_SETTINGS = {
    "model_type": ("bert", "distilbert"),
    "hidden_act": ("gelu", "gelu_new", "gelu_pytorch_tanh"),
    "activation": ("gelu",),
    "position_embedding_type": ("absolute",),
    "is_decoder": (False,),
}


def import_keras_hub() -> ModuleType:
    try:
        import keras_hub
    except ImportError as error:
        raise ImportError(
            "BertEncoder needs keras-hub and a Keras that suits it. Install the extra `tensorpiece[encoder]`: "
            f'in a clone of tensorpiece, run `pip install ".[encoder]"`. ({error})'
        ) from error
    return keras_hub


def load_backbone(checkpoint: Checkpoint, dtype: str | keras.DTypePolicy | None) -> tuple[Any, bool]:
    """The backbone, and whether the checkpoint has a pooler."""
    keras_hub = import_keras_hub()
    config = checkpoint.config()
    for setting, supported in _FIXED_SETTINGS.items():
        if config.get(setting, supported[0]) not in supported:
            raise ValueError(
                f"BertEncoder loads BERT and DistilBERT checkpoints with {setting} in {supported}. "
                f"{checkpoint.name} has {setting}={config[setting]!r}. `Tokenizer` may still load its tokenizer."
            )
    family = config.get("model_type", "bert")
    stored = StoredWeights().open(checkpoint, family)
    has_pooler = "pooler.dense.weight" in stored
    # keras-hub wants one file, a prefix for DistilBERT, and for BERT a pooler even if it is never used.
    weights = {f"{family}.{name}": stored[name].astype("f", copy=False) for name in stored}
    if family == "bert" and not has_pooler:
        size = config["hidden_size"]
        weights["bert.pooler.dense.weight"] = np.zeros((size, size), "f")
        weights["bert.pooler.dense.bias"] = np.zeros(size, "f")
    overrides = {} if dtype is None else {"dtype": dtype}
    if "type_vocab_size" in config and family == "bert":
        overrides["num_segments"] = config["type_vocab_size"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config | {"model_type": family}))
        safetensors.numpy.save_file(weights, Path(folder, "model.safetensors"))
        del weights
        return keras_hub.models.Backbone.from_preset(folder, **overrides), has_pooler
