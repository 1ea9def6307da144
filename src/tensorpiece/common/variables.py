"""Stores weights and an optimizer's slots by name, and reads those that format 2 stored by position."""

import functools
import json
import re
import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from tensorpiece.common import internals
from tensorpiece.common.types import Store

_METADATA = "meaning"
_REFUSALS: weakref.WeakKeyDictionary[keras.layers.Layer, str] = weakref.WeakKeyDictionary()
# A block's name -> where format 2 kept it, below the layer that owns it. It never changes.
_FORMAT_2_BLOCKS = {
    "embeddings.word": "_network/embeddings/words",
    "embeddings.position": "_network/embeddings/positions",
    "embeddings.token_type": "_network/embeddings/types",
    "embeddings.relative_bias": "_network/embeddings/distances",
    "embeddings.norm": "_network/embeddings/norm",
    "layers.N.attention.qkv": "_network/blocks/block{}/projections",
    "layers.N.attention.output": "_network/blocks/block{}/attention_output",
    "layers.N.attention_norm": "_network/blocks/block{}/attention_norm",
    "layers.N.mlp.up": "_network/blocks/block{}/expansion",
    "layers.N.mlp.down": "_network/blocks/block{}/contraction",
    "layers.N.mlp_norm": "_network/blocks/block{}/feed_forward_norm",
    "final_norm": "_network/final_norm",
    "pooler": "_network/pooler",
    "head.dense": "layers/head/dense",
    "head.norm": "layers/head/norm",
    "head.output": "layers/head/scorer",
    "head.output_bias": "layers/head/token_bias",
    "head.dense.N": "layers/dense{}",
}


def save_by_name(
    variables: Mapping[str, keras.Variable], store: Store, metadata: Mapping[str, Any] | None = None
) -> None:
    """`metadata` has the settings under which the same weights would give other answers, such as the labels."""
    for name, variable in variables.items():
        store[name] = variable
    if metadata:
        store[_METADATA] = np.frombuffer(json.dumps(metadata).encode(), np.uint8)


def load_by_name(
    owner: keras.layers.Layer, variables: Mapping[str, keras.Variable], store: Store, metadata: Mapping[str, Any]
) -> None:
    """It checks all before it changes any."""
    earlier_refusal = _REFUSALS.pop(owner, None)
    try:
        _load(variables, store, metadata)
    except ValueError as error:
        # Keras tries a layer that failed again at its other paths, where nothing is stored, and reports the last try.
        _REFUSALS[owner] = earlier_refusal if earlier_refusal and not store.keys() else str(error)
        raise ValueError(_REFUSALS[owner]) from None


def _load(variables: Mapping[str, keras.Variable], store: Store, metadata: Mapping[str, Any]) -> None:
    stored = set(store.keys()) - {_METADATA}
    if variables and not stored:
        _load_format_2(variables, store)
        return
    if stored != variables.keys():
        raise ValueError(
            f"The file's weights are not this model's. It lacks {sorted(variables.keys() - stored)[:5]}, and has "
            f"{sorted(stored - variables.keys())[:5]} beyond them. If it was saved after `enable_lora` or `quantize`, "
            "make the same call before loading it."
        )
    for name, variable in variables.items():
        if tuple(store[name].shape) != tuple(variable.shape):
            raise ValueError(f"The file's {name} has the shape {store[name].shape}, and this model's {variable.shape}.")
    if _METADATA in set(store.keys()):  # Formats before 4 don't say.
        for name, theirs in json.loads(np.asarray(store[_METADATA]).tobytes()).items():
            if name in metadata and theirs != metadata[name]:
                raise ValueError(
                    f"The file's weights are for the {name} {theirs!r:.300}, and this model has "
                    f"{metadata[name]!r:.300}, so they would give other answers. Make this model as that one was made."
                )
    for name, variable in variables.items():
        variable.assign(store[name])


def _load_format_2(variables: Mapping[str, keras.Variable], store: Any) -> None:
    owner = internals.stored_path(store)
    blocks: dict[str, list[keras.Variable]] = {}
    for name, variable in variables.items():
        blocks.setdefault(name.rpartition(".")[0], []).append(variable)
    for name, own in blocks.items():
        number = re.search(r"\d+", name)
        suffix = f"_{number[0]}" if number and number[0] != "0" else ""
        place = _FORMAT_2_BLOCKS.get(re.sub(r"\d+", "N", name), name).format(suffix)
        group = store.get(f"{owner}/{place}".lstrip("/"))
        if len(group.keys()) != len(own):
            raise ValueError(f"The file has {len(group.keys())} weights for {name}, and this model has {len(own)}.")
        for position, variable in enumerate(own):
            variable.assign(group[str(position)])


def frozen_names(frozen: list[str] | dict[str, list[bool]], names: list[str]) -> list[str]:
    """Format 2 had a flag for each sublayer, and then one for each weight. `names` are the last of those weights."""
    if not isinstance(frozen, dict):
        return frozen
    flags = frozen["by_position"][len(frozen["by_position"]) - len(names) :]
    return [name for name, is_frozen in zip(names, flags, strict=True) if is_frozen]


def store_slots_by_name(optimizer: keras.Optimizer, owner_names: tuple[str, ...]) -> None:
    """Keras stores them by position. Their names follow from those of the weights, less the layers that own those."""
    optimizer.save_own_variables = functools.partial(_save_slots, optimizer, owner_names)
    optimizer.load_own_variables = functools.partial(_load_slots, optimizer, owner_names)
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        store_slots_by_name(optimizer.inner_optimizer, owner_names)


def _slots(optimizer: keras.Optimizer, owner_names: tuple[str, ...]) -> dict[str, keras.Variable]:
    owner = "|".join(re.escape(name) for name in sorted(owner_names, key=len, reverse=True))
    slots: dict[str, keras.Variable] = {}
    for variable in optimizer.variables:
        name = re.sub(f"^({owner})_", "", variable.name)
        while name in slots:  # An optimizer that wraps another has two step counts.
            name += "_again"
        slots[name] = variable
    return slots


def _save_slots(optimizer: keras.Optimizer, owner_names: tuple[str, ...], store: Store) -> None:
    save_by_name(_slots(optimizer, owner_names), store)


def _load_slots(optimizer: keras.Optimizer, owner_names: tuple[str, ...], store: Store) -> None:
    slots = _slots(optimizer, owner_names)
    stored = set(store.keys())
    if stored == slots.keys() or (optimizer.built and stored > slots.keys()):
        for name, variable in slots.items():
            variable.assign(store[name])
    elif stored and all(name.isdigit() for name in stored):
        type(optimizer).load_own_variables(optimizer, store)
    elif "iteration" in stored and store["iteration"] > 0:  # An optimizer that never ran has no state to lose.
        warnings.warn(
            f"The weights are loaded, but not the state of the optimizer {optimizer.name!r}: it has {len(slots)} "
            f"variables, and the file has {len(stored)}. To resume training, use `keras.saving.load_model`.",
            stacklevel=2,
        )
