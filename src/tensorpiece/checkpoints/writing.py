"""Writes a model as a Hugging Face checkpoint, or its LoRA as an adapter of PEFT."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from tensorpiece.checkpoints import adapters, tokenizer_files
from tensorpiece.checkpoints.origin import Origin
from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.checkpoints.weights import WEIGHT_FILES
from tensorpiece.common import files
from tensorpiece.common.staging import staged
from tensorpiece.common.types import Json
from tensorpiece.networks import lora
from tensorpiece.networks.backbone import Backbone
from tensorpiece.networks.heads import GENERATION, MASKED
from tensorpiece.tokenizer.loading.reference import OUR_SETTINGS, read_reference
from tensorpiece.tokenizer.loading.writing import (
    STALE_TOKENIZER_FILES,
    is_same,
    write_tokenizer,
    write_tokenizer_config,
)
from tensorpiece.tokenizer.options import Options
from tensorpiece.tokenizer.spec import Spec

SENTENCE_CONFIGS = tuple(
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
# Settings of an earlier checkpoint in the same folder, which would be read as part of the new one.
STALE_FILES = (
    *STALE_TOKENIZER_FILES,
    *("generation_config.json", "modules.json", "config_sentence_transformers.json", *SENTENCE_CONFIGS),
    *(adapters.ADAPTER_CONFIG, adapters.HEAD_CONFIG),
)
# What the checkpoint said of itself, and is no longer so.
FIELDS_OF_THE_FILES = ("_name_or_path", "torch_dtype", "transformers_weights")
_STALE_FIELDS = (
    *FIELDS_OF_THE_FILES,
    *(OUR_SETTINGS, "id2label", "label2id", "num_labels", "_num_labels", "problem_type"),
    *("integer_labels", "sentence_transformers", "sbert_ce_default_activation_function"),
)


class Contents(NamedTuple):
    """What a checkpoint is written from."""

    backbone: Backbone
    origin: Origin
    spec: Spec
    options: Options
    task: str = ""
    head: Iterable[tuple[str, np.ndarray]] = ()  # Its weights, by their names in a checkpoint.
    head_config: Mapping[str, Any] | None = None  # What config.json says of it.


def staged_checkpoint(folder: str | os.PathLike[str]) -> contextlib.AbstractContextManager[Path]:
    # The oldest BERT checkpoints don't name their family.
    files.refuse_other_config(folder, "a checkpoint", "model_type", "type_vocab_size")
    return staged(folder, "config.json", STALE_FILES)


@contextlib.contextmanager
def writing_checkpoint(folder: str | os.PathLike[str], contents: Contents) -> Iterator[Path]:
    """Writes the checkpoint into a new folder and yields that, for more files. They then all go into `folder`."""
    backbone = contents.backbone
    network = contents.backbone.network
    backbone.require_floats("save_pretrained")
    prefix = _prefix(contents)
    weights = {prefix + name: value for name, value in backbone.checkpoint_weights()} | dict(contents.head)
    config = {
        name: value for name, value in json.loads(contents.origin.config_json).items() if name not in _STALE_FIELDS
    }
    config |= {"architectures": [network.architecture(contents.task)], "vocab_size": network.embedding.rows}
    with staged_checkpoint(folder) as new:
        write_weights(new / "model.safetensors", weights)
        write_json(new / "config.json", config | {"dtype": "float32"} | dict(contents.head_config or {}))
        if contents.origin.generation_json is not None:
            write_json(new / "generation_config.json", json.loads(contents.origin.generation_json))
        _write_tokenizer(new, contents)
        if files.is_file(earlier_adapter := files.joined(folder, adapters.ADAPTER_CONFIG)):
            # Under its own name it would be applied to the new weights. Its weights stay, so it is kept too.
            (new / f"{adapters.ADAPTER_CONFIG}.replaced").write_bytes(files.read_bytes(earlier_adapter))
        yield new


@contextlib.contextmanager
def writing_adapter(folder: str | os.PathLike[str], contents: Contents, base: str | None) -> Iterator[Path]:
    """The same for an adapter. `base` is its base's name, if that isn't where the model was loaded from."""
    backbone = contents.backbone
    network = contents.backbone.network
    origin = contents.origin
    if backbone.lora is None:
        raise ValueError("This model has no adapter. Call `enable_lora` before training, or use `save_pretrained`.")
    revision = origin.revision if base is None else None
    base = origin.source if base is None else os.fspath(base)
    if base is None:
        raise ValueError(
            "This model doesn't know which checkpoint it came from: a saved file keeps no folder's path. "
            "Name it: `base=...`."
        )
    if any(
        files.is_file(files.joined(folder, name + ending)) for name in WEIGHT_FILES for ending in ("", ".index.json")
    ):
        raise ValueError(f"{folder} holds a whole model, to which the adapter would be applied. Name another folder.")

    prefix = _prefix(contents)
    own = _changed_weights(contents, Pretrained(base, {**origin.hub_arguments, "revision": revision}), prefix)
    weights = {prefix + name: value for name, value in lora.adapter_weights(backbone.weights, network.weight_map)} | own
    embedding = prefix + network.weight_map.weight_names(network.embedding, "embeddings")[0]
    settings = {
        "r": backbone.lora.rank,
        "lora_alpha": backbone.lora.alpha,
        "target_modules": backbone.lora.modules,
        "modules_to_save": _modules_to_save(own.keys() - {embedding}) or None,
        "fan_in_fan_out": network.weight_map.inputs_first,
    }
    task_type = adapters.TASK_TYPES.get(contents.task) if contents.task else "FEATURE_EXTRACTION"
    if contents.task == GENERATION:
        task_type = "CAUSAL_LM" if network.decoder is network.body else "SEQ_2_SEQ_LM"
    with staged(folder, adapters.ADAPTER_CONFIG, STALE_FILES) as new:
        write_weights(
            new / adapters.ADAPTER_WEIGHTS, {adapters.KEY_PREFIX + name: value for name, value in weights.items()}
        )
        write_json(new / adapters.ADAPTER_CONFIG, adapters.adapter_config(base, revision, task_type, settings))
        if contents.head_config:
            write_json(new / adapters.HEAD_CONFIG, {"problem_type": None} | dict(contents.head_config))
        _write_tokenizer(new, contents)
        yield new


def write_weights(path: Path, weights: Mapping[str, np.ndarray]) -> None:
    path.touch()
    usual_mode = path.stat().st_mode
    contiguous = {name: np.ascontiguousarray(value) for name, value in weights.items()}
    safetensors.numpy.save_file(contiguous, path, {"format": "pt"})
    with contextlib.suppress(OSError):  # Some mounts have no modes.
        path.chmod(usual_mode)  # safetensors writes a file that only its owner can read.


def write_json(path: Path, content: Json | list[Json]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _prefix(contents: Contents) -> str:
    prefix = contents.backbone.network.prefix
    return f"{prefix}." if contents.task and prefix else ""


def _changed_weights(contents: Contents, base: Pretrained, prefix: str) -> dict[str, np.ndarray]:
    """The weights that an adapter must hold whole: the head's, a new pooler, and an embedding that has grown."""

    def is_the_bases(name: str, value: np.ndarray) -> bool:
        names = [name, *base.network.weight_map.other_names_of(name)]
        if name == base.embedding_names[0]:
            names += base.output_layer_names
        return any(np.array_equal(base.stored[each].astype(np.float32), value) for each in names if each in base.stored)

    backbone = contents.backbone
    changed = {}
    for block in backbone.weights.blocks:
        for key in block.declared:
            unmerged = np.asarray(block.variables[key].numpy(), np.float32)
            for name, value in backbone.network.weight_map.written(block, key, unmerged):
                if block.name == "pooler" and not base.has_pooler:
                    changed[prefix + name] = value
                elif block is backbone.network.embedding and len(value) > base.network.embedding.rows:
                    changed[prefix + name] = value  # PEFT does so too after `resize_token_embeddings`.
                elif not is_the_bases(name, value):
                    raise ValueError(
                        f"This model's {name} differs from that of {base.name}, so an adapter for that base would give "
                        "other answers. Use `save_pretrained`, or name the right checkpoint with `base=...`."
                    )
    head = dict(contents.head)
    is_for_labels = contents.task in adapters.TASK_TYPES
    # BART's bias for each token is no part of a module, and never trains.
    if is_for_labels or not all(is_the_bases(name, value) for name, value in head.items() if "." in name):
        changed |= head
    return changed | _tied_weights(contents, changed)


