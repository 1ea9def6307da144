"""Files on this machine, or at any address of `tf.io.gfile`.

Only addresses go to `tf.io.gfile`. On Windows it fails on a local path with a letter such as `ë`.
"""

import contextlib
import errno
import json
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import tensorflow as tf

Location = str | os.PathLike[str]


def is_address(location: Location) -> bool:
    """Whether this is an address such as `gs://bucket/name`, and no path of this machine."""
    name = os.fspath(location)
    if not isinstance(location, str) and re.match(r"[a-z][a-z0-9]+:[/\\]", name):
        raise ValueError(f"{name!r} looks like an address from which `Path` has dropped a slash. Pass it as a string.")
    return "://" in name


def resolved(location: Location) -> str:
    """A path with `~` as the home folder, or an address that TensorFlow has a file system for."""
    name = os.fspath(location)
    if not is_address(location):
        return os.path.expanduser(name)
    scheme = name.partition("://")[0]
    if scheme not in tf.io.gfile.get_registered_schemes():
        raise ValueError(
            f"This TensorFlow has no file system for {scheme}://. Import a package that adds one, such as "
            "tensorflow-io, or use a local path and copy the files."
        )
    return name


def joined(folder: Location, *names: str) -> str:
    return posixpath.join(os.fspath(folder), *names)


def read_bytes(location: Location) -> bytes:
    if not is_address(location):
        return Path(resolved(location)).read_bytes()
    with tf.io.gfile.GFile(resolved(location), "rb") as file:
        return file.read()


def is_folder(location: Location) -> bool:
    name = resolved(location)
    return tf.io.gfile.isdir(name) if is_address(name) else os.path.isdir(name)


def is_file(location: Location) -> bool:
    name = resolved(location)
    return tf.io.gfile.exists(name) and not is_folder(name) if is_address(name) else os.path.isfile(name)


def names_in(folder: str) -> list[str]:
    """The names of a folder's entries, or none if there is no such folder."""
    if not is_folder(folder):
        return []
    return [name.rstrip("/") for name in tf.io.gfile.listdir(folder)] if is_address(folder) else os.listdir(folder)


def make_folder(folder: str) -> None:
    if is_address(folder):
        tf.io.gfile.makedirs(folder)
    else:
        os.makedirs(folder, exist_ok=True)


def copy(source: str, target: str) -> None:
    make_folder(os.path.dirname(target))
    if is_address(source) or is_address(target):
        tf.io.gfile.copy(source, target, overwrite=True)
    else:
        shutil.copyfile(source, target)
        sync(target)
        copy_mode(source, target)


def copy_mode(source: str, target: str) -> None:
    with contextlib.suppress(OSError):  # Some mounts have no modes.
        shutil.copymode(source, target)


def rename(source: str, target: str) -> None:
    """It replaces `target`."""
    make_folder(os.path.dirname(target))
    if is_address(target):
        tf.io.gfile.rename(source, target, overwrite=True)
    else:
        os.replace(source, target)


def remove(path: str) -> None:
    """A file, or a folder with all that is in it. It needn't exist."""
    if is_folder(path):
        (tf.io.gfile.rmtree if is_address(path) else shutil.rmtree)(path)
    elif is_file(path):
        (tf.io.gfile.remove if is_address(path) else os.remove)(path)


def sync(path: Location) -> None:
    """Returns once a file's content, or a folder's list of names, would outlast a loss of power."""
    if is_address(path) or (os.name == "nt" and is_folder(path)):  # Windows can't open a folder.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some mounts have nothing to sync.
            raise
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def on_this_machine(folder: str, names: Iterable[str]) -> Iterator[str]:
    """The folder itself. For an address, a temporary folder with copies of the files and folders that `names` lists."""

    def download(name: str) -> None:
        if is_file(joined(folder, name)):
            copy(joined(folder, name), joined(temporary, name))
        for inner in names_in(joined(folder, name)):
            download(joined(name, inner))

    if not is_address(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as temporary:
        for name in names:
            download(name)
        yield temporary


def refuse_other_config(folder: Location, writing: str, *own_keys: str) -> None:
    """Keras and transformers both name a file `config.json`. That of the format to write has one of `own_keys`."""
    path = joined(resolved(folder), "config.json")
    try:
        config = json.loads(read_bytes(path)) if is_file(path) else None
    except ValueError:  # It is damaged, or it is the notice of a killed write.
        return
    if config is not None and not any(key in config for key in own_keys):
        raise FileExistsError(f"{path} is of another format, and {writing} would replace it. Name another folder.")
