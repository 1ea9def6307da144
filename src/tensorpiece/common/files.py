"""Writes files so that a failure or an interruption leaves the earlier ones as they were."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path


@contextlib.contextmanager
def staged(folder: str | os.PathLike[str], stale: Iterable[str] = ()) -> Iterator[Path]:
    """Gives an empty folder to write into. Its entries then replace those of the same name in `folder`, all or none.

    The entries named in `stale` are removed. All others stay.
    """
    folder = Path(folder)
    with contextlib.ExitStack() as undo:
        if not folder.exists():
            folder.mkdir(parents=True)
            undo.callback(folder.rmdir)
        # Inside the folder, so that the moves stay on one file system.
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as staging:
            new, old = Path(staging, "new"), Path(staging, "old")
            new.mkdir()
            old.mkdir()
            yield new
            _move_in(new, folder, old, stale)
        undo.pop_all()


@contextlib.contextmanager
def staged_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a path to write to. That file then takes the place of `path`, with its permissions, in one step."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Can't write {path}: there is no folder {target.parent}. Make it first.")
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=target.parent) as staging:
        written = Path(staging, Path(path).name)
        yield written
        if target.exists():
            shutil.copymode(target, written)
        os.replace(written, target)


def _move_in(new: Path, folder: Path, old: Path, stale: Iterable[str]) -> None:
    with contextlib.ExitStack() as undo:

        def move(source: Path, destination: Path) -> None:
            source.rename(destination)
            undo.callback(destination.rename, source)

        names = [entry.name for entry in new.iterdir()]
        for name in {*names, *stale}:
            if os.path.lexists(folder / name):
                move(folder / name, old / name)
        for name in names:
            move(new / name, folder / name)
        undo.pop_all()
