"""A checkpoint's weights, under PyTorch's names and in its layout, read one at a time."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors

from tensorpiece.checkpoints import tf_weights
from tensorpiece.common.checkpoint import Checkpoint

# In the order in which transformers prefers them. Each may also be an index of shards.
WEIGHT_FILES = ("model.safetensors", "tf_model.h5")
_OLD_NORM_NAMES = {"gamma": "weight", "beta": "bias"}


class Entry(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]


class StoredWeights(Mapping[str, np.ndarray]):
    """The weights in one file or several. It is empty until `open`."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.are_from_tensorflow = False

    def open(
        self,
        checkpoint: Checkpoint,
        prefix: str,
        folder: str = "",
        known: re.Pattern[str] | None = None,
        name: str | None = None,
    ) -> Self:
        """Lists the weights by their names less the family's `prefix`.

        Args:
            known: Matches the names that the family has. They are looked for in the paths of TensorFlow's weights.
            name: The file or the index of shards, if config.json names one.
        """
        paths = weight_files(checkpoint, folder) if name is None else _named_files(checkpoint, name)
        if not paths:
            checkpoint.refuse_tensorflow_1()
            raise ValueError(
                f"{checkpoint.name} has no {folder}model.safetensors and no tf_model.h5. A pickle such as "
                "pytorch_model.bin is never read, since it can run code. To convert one, load it with transformers on "
                "PyTorch and call `save_pretrained(folder)`, which writes safetensors."
            )
        for path in paths:
            if path.suffix == ".h5":
                entries = {key: Entry(*entry) for key, entry in tf_weights.h5_entries(path).items()}
                is_from_tensorflow = True
            else:
                entries, metadata = safetensors_entries(path)
                is_from_tensorflow = metadata.get("format") == "tf"
            self.are_from_tensorflow |= is_from_tensorflow
            if is_from_tensorflow and known is None:
                raise ValueError(f"{path} is from TensorFlow. Load it with `Encoder`, or run `tensorpiece convert`.")
            for key, entry in entries.items():
                if is_from_tensorflow and known is not None:
                    key, shape, read = tf_weights.as_in_pytorch(key, *entry, known)
                    self.entries[key] = Entry(shape, read)
                else:
                    key = re.sub(r"\b(gamma|beta)$", lambda old: _OLD_NORM_NAMES[old[0]], key)
                    self.entries[key.removeprefix(f"{prefix}.")] = entry
        return self

    def __getitem__(self, name: str) -> np.ndarray:
        return self.entries[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


def safetensors_entries(path: Path) -> tuple[dict[str, Entry], dict[str, str]]:
    """The file's weights, and its metadata."""
    try:
        with safetensors.safe_open(path, "np") as file:
            shapes = {key: tuple(file.get_slice(key).get_shape()) for key in list(file.keys())}
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a whole safetensors file ({error}). Get it again.") from error
    return {key: Entry(shape, functools.partial(_read, path, key)) for key, shape in shapes.items()}, metadata


def _read(path: Path, key: str) -> np.ndarray:
    # Opened for each weight, or the pages of the whole file would stay mapped beside their copies.
    with safetensors.safe_open(path, "np") as file:
        return file.get_tensor(key)


def weight_files(checkpoint: Checkpoint, folder: str = "") -> list[Path]:
    for name in WEIGHT_FILES:
        if single := checkpoint.file(folder + name):
            return [single]
        index_name = f"{folder}{name}.index.json"
        if (index := checkpoint.json(index_name)) is not None:
            return _shards(checkpoint, folder, index_name, index)
    return []


def _named_files(checkpoint: Checkpoint, name: str) -> list[Path]:
    is_safetensors = isinstance(name, str) and name.endswith((".safetensors", ".safetensors.index.json"))
    if not is_safetensors or _is_outside(name) or not (path := checkpoint.file(name)):
        raise ValueError(
            f"config.json of {checkpoint.name} has transformers_weights={name!r}, which is no safetensors "
            "file of its own."
        )
    return _shards(checkpoint, "", name, checkpoint.json(name)) if name.endswith(".json") else [path]


def _is_outside(name: str) -> bool:
    return Path(name).is_absolute() or ".." in Path(name).parts


def _shards(checkpoint: Checkpoint, folder: str, index_name: str, index: object) -> list[Path]:
    places = index.get("weight_map") if isinstance(index, dict) else None
    if not places or not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
        raise ValueError(f"{index_name} of {checkpoint.name} has no `weight_map` that names its shards. Restore it.")
    names = sorted(set(places.values()))
    if outside := [name for name in names if _is_outside(name)]:
        raise ValueError(f"{index_name} of {checkpoint.name} points outside its folder, at {outside}. Move them in.")
    shards = {name: checkpoint.file(folder + name) for name in names}
    if missing := [name for name, path in shards.items() if path is None]:
        raise ValueError(f"{checkpoint.name} lacks {missing}, which {index_name} lists.")
    return [path for path in shards.values() if path]
