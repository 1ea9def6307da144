"""Writes a model as a Hugging Face checkpoint."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tensorpiece.layers.base import definition_of
from tensorpiece.layers.encoder import Encoder, insides
from tensorpiece.loading import tokenizer_files

# What the checkpoint said of itself, and is no longer so.
_STALE = ("_name_or_path", "torch_dtype", "id2label", "label2id", "num_labels", "_num_labels", "problem_type")


def write_checkpoint(
    folder: str | os.PathLike[str],
    encoder: Encoder,
    task: str | None = None,
    head: Iterable[tuple[str, np.ndarray]] = (),
    settings: Mapping[str, Any] | None = None,
) -> None:
    network, origin = insides(encoder)
    spec, options = definition_of(encoder.tokenizer)
    tokenizer = tokenizer_files.restore(origin.tokenizer_files, spec)
    if not tokenizer_files.is_same(tokenizer, spec):
        raise ValueError(
            "This model's tokenizer differs from its checkpoint's in more than added tokens, so it can't be written. "
            "Save that tokenizer into the checkpoint's folder, and load the model from there."
        )
    tokenizer.model_max_length, tokenizer.truncation_side = options.max_length, options.truncation_side
    tokenizer.init_kwargs["truncation_side"] = options.truncation_side

    prefix = f"{network.settings.prefix}." if task else ""
    weights = {prefix + name: value for name, value in network.stored()} | dict(head)
    config = {name: value for name, value in json.loads(origin.config_json).items() if name not in _STALE}
    config |= {
        "architectures": [network.settings.class_name + (f"For{task}" if task else "Model")],
        "vocab_size": network.embeddings.words.table.shape[0],
        "dtype": "float32",
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    contiguous = {name: np.ascontiguousarray(value) for name, value in weights.items()}
    safetensors.numpy.save_file(contiguous, Path(folder, "model.safetensors"), {"format": "pt"})
    write_json(Path(folder, "config.json"), config | dict(settings or {}))
    tokenizer.save_pretrained(folder)


def write_json(path: Path, content: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
