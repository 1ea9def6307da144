"""`tensorpiece export`."""

import argparse
import contextlib
import tempfile
from pathlib import Path

from tensorpiece_cli.arguments import EXPORT_OPTIONS, hub_arguments


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.folder
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Name a folder.")
    if folder.exists() and any(folder.iterdir()) and not arguments.overwrite:
        raise ValueError(f"{folder} already exists and is not empty. Pass --overwrite, or name another folder.")

    import tensorpiece as tp

    options = {name: getattr(arguments, name) for name in EXPORT_OPTIONS}
    options |= hub_arguments(arguments) | ({} if arguments.pad_token is None else {"pad_token": arguments.pad_token})
    tokenizer = tp.Tokenizer.from_pretrained(arguments.model, **options)
    if tokenizer.pad_token_id is None:
        raise ValueError(f"{arguments.model} has no padding token, which batches need. Name one with --pad-token.")
    with contextlib.ExitStack() as undo:
        if not folder.exists():
            folder.mkdir(parents=True)
            undo.callback(folder.rmdir)
        # Inside the folder, so that the moves stay on one file system.
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as staging:
            tokenizer.export(Path(staging, "new"), pairs=arguments.pairs)
            _move_in(Path(staging, "new"), folder, Path(staging, "old"))
        undo.pop_all()
    print(f"Wrote {folder}")
    return 0


def _move_in(new: Path, folder: Path, old: Path) -> None:
    """Replaces the SavedModel's own files, all or none. Other files in the folder stay."""
    old.mkdir()
    with contextlib.ExitStack() as undo:

        def move(source: Path, destination: Path) -> None:
            source.rename(destination)
            undo.callback(destination.rename, source)

        for entry in list(new.iterdir()):
            if (folder / entry.name).exists():
                move(folder / entry.name, old / entry.name)
            move(entry, folder / entry.name)
        undo.pop_all()
