"""The one way in which files are written: a write replaces only its own files, and a failure leaves the earlier ones.

All files are first written to a staging folder. Then one file, or a folder that is new, is renamed into place. No
system renames several files in one step, so otherwise these steps follow:

1. The staging folder gets a copy of each file that will be replaced or removed, and then a journal.
2. The `main` file, which readers open first, is overwritten with a note. So nothing can load a mix of two versions.
3. The other files are overwritten, and then `main`. Stale files go last.
4. The journal is removed.

After an error, the copies are put back. After a kill the journal stays: the next write to the folder puts them back,
and a load says where they are.
"""

import contextlib
import fnmatch
import json
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import tensorflow as tf

from tensorpiece.common.files import Location, is_address, is_file, joined, names_in, read_bytes, resolved

# TensorFlow Serving reads the folders whose names are numbers, and no others.
_PREFIX = ".writing-"
_JOURNAL = "journal.json"


@contextlib.contextmanager
def staged(folder: Location, main: str, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Gives an empty folder on this machine to write into. Its files then go into `folder`, whose others stay.

    Args:
        main: The file without which the others can't be loaded, such as `config.json`.
        stale: Patterns for files of an earlier version, which would be read as part of the new one. They are removed
            unless they are written again.
    """
    folder = _place(folder)
    if is_file(folder):
        raise NotADirectoryError(f"{folder} is a file. Name a folder.")
    recover(folder)
    # Inside the folder or beside it, so that the renames stay on one file system.
    parent = posixpath.dirname(folder)
    if tf.io.gfile.exists(folder) or parent.endswith(":"):
        parent = folder
    staging = joined(parent, _PREFIX + uuid.uuid4().hex)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(_undo_and_remove, staging, folder)
        new = Path(cleanup.enter_context(tempfile.TemporaryDirectory()) if is_address(folder) else staging, "new")
        new.mkdir(parents=True)
        yield new
        names = sorted(path.relative_to(new).as_posix() for path in new.rglob("*") if path.is_file())
        if is_address(folder):
            for name in names:
                _copy(os.fspath(new / name), joined(staging, "new", name))
        elif not os.path.exists(folder):
            with contextlib.suppress(OSError):  # A mounted bucket can't rename a folder.
                new.rename(folder)
                return
        _replace(staging, folder, names, main, sorted(_matching(folder, stale) - set(names)))
        for path in new.iterdir():
            if path.is_dir():  # An empty folder may count too, as sentence-transformers' `2_Normalize` does.
                tf.io.gfile.makedirs(joined(folder, path.name))


@contextlib.contextmanager
def staged_file(path: Location, stale: Iterable[str] = (), main: str | None = None) -> Iterator[Path]:
    """Gives a path to write to, with the same name. Files that are written beside it go along with it."""
    folder, name = posixpath.split(_place(path))
    if tf.io.gfile.isdir(joined(folder, name)):
        raise IsADirectoryError(f"{path} is a folder. Name a file.")
    given_name = Path(path).name
    with staged(folder, main or name, stale) as new:
        yield new / given_name
        if given_name != name:  # `path` is a link.
            (new / given_name).rename(new / name)


def recover(folder: str) -> None:
    """Puts back the files that a killed write has replaced."""
    for staging in _unfinished_writes(folder):
        _undo_and_remove(staging, folder)


def require_whole(folder: Location) -> None:
    """For a load. It changes nothing, since the write may still be running in another process."""
    for staging in _unfinished_writes(resolved(folder)):
        raise ValueError(_note(staging, os.fspath(folder)))


def _place(location: Location) -> str:
    name = resolved(location)
    return name.rstrip("/") if is_address(name) else os.path.realpath(name)


def _note(staging: str, folder: str) -> str:
    return (
        f"A write to {folder} is running, or was killed. The files that it replaces are in {staging}/earlier. To get "
        f"the earlier version, copy them back and delete {staging}. The next write there does that too."
    )


def _unfinished_writes(folder: str) -> list[str]:
    stagings = [joined(folder, name) for name in names_in(folder) if name.startswith(_PREFIX)]
    return [staging for staging in stagings if is_file(joined(staging, _JOURNAL))]


def _matching(folder: str, patterns: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        inner, name = posixpath.split(pattern)
        found.update(joined(inner, each) for each in fnmatch.filter(names_in(joined(folder, inner)), name))
    return {name for name in found if is_file(joined(folder, name))}


def _replace(staging: str, folder: str, names: list[str], main: str, stale: list[str]) -> None:
    replaced = [name for name in names if is_file(joined(folder, name))]
    if not is_address(folder):
        for name in replaced:
            shutil.copymode(joined(folder, name), joined(staging, "new", name))
    if len(names) == 1 and not stale:
        _move(joined(staging, "new", names[0]), joined(folder, names[0]))
        return
    for name in (*replaced, *stale):
        _copy(joined(folder, name), joined(staging, "earlier", name))
    journal = {"main": main, "earlier": [*replaced, *stale], "added": sorted(set(names) - set(replaced))}
    _write(staging, joined(staging, _JOURNAL), json.dumps(journal))
    if main in replaced:
        _write(staging, joined(folder, main), _note(staging, folder))
    for name in sorted(names, key=lambda name: name == main):
        _move(joined(staging, "new", name), joined(folder, name))
    for name in stale:
        tf.io.gfile.remove(joined(folder, name))
    tf.io.gfile.remove(joined(staging, _JOURNAL))


def _undo_and_remove(staging: str, folder: str) -> None:
    """If undoing fails too, the staging folder stays, for the next write."""
    if is_file(joined(staging, _JOURNAL)):
        journal = json.loads(read_bytes(joined(staging, _JOURNAL)))
        main = journal["main"]
        if is_file(joined(staging, "earlier", main)):
            _write(staging, joined(folder, main), _note(staging, folder))
        for name in sorted(journal["added"], key=lambda name: name != main):
            if is_file(joined(folder, name)):
                tf.io.gfile.remove(joined(folder, name))
        for name in sorted(journal["earlier"], key=lambda name: name == main):
            if is_file(joined(staging, "earlier", name)):
                _move(joined(staging, "earlier", name), joined(folder, name))
        tf.io.gfile.remove(joined(staging, _JOURNAL))
    if tf.io.gfile.exists(staging):
        tf.io.gfile.rmtree(staging)


def _write(staging: str, path: str, text: str) -> None:
    """The file appears whole."""
    with tf.io.gfile.GFile(joined(staging, "text"), "w") as file:
        file.write(text)
    _move(joined(staging, "text"), path)


def _move(source: str, target: str) -> None:
    tf.io.gfile.makedirs(posixpath.dirname(target))
    tf.io.gfile.rename(source, target, overwrite=True)


def _copy(source: str, target: str) -> None:
    tf.io.gfile.makedirs(posixpath.dirname(target))
    if not is_address(target):
        with contextlib.suppress(OSError):  # A hard link takes no room, but some file systems lack them.
            os.link(source, target, follow_symlinks=False)
            return
    tf.io.gfile.copy(source, target)