def _tied_weights(contents: Contents, held: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """PEFT wants every weight of a module that it holds whole. So a tied output layer in one is written out too."""
    if contents.task != MASKED:
        return {}
    head = contents.backbone.network.heads[MASKED]
    if not any(f"{head.output}.".startswith(f"{module}.") for module in _modules_to_save(held)):
        return {}
    embedding = contents.backbone.network.embedding.variables["embeddings"]
    tied = {f"{head.output}.weight": np.asarray(embedding.numpy(), np.float32)}
    if head.output_bias:
        tied[f"{head.output}.bias"] = held[f"{head.output_bias}.bias"]
    return {name: value for name, value in tied.items() if name not in held}


def _modules_to_save(weight_names: Iterable[str]) -> list[str]:
    """PEFT wraps these weights' modules whole, so none may lie inside another. It always wraps "classifier"."""
    modules = {name.rpartition(".")[0] for name in weight_names}
    modules = {"classifier" if name.startswith("classifier.") else name for name in modules if name}
    return sorted(name for name in modules if not any(name.startswith(f"{other}.") for other in modules))


def _write_tokenizer(folder: Path, contents: Contents) -> None:
    """As the checkpoint's own class of tokenizer, if it is that one with any added tokens."""
    tokenizer = tokenizer_files.restore(contents.origin.tokenizer_files, contents.spec)
    if not is_same(read_reference(tokenizer).spec, contents.spec):
        write_tokenizer(folder, contents.spec, contents.options)
        return
    tokenizer.save_pretrained(folder)
    config = json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8"))
    write_tokenizer_config(folder, tokenizer_files.without_paths(config), contents.spec, contents.options)
