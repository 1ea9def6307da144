"""Rewrites a checkpoint of the TensorFlow classes for transformers 5 on PyTorch. It needs no tokenizer."""

import os
import shutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorpiece.checkpoints import tokenizer_files
from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.checkpoints.reader import reader_for
from tensorpiece.checkpoints.writing import FIELDS_OF_THE_FILES, staged_checkpoint, write_json, write_weights
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.families import compose
from tensorpiece.networks.network import Parts


def convert(
    name_or_folder: str | os.PathLike[str], folder: str | os.PathLike[str], arguments: Mapping[str, Any]
) -> None:
    pretrained = Pretrained(name_or_folder, dict(arguments))
    stored = pretrained.stored
    scope = Scope("float32")
    has_decoder = any(name.startswith("decoder.block.") for name in stored)
    network = compose(scope, pretrained.config, Parts(pooler=pretrained.has_pooler, decoder=has_decoder))
    read = reader_for(pretrained)
    prefix = f"{network.prefix}." if network.prefix else ""
    weights: dict[str, np.ndarray] = {}
    for block in scope.blocks.values():
        for key in block.declared:
            weights |= {
                prefix + name: value for name, value in network.weight_map.written(block, key, read(block, key))
            }
    read.check(pretrained.name)

    head_names = [name for name in stored if pretrained.head_map.pattern().fullmatch(name)]
    if lost := sorted(stored.keys() - read.asked - set(head_names) - set(pretrained.embedding_names)):
        lost = [name for name in lost if not name.endswith(("position_ids", *network.weight_map.unused))]
        if lost:
            raise ValueError(f"{pretrained.name} has weights that no class of transformers has, such as {lost[:3]}.")
    weights |= {
        name: stored[name] for name in head_names if name not in read.asked or name in pretrained.output_layer_names
    }
    for head in network.heads.values():
        # TensorFlow's ALBERT has both biases, and uses the output layer's. PyTorch ties them.
        if head.output_bias and f"{head.output}.bias" in weights and f"{head.output_bias}.bias" in weights:
            weights[f"{head.output_bias}.bias"] = weights[f"{head.output}.bias"]

    config = {name: value for name, value in pretrained.config.items() if name not in FIELDS_OF_THE_FILES}
    config["architectures"] = [name.removeprefix("TF") for name in config.get("architectures") or []] or None
    with staged_checkpoint(folder) as new:
        write_weights(
            new / "model.safetensors", {name: np.asarray(value, np.float32) for name, value in weights.items()}
        )
        for name in (*tokenizer_files.FILE_NAMES, "generation_config.json"):
            if path := pretrained.with_tokenizer.file(name):
                shutil.copyfile(path, new / name)
        write_json(new / "config.json", config | {"dtype": "float32"})
