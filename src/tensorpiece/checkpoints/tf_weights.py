"""Reads the weights that transformers 4 wrote from TensorFlow. Only arrays are read, so nothing in a file can run."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np

Shape = tuple[int, ...]
Read = Callable[[], np.ndarray]

_ENDINGS = {"kernel": "weight", "embeddings": "weight", "gamma": "weight", "beta": "bias"}
# HDF5 would look for a plugin to decode any other filter.
_BUILT_IN_FILTERS = (h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32)


def as_in_pytorch(path: str, shape: Shape, read: Read, known: re.Pattern[str]) -> tuple[str, Shape, Read]:
    """A weight's name, shape and reader.

    A path starts with its top layer and the model's name scope, which vary. So the name is the longest end of the path
    that the family knows:

        bert/tf_bert_model_3/bert/encoder/layer_._0/output/dense/kernel:0 -> encoder.layer.0.output.dense.weight
    """
    # "a___b" is a layer that TensorFlow calls "a" and PyTorch "b".
    cleaned = re.sub(r"[^/]*___", "", path.removesuffix(":0")).replace("_._", ".")
    *parts, last = re.split(r"[/.]", cleaned)
    parts.append(_ENDINGS.get(last, last))
    endings = (".".join(parts[start:]) for start in range(len(parts)))
    name = next((ending for ending in endings if known.fullmatch(ending)), ".".join(parts))
    if last == "kernel":
        return name, shape[::-1], lambda: read().T
    if last == "bias" and len(shape) == 2:  # GPT-2's are rows.
        return name, shape[1:], lambda: read().reshape(-1)
    return name, shape, read


def h5_entries(path: Path) -> dict[str, tuple[Shape, Read]]:
    with _opened(path) as file:
        datasets = _datasets(file, path, set())
        return {
            dataset.name: (dataset.shape or (), functools.partial(_read, path, dataset.name)) for dataset in datasets
        }


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError, RuntimeError, UnicodeError) as error:
        raise ValueError(f"{path} is not a whole HDF5 file ({error}). Get it again.") from error


def _datasets(group: h5py.Group, path: Path, seen: set[h5py.h5g.GroupID]) -> Iterator[h5py.Dataset]:
    seen.add(group.id)
    for key in group:
        if not isinstance(group.get(key, getlink=True), h5py.HardLink):
            raise _linked(path, f"{group.name}/{key}")
        item = group[key]
        if isinstance(item, h5py.Group) and item.id not in seen:
            yield from _datasets(item, path, seen)
        elif isinstance(item, h5py.Dataset):
            if item.is_virtual or item.external:
                raise _linked(path, item.name)
            settings = item.id.get_create_plist()
            if any(
                settings.get_filter(number)[0] not in _BUILT_IN_FILTERS for number in range(settings.get_nfilters())
            ):
                raise ValueError(f"{item.name} in {path} needs a plugin to be read. Save it without compression.")
            yield item


def _linked(path: Path, name: str) -> ValueError:
    return ValueError(f"{name} in {path} is a link, which could lead to another file. Links are never followed.")


def _read(path: Path, name: str) -> np.ndarray:
    with _opened(path) as file:
        return np.asarray(file[name])
