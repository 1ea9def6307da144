"""Saving and loading in which a failure changes nothing."""

import contextlib
import glob
import json
import os
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeGuard

import keras
import tensorflow as tf

from tensorpiece.common import files
from tensorpiece.common.files import Location
from tensorpiece.common.internals import ask_to_overwrite
from tensorpiece.common.staging import require_whole, staged, staged_file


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
    if not overwrite and tf.io.gfile.exists(path) and not ask_to_overwrite(path):
        return
    parent = posixpath.dirname(path)
    if not (is_folder or files.is_address(path) or os.path.isdir(parent or ".")):
        raise FileNotFoundError(f"Can't write {path}: there is no folder {parent}. Make it first.")
    staging: contextlib.AbstractContextManager[Path]
    if is_folder:
        if path.endswith(".keras"):
            raise ValueError(f"With `zipped=False`, the path names a folder, and can't end in `.keras`: {path}")
        staging = staged(path, "config.json")
    elif is_sharded:
        index = posixpath.splitext(path)[0] + ".json"
        staging = staged_file(path, map(glob.escape, _shards(index)), main=posixpath.basename(index))
    else:
        staging = staged_file(path)
    with staging as new:
        write(new)


def readable(source: Location) -> Location:
    """What Keras's readers take for it. It raises if a write of several files there hasn't finished."""
    if not _is_path(source):
        return source
    path = files.resolved(source)
    require_whole(posixpath.dirname(path) or "." if path.endswith(".json") else path)
    return path


def _is_path(value: object) -> TypeGuard[Location]:
    return isinstance(value, str | os.PathLike) and not os.fspath(value).startswith("hf://")


def _shards(index: str) -> Iterator[str]:
    """The shards that an earlier index lists. It is read only when they are asked for, once the folder is whole."""
    if files.is_file(index):
        for names in json.loads(files.read_bytes(index))["weight_map"].values():
            yield from map(posixpath.basename, [names] if isinstance(names, str) else names)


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
