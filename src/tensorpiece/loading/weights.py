"""Reads a checkpoint's safetensors, one weight at a time."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors

from tensorpiece.loading.checkpoint import Checkpoint

_OLD_NORM_NAMES = {"gamma": "weight", "beta": "bias"}


class StoredWeights(Mapping[str, np.ndarray]):
    """The weights in one file or several, by their names less the family's `prefix`."""

    def __init__(self, checkpoint: Checkpoint, prefix: str, folder: str = "") -> None:
        self._places: dict[str, tuple[Path, str]] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for path in _files(checkpoint, folder):
            try:
                with safetensors.safe_open(path, "np") as file:
                    for key in list(file.keys()):
                        name = re.sub(r"\b(gamma|beta)$", lambda old: _OLD_NORM_NAMES[old[0]], key)
                        name = name.removeprefix(f"{prefix}.")
                        self._places[name], self.shapes[name] = (path, key), tuple(file.get_slice(key).get_shape())
            except safetensors.SafetensorError as error:
                raise ValueError(f"{path} is not a whole safetensors file ({error}). Get it again.") from error

    def __getitem__(self, name: str) -> np.ndarray:
        path, key = self._places[name]
        # Opened for each weight, or the pages of the whole file would stay mapped beside their copies.
        with safetensors.safe_open(path, "np") as file:
            return file.get_tensor(key)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def _files(checkpoint: Checkpoint, folder: str) -> list[Path]:
    if single := checkpoint.file(f"{folder}model.safetensors"):
        return [single]
    index = checkpoint.json(f"{folder}model.safetensors.index.json")
    if index is None:
        raise ValueError(
            f"{checkpoint.name} has no {folder}model.safetensors. A pickle such as pytorch_model.bin is never read, "
            "since it can run code. To convert one, load it with transformers on PyTorch and call "
            "`save_pretrained(folder)`, which writes safetensors."
        )
    shards = {name: checkpoint.file(folder + name) for name in sorted(set(index["weight_map"].values()))}
    if missing := [name for name, path in shards.items() if path is None]:
        raise ValueError(f"{checkpoint.name} lacks {missing}, which model.safetensors.index.json lists.")
    return [path for path in shards.values() if path]
