"""Files on this machine, or at any address of `tf.io.gfile`."""

import os
import posixpath
import re
from pathlib import Path

import tensorflow as tf

Location = str | os.PathLike[str]


def is_address(location: Location) -> bool:
    """Whether this is an address such as `gs://bucket/name`, and no path of this machine."""
    name = os.fspath(location)
    if not isinstance(location, str) and re.match(r"[a-z][a-z0-9]+:/", name):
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


def read_bytes(location: Location) -> bytes:
    if not is_address(location):
        return Path(resolved(location)).read_bytes()
    with tf.io.gfile.GFile(resolved(location), "rb") as file:
        return file.read()


def is_file(location: Location) -> bool:
    name = resolved(location)
    return tf.io.gfile.exists(name) and not tf.io.gfile.isdir(name)


def names_in(folder: str) -> list[str]:
    """The names of a folder's entries, or none if there is no such folder."""
    return [name.rstrip("/") for name in tf.io.gfile.listdir(folder)] if tf.io.gfile.isdir(folder) else []


def joined(folder: Location, *names: str) -> str:
    return posixpath.join(os.fspath(folder), *names)
