"""Files on this machine, or at any address of `tf.io.gfile`. A failed write leaves the earlier ones as they were."""

import contextlib
import os
import posixpath
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import tensorflow as tf

Location = str | os.PathLike[str]

# TensorFlow Serving reads the folders whose names are numbers, and no others.
_STAGING_PREFIX = ".writing-"
# Readers take these as the sign that a folder is whole.
_MOVED_LAST = ("saved_model.pb", "config.json", "adapter_config.json")


def is_address(location: Location) -> bool:
    """Whether this is an address such as `gs://bucket/name`, and no path of this machine."""
    name = os.fspath(location)
    if not isinstance(location, str) and re.match(r"[a-z][a-z0-9]+:/", name):
        raise ValueError(f"{name!r} looks like an address from which `Path` has dropped a slash. Pass it as a string.")
    return "://" in name


def read_bytes(location: Location) -> bytes:
    if not is_address(location):
        return Path(location).read_bytes()
    with tf.io.gfile.GFile(os.fspath(location), "rb") as file:
        return file.read()


def is_file(location: Location) -> bool:
    return tf.io.gfile.exists(os.fspath(location)) and not tf.io.gfile.isdir(os.fspath(location))


def joined(folder: Location, *names: str) -> str:
    return posixpath.join(os.fspath(folder), *names)


@contextlib.contextmanager
def staged(folder: Location, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Gives an empty folder on this machine to write into. A `folder` that is new then appears whole.

    In one that exists, the new entries replace those of the same name, and those in `stale` go. All others stay.
    """
    if is_address(folder):
        with tempfile.TemporaryDirectory() as local:
            yield Path(local)
            _upload(Path(local), os.fspath(folder).rstrip("/"), stale)
        return
    folder = Path(os.path.realpath(folder))
    if folder.is_file():
        raise NotADirectoryError(f"{folder} is a file. Name a folder.")
    # Inside the folder or beside it, so that the moves stay on one file system.
    parent = folder if folder.exists() else folder.parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=parent) as staging:
        new = Path(staging, "new")
        new.mkdir()
        yield new
        if folder.exists():
            _move_in(new, folder, Path(staging, "old"), stale)
        else:
            new.rename(folder)


@contextlib.contextmanager
def staged_file(path: Location) -> Iterator[Path]:
    """Gives a path to write to. That file then takes the place of `path`, with its permissions, in one step."""
    if is_address(path):
        folder, name = posixpath.split(os.fspath(path))
        with staged(folder) as new:
            yield new / name
        return
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Can't write {path}: there is no folder {target.parent}. Make it first.")
    with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=target.parent) as staging:
        written = Path(staging, Path(path).name)
        yield written
        if target.exists():
            shutil.copymode(target, written)
        os.replace(written, target)


def _move_in(new: Path, folder: Path, old: Path, stale: Iterable[str]) -> None:
    old.mkdir()
    with contextlib.ExitStack() as undo:

        def move(source: Path, destination: Path) -> None:
            source.rename(destination)
            undo.callback(destination.rename, source)

        names = [entry.name for entry in new.iterdir()]
        for name in {*names, *stale}:
            if os.path.lexists(folder / name):
                move(folder / name, old / name)
        for name in sorted(names, key=lambda name: name in _MOVED_LAST):
            move(new / name, folder / name)
        undo.pop_all()


def _upload(local: Path, folder: str, stale: Iterable[str]) -> None:
    """An object store can't rename a folder in one step. So the slow copies go beside it, and only renames follow."""
    gfile = tf.io.gfile
    names = [path.relative_to(local).as_posix() for path in local.rglob("*") if path.is_file()]
    names.sort(key=lambda name: name in _MOVED_LAST)
    parent = posixpath.dirname(folder)
    staging = joined(parent if "://" in parent else folder, _STAGING_PREFIX + uuid.uuid4().hex)
    gfile.makedirs(staging)
    try:
        for number, name in enumerate(names):
            gfile.copy(os.fspath(local / name), joined(staging, str(number)))
        for name in {*stale, *os.listdir(local)}:
            if gfile.isdir(joined(folder, name)):
                gfile.rmtree(joined(folder, name))
            elif gfile.exists(joined(folder, name)):
                gfile.remove(joined(folder, name))
        for number, name in enumerate(names):
            gfile.makedirs(posixpath.dirname(joined(folder, name)))
            gfile.rename(joined(staging, str(number)), joined(folder, name))
    finally:
        gfile.rmtree(staging)
