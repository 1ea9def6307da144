"""The one way in which files are written. A write changes only its own files, and undoes only its own steps.

All files are first written to a staging folder. Then one file, or a folder that is new, is renamed into place. No
system renames several files in one step, so otherwise these steps follow:

1. A notice takes the place of the `main` file, which readers open first. So nothing loads a mix of two versions.
2. Each earlier file goes to the staging folder, and the new one takes its place.
3. The new `main` replaces the notice.

After an error, the earlier files go back. After a kill the notice stays until the next such write, and says where
they are.
"""

import contextlib
import errno
import fnmatch
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from tensorpiece.common import files, notices
from tensorpiece.common.files import Location, is_address, is_file, joined

# TensorFlow Serving reads the folders whose names are numbers, and no others.
_PREFIX = ".writing-"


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
    # Inside the folder or beside it, so that the renames stay on one file system.
    parent = os.path.dirname(folder)
    if files.is_folder(folder) or parent.endswith(":"):
        parent = folder
    staging = joined(parent, _PREFIX + uuid.uuid4().hex)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(_remove_unless_needed, staging, joined(folder, main))
        new = Path(cleanup.enter_context(tempfile.TemporaryDirectory()) if is_address(folder) else staging, "new")
        new.mkdir(parents=True)
        yield new
        names = sorted(path.relative_to(new).as_posix() for path in new.rglob("*") if path.is_file())
        for name in names:
            if is_address(folder):
                files.copy(os.fspath(new / name), joined(staging, "new", name))
            else:
                files.sync(new / name)
        if not is_address(folder):
            if not os.path.exists(folder):
                with contextlib.suppress(OSError):  # A mounted bucket can't rename it, or another writer came first.
                    new.rename(folder)
                    files.sync(parent)
                    return
            for name in sorted({main, *notices.CHECKPOINT_FILES} & {*names}):  # Checkpoints hold a tokenizer's files.
                cleanup.enter_context(_locked(joined(folder, f"{_PREFIX}{name}.lock")))
        for path in new.iterdir():
            if path.is_dir():  # An empty folder may count too, as sentence-transformers' `2_Normalize` does.
                files.make_folder(joined(folder, path.name))
        _replace(staging, folder, names, main, sorted(_matching(folder, stale) - set(names)))
        files.sync(folder)


@contextlib.contextmanager
def staged_file(path: Location, stale: Iterable[str] = (), main: str | None = None) -> Iterator[Path]:
    """Gives a path to write to, with the same name. Files that are written beside it go along with it."""
    folder, name = os.path.split(_place(path))
    if files.is_folder(joined(folder, name)):
        raise IsADirectoryError(f"{path} is a folder. Name a file.")
    given_name = Path(path).name
    with staged(folder, main or name, stale) as new:
        yield new / given_name
        if given_name != name:  # `path` is a link.
            (new / given_name).rename(new / name)


def _place(location: Location) -> str:
    name = files.resolved(location)
    return name.rstrip("/") if is_address(name) else os.path.realpath(name)


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    """A kill frees the lock. filelock tries again if the file that it waited for has been removed."""
    with filelock.FileLock(path):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # On Windows, filelock removes it.
                os.remove(path)


def _matching(folder: str, patterns: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        inner, name = os.path.split(pattern)
        found.update(joined(inner, each) for each in fnmatch.filter(files.names_in(joined(folder, inner)), name))
    return {name for name in found if is_file(joined(folder, name))}


def _replace(staging: str, folder: str, names: list[str], main: str, stale: list[str]) -> None:
    earlier = [name for name in (*names, *stale) if is_file(joined(folder, name))]
    for name in () if is_address(folder) else earlier:
        if not os.access(joined(folder, name), os.W_OK):  # A rename would replace it all the same.
            raise PermissionError(errno.EACCES, "This file is read-only", joined(folder, name))
        if name in names:
            files.copy_mode(joined(folder, name), joined(staging, "new", name))
    if len(names) == 1 and not stale:
        _move(joined(staging, "new", names[0]), joined(folder, names[0]))
        return
    if main in earlier:
        files.copy(joined(folder, main), joined(staging, "earlier", main))
    added = [name for name in names if name not in earlier]
    others = [name for name in (*stale, *names) if name != main]
    try:
        notices.write(joined(staging, "notice"), joined(folder, main), joined(staging, "earlier"), added)
        _move(joined(staging, "notice"), joined(folder, main))
        files.sync(folder)
        for name in others:
            if name in earlier:
                _move(joined(folder, name), joined(staging, "earlier", name))
            if name in names:
                _move(joined(staging, "new", name), joined(folder, name))
        _move(joined(staging, "new", main), joined(folder, main))
    except BaseException:
        for name in (*others, main):
            if name in added:
                files.remove(joined(folder, name))
            elif is_file(joined(staging, "earlier", name)):
                _move(joined(staging, "earlier", name), joined(folder, name))
        raise


def _move(source: str, target: str) -> None:
    try:
        files.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # One of the two is in a subfolder that is a link to another file system.
        beside = joined(os.path.dirname(target), _PREFIX + os.path.basename(target))
        files.copy(source, beside)
        files.rename(beside, target)
        files.remove(source)


def _remove_unless_needed(staging: str, main: str) -> None:
    """If undoing has failed too, the notice is still there and names the staging folder."""
    if not (files.is_folder(joined(staging, "earlier")) and staging in notices.read(main)):
        files.remove(staging)
