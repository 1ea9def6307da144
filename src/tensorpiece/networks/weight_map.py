"""The weight map: where a checkpoint keeps each of our blocks.

Loading, `save_pretrained` and LoRA's targets all follow it. Checkpoints are laid out as PyTorch does it.
"""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tensorpiece.networks.blocks.base import Block
from tensorpiece.networks.blocks.convolution import Convolution
from tensorpiece.networks.blocks.linear import Linear

_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)")
# Weights that lie in no module, and are stored as one row.
_BARE_ROWS = ("final_logits_bias",)


class Module(NamedTuple):
    """One of a checkpoint's modules, and which outputs of our block it makes."""

    name: str
    start: int
    stop: int


@dataclass(frozen=True)
class WeightMap:
    # Our block -> the checkpoint's module. `{}` stands for a layer's number. A `Linear` with several parts has a module
    # for each, unless the checkpoint has them as one too.
    modules: Mapping[str, str | tuple[str, ...]]
    # A weight's name -> the other names that checkpoints use for it, such as those of weights that are tied to it.
    other_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Kernels are stored as `[outputs, inputs]`. With this, the network's are stored the other way round.
    inputs_first: bool = False
    # The endings of names within layers that are no weights, or that transformers doesn't use either.
    unused: tuple[str, ...] = ()

    def extended(
        self, modules: Mapping[str, str | tuple[str, ...]], other_names: Mapping[str, tuple[str, ...]] | None = None
    ) -> "WeightMap":
        other_names = {**self.other_names, **(other_names or {})}
        return dataclasses.replace(self, modules={**self.modules, **modules}, other_names=other_names)

    def _templates(self, block: Block) -> str | tuple[str, ...]:
        return self.modules.get(block.name) or self.modules[_NUMBER.sub("{}", block.name)]

    def layer_prefixes(self, block: Block) -> set[str]:
        """What the checkpoint's names for all layers begin with, if the block is in a layer."""
        templates = self._templates(block)
        template = templates if isinstance(templates, str) else templates[0]
        return {template.partition("{}")[0]} if "{}" in template else set()

    def modules_of(self, block: Block) -> list[Module]:
        templates = self._templates(block)
        numbers = _NUMBER.findall(block.name)
        if isinstance(templates, str):
            return [Module(templates.format(*numbers), 0, getattr(block, "outputs", 0))]
        assert isinstance(block, Linear)
        ends = np.cumsum(list(block.parts.values())).tolist()
        names = [template.format(*numbers) for template in templates]
        return [Module(*module) for module in zip(names, [0, *ends[:-1]], ends, strict=True)]

    def weight_names(self, block: Block, key: str) -> list[str]:
        """The checkpoint's names for one of the block's variables: one for each module."""
        suffix = "bias" if key == "bias" else "weight"
        return [name if name in _BARE_ROWS else f"{name}.{suffix}" for name, _, _ in self.modules_of(block)]

    def read(self, block: Block, key: str, stored: Callable[[str, tuple[int, ...]], np.ndarray]) -> np.ndarray:
        """A variable's value, from `stored(name, shape)` of each module."""
        parts = []
        for name, module in zip(self.weight_names(block, key), self.modules_of(block), strict=True):
            part = stored(name, self._stored_shape(block, key, module))
            if key == "kernel" and not self._is_inputs_first(block):
                part = part.T.reshape(-1, module.stop - module.start)
            parts.append(part.reshape(-1) if key == "bias" else part)
        return np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]

    def written(self, block: Block, key: str, value: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """The reverse of `read`: the checkpoint's weights for a variable's value."""
        for name, module in zip(self.weight_names(block, key), self.modules_of(block), strict=True):
            shape = self._stored_shape(block, key, module)
            part = value[..., module.start : module.stop] if isinstance(block, Linear) else value
            if key == "kernel" and not self._is_inputs_first(block):
                yield name, part.reshape(shape[::-1]).T
            else:
                yield name, part.reshape(shape)

    def pattern(self) -> re.Pattern[str]:
        """Matches the name of any weight that the map knows, with any number for a layer."""
        names = [name for names in self.modules.values() for name in ([names] if isinstance(names, str) else names)]
        weights = [name if name in _BARE_ROWS else re.escape(name) + r"\.(weight|bias)" for name in names]
        weights += [re.escape(name) for names in self.other_names.values() for name in names]
        return re.compile("|".join(weights).replace(r"\{\}", r"\d+"))

    def other_names_of(self, name: str) -> list[str]:
        numbers = _NUMBER.findall(name)
        return [other.format(*numbers) for other in self.other_names.get(_NUMBER.sub("{}", name), ())]

    def _stored_shape(self, block: Block, key: str, module: Module) -> tuple[int, ...]:
        if not isinstance(block, Linear):
            shape = block.declared[key].shape
            return (1, *shape) if module.name in _BARE_ROWS else shape
        outputs = module.stop - module.start
        if key == "bias":
            return (outputs,)
        if isinstance(block, Convolution):
            return outputs, block.inputs // block.taps, block.taps
        return (block.inputs, outputs) if self._is_inputs_first(block) else (outputs, block.inputs)

    def _is_inputs_first(self, block: Block) -> bool:
        return self.inputs_first and not block.name.startswith("head.")
