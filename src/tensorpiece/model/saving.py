"""Saving and loading in which a failure changes nothing."""

import contextlib
import glob
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeGuard

import keras

from tensorpiece.common import files, internals, notices
from tensorpiece.common.files import Location
from tensorpiece.common.staging import staged, staged_file

# What `save(zipped=False)` writes.
_UNZIPPED = ("config.json", "metadata.json", "model.weights.h5", "assets")


def write_whole(
    write: Callable[[Any], None],
    target: Location | BinaryIO,
    overwrite: bool,
    is_folder: bool = False,
    is_sharded: bool = False,
) -> None:
    """Lets one of Keras's writers `write` to a staged path. Open files and the Hub are left to Keras."""
    if not _is_path(target):
        write(target)
        return
    path = files.resolved(target)
    if not overwrite and (files.is_file(path) or files.is_folder(path)) and not internals.ask_to_overwrite(path):
        return
    parent = os.path.dirname(path)
    if not (is_folder or files.is_address(path) or os.path.isdir(parent or ".")):
        raise FileNotFoundError(f"Can't write {path}: there is no folder {parent}. Make it first.")
    staging: contextlib.AbstractContextManager[Path]
    if is_folder:
        if path.endswith(".keras"):
            raise ValueError(f"With `zipped=False`, the path names a folder, and can't end in `.keras`: {path}")
        files.refuse_other_config(path, "a Keras model", "class_name")
        staging = staged(path, "config.json")
    elif is_sharded:
        index = os.path.splitext(path)[0] + ".json"
        staging = staged_file(path, map(glob.escape, _shards(index)), main=os.path.basename(index))
    else:
        staging = staged_file(path)
    with staging as new:
        write(new)


@contextlib.contextmanager
def readable_weights(source: Location) -> Iterator[Location]:
    """What Keras's reader takes for them. At an address, it would fetch an index without its shards."""
    if not _is_path(source):
        yield source
    elif not os.fspath(source).endswith(".json"):
        yield files.resolved(source)
    else:
        index = files.resolved(source)
        folder, name = os.path.split(index)
        notices.require_whole(folder, name)
        with files.on_this_machine(folder, {name, *_shards(index)}) as local:
            yield os.path.join(local, name)


def _readable_model(folder: Location) -> contextlib.AbstractContextManager[str]:
    """The same for a folder from `save(zipped=False)`. Keras's reader opens only local files."""
    notices.require_whole(os.fspath(folder), "config.json")
    return files.on_this_machine(os.fspath(folder), _UNZIPPED)


def _is_path(value: object) -> TypeGuard[Location]:
    return isinstance(value, str | os.PathLike) and not os.fspath(value).startswith("hf://")


def _shards(index: str) -> Iterator[str]:
    """The shards that an index lists. It is read only when they are asked for, which for a write is in its turn."""
    if files.is_file(index) and not notices.read(index):
        for names in json.loads(files.read_bytes(index))["weight_map"].values():
            yield from map(os.path.basename, [names] if isinstance(names, str) else names)


@contextlib.contextmanager
def restoring_on_failure(model: keras.Model) -> Iterator[None]:
    """Keras loads layer by layer, and raises only after the last."""
    variables = [*model.weights, *getattr(getattr(model, "optimizer", None), "variables", ())]
    values = [variable.numpy() for variable in variables]
    try:
        yield
    except BaseException:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        raise


internals.load_unzipped_models_from(_readable_model)
