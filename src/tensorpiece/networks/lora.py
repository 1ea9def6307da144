"""LoRA: which of a network's products it adapts, and the adapters' variables."""

import math
import numbers
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import keras
import numpy as np

from tensorpiece.common.arguments import integer
from tensorpiece.networks.blocks.convolution import Convolution
from tensorpiece.networks.blocks.linear import Linear, LoraPair
from tensorpiece.networks.weight_map import Module, WeightMap
from tensorpiece.networks.weight_store import Weights

_DEFAULT_TARGETS = ("query", "value")
_EVERY_PRODUCT = "all-linear"


class Lora(NamedTuple):
    rank: int
    alpha: float
    modules: list[str]  # By their names in the checkpoint.


class Target(NamedTuple):
    block: Linear
    module: Module
    parts: list[str]  # Our names for the module's outputs, such as "query". A fused module has several.


def possible_targets(weights: Weights, weight_map: WeightMap) -> Iterator[Target]:
    for block in weights.blocks:
        if isinstance(block, Linear) and not isinstance(block, Convolution) and block.name != "pooler":
            modules = weight_map.modules_of(block)
            for number, module in enumerate(modules):
                yield Target(block, module, list(block.parts) if len(modules) == 1 else [list(block.parts)[number]])


def plan(
    weights: Weights, weight_map: WeightMap, rank: int, alpha: float | None, targets: Iterable[str] | str | None
) -> Lora:
    """Checks the arguments of `enable_lora`. As in PEFT, a target is the end of a module's name."""
    rank = integer("rank", rank)
    if alpha is None:
        alpha = rank
    if isinstance(alpha, bool) or not isinstance(alpha, numbers.Real) or not 0 < float(alpha) < math.inf:
        raise ValueError(f"`alpha` must be a number above 0. Received: {alpha!r}")
    if isinstance(targets, str):
        targets = [targets]
    names = _DEFAULT_TARGETS if targets is None else list(targets)
    if not names:
        raise ValueError("`targets` is empty, so it names no layer. Leave it out to adapt the queries and values.")
    possible = list(possible_targets(weights, weight_map))
    chosen = set()
    for name in names:
        found = [target for target in possible if f".{target.module.name}".endswith(f".{name}")]
        found = found or [target for target in possible if name in (*target.parts, _EVERY_PRODUCT)]
        if not found:
            known = {part for target in possible for part in (*target.parts, target.module.name.rpartition(".")[2])}
            raise ValueError(
                f"The LoRA target {name!r} names no layer. Choose from {sorted(known)}, or {_EVERY_PRODUCT!r}."
            )
        chosen |= {target.module.name for target in found}
    return Lora(rank, float(alpha), [target.module.name for target in possible if target.module.name in chosen])


def attach(weights: Weights, weight_map: WeightMap, lora: Lora) -> None:
    """Adds the adapters. As in PEFT, `a` starts at random and `b` at zero, so that no output changes."""
    targets = {target.module.name: target for target in possible_targets(weights, weight_map)}
    for block, module, parts in map(targets.__getitem__, lora.modules):
        name = "_".join(parts)
        adapter = LoraPair(f"lora_a_{name}", f"lora_b_{name}", module.start, module.stop, lora.alpha / lora.rank)
        bound = block.inputs**-0.5
        first = keras.initializers.RandomUniform(-bound, bound)((block.inputs, lora.rank), "float32")
        weights.put(block, adapter.a, keras.ops.convert_to_numpy(first))
        weights.put(block, adapter.b, np.zeros((lora.rank, module.stop - module.start), np.float32))
        block.adapters.append(adapter)


def is_adapter(key: str) -> bool:
    return key.startswith("lora_")


def adapter_weights(weights: Weights, weight_map: WeightMap) -> Iterator[tuple[str, np.ndarray]]:
    """The adapters by their names in PEFT, and laid out as it has them."""
    for block, module, _ in possible_targets(weights, weight_map):
        for adapter in block.adapters:
            if adapter.start == module.start:
                yield f"{module.name}.lora_A.weight", np.asarray(block.variables[adapter.a].numpy(), np.float32).T
                yield f"{module.name}.lora_B.weight", np.asarray(block.variables[adapter.b].numpy(), np.float32).T
