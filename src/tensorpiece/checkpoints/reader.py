"""Gives each block its weights from a checkpoint, and reports at the end all that didn't fit."""

from collections.abc import Collection, Sequence

import numpy as np

from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.checkpoints.weights import StoredWeights
from tensorpiece.networks.blocks.base import Block
from tensorpiece.networks.weight_map import WeightMap
from tensorpiece.networks.weight_store import random_weights

_MOST_SHOWN = 20


class WeightReader:
    """It reads each weight as it is asked for, so that the checkpoint is never in memory beside the network.

    Args:
        may_be_new: Blocks that are drawn afresh if the checkpoint lacks them.
        replaced: Blocks that are drawn afresh in any case.
        with_vocabulary: Blocks that have an entry for each of the config's `vocabulary` tokens. They may need more.
    """

    def __init__(
        self,
        stored: StoredWeights,
        weight_map: WeightMap,
        may_be_new: Collection[str] = (),
        replaced: Collection[str] = (),
        with_vocabulary: Collection[str] = (),
        vocabulary: int = 0,
    ) -> None:
        self._stored = stored
        self._weight_map = weight_map
        self._may_be_new = may_be_new
        self._replaced = replaced
        self._with_vocabulary = with_vocabulary
        self._vocabulary = vocabulary
        self.new: dict[str, str] = {}  # Each block that is new -> its name in a checkpoint.
        self._problems: list[str] = []
        self.asked: set[str] = set()
        self._layer_prefixes: set[str] = set()

    def __call__(self, block: Block, key: str) -> np.ndarray:
        self._layer_prefixes |= self._weight_map.layer_prefixes(block)
        return self._weight_map.read(block, key, lambda name, shape: self._read(block, key, name, shape))

    def check(self, checkpoint_name: str) -> None:
        """Raises if a weight was missing or misshapen, or if one of a layer was left over, as heads may be."""
        in_layers = [name for name in self._stored if name.startswith(tuple(self._layer_prefixes))]
        left_over = [
            name for name in in_layers if name not in self.asked and not name.endswith(self._weight_map.unused)
        ]
        problems = self._problems + [f"{name} has no place" for name in left_over]
        if len(problems) > _MOST_SHOWN:
            problems[_MOST_SHOWN:] = [f"and {len(problems) - _MOST_SHOWN} more"]
        if problems:
            raise ValueError(f"The weights of {checkpoint_name} don't fit its config.json: {'; '.join(problems)}.")

    def _read(self, block: Block, key: str, name: str, shape: tuple[int, ...]) -> np.ndarray:
        declared = block.declared[key]
        names = [name, *self._weight_map.other_names_of(name)]
        self.asked.update(names)
        found = [each for each in names if each in self._stored]
        if not found and not declared.trainable:  # A buffer, which transformers fills in too.
            return np.full(shape, declared.fill, np.float32)
        if block.name in self._replaced or (not found and block.name in self._may_be_new):
            self.new[block.name] = name.rpartition(".")[0]
            return random_weights(shape) if declared.fill is None else np.full(shape, declared.fill, np.float32)
        if not found:
            return self._failed(f"{name} is missing", shape)

        # Where a head stores both a bias and its output layer's, the latter is the one that is used.
        name = found[-1] if key == "bias" else found[0]
        axis = len(shape) - 1 if key == "bias" else 0
        stored_shape = list(shape)
        if block.name in self._with_vocabulary:
            stored_shape[axis] = self._vocabulary
        if self._stored.entries[name].shape != tuple(stored_shape):
            return self._failed(f"{name} is {self._stored.entries[name].shape}, not {tuple(stored_shape)}", shape)
        value = self._stored[name]
        if value.dtype.kind != "f" and value.dtype.name != "bfloat16":
            return self._failed(f"{name} holds {value.dtype}, not floats", shape)
        return _grown(value, shape, axis)

    def _failed(self, problem: str, shape: Sequence[int]) -> np.ndarray:
        self._problems.append(problem)
        return np.zeros(shape, np.float32)


class RandomWeights(WeightReader):
    """For `load_weights=False`. As in transformers, biases start at zero and norms at one."""

    def __init__(self, spread: float) -> None:
        super().__init__(StoredWeights(), WeightMap({}))
        self._spread = spread

    def __call__(self, block: Block, key: str) -> np.ndarray:
        shape, fill, _ = block.declared[key]
        return random_weights(shape, self._spread) if fill is None else np.full(shape, fill, np.float32)


def reader_for(
    pretrained: Pretrained,
    head: WeightMap | None = None,
    may_be_new: Collection[str] = (),
    replaced: Collection[str] = (),
    scores_vocabulary: bool = False,
) -> WeightReader:
    """A reader for the checkpoint's network, and for a head on it."""
    if not pretrained.loads_weights:
        return RandomWeights(pretrained.config.get("initializer_range", 0.02))
    network = pretrained.network
    stored = pretrained.stored
    embedding, *others = pretrained.embedding_names
    present = [name for name in (embedding, *others) if name in stored]
    for name in present[1:]:
        if not np.array_equal(stored[present[0]], stored[name]):
            raise ValueError(
                f"tensorpiece has one embedding, and in {pretrained.name} {name} differs from {present[0]}."
            )
    if network.is_tied(False):  # Of two weights that are one, a file may have only the other name.
        others += pretrained.output_layer_names
    head = head or WeightMap({})
    weight_map = network.weight_map.extended(head.modules, {**head.other_names, embedding: tuple(others)})
    with_vocabulary = [network.embedding.name]
    if scores_vocabulary:
        with_vocabulary += ["head.output", "head.output_bias"]
    return WeightReader(stored, weight_map, may_be_new, replaced, with_vocabulary, network.embedding.rows)


def _grown(values: np.ndarray, shape: tuple[int, ...], axis: int) -> np.ndarray:
    """Entries for added tokens start near the mean of the others."""
    if values.shape == shape:
        return values
    new_shape = list(shape)
    new_shape[axis] -= values.shape[axis]
    new = values.mean(axis, np.float32, keepdims=True) + random_weights(tuple(new_shape))
    return np.concatenate([values, new.astype(values.dtype)], axis)
