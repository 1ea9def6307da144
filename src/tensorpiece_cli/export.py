"""`tensorpiece export`."""

import argparse
import contextlib
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorpiece_cli.arguments import EXPORT_OPTIONS, TASKS, hub_arguments


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.folder
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Name a folder.")
    if folder.exists() and any(folder.iterdir()) and not arguments.overwrite:
        raise ValueError(f"{folder} already exists and is not empty. Pass --overwrite, or name another folder.")

    options = {name: getattr(arguments, name) for name in (*EXPORT_OPTIONS, "pad_token")} | hub_arguments(arguments)
    write = (_model if arguments.task else _tokenizer)(arguments, {k: v for k, v in options.items() if v is not None})
    with contextlib.ExitStack() as undo:
        if not folder.exists():
            folder.mkdir(parents=True)
            undo.callback(folder.rmdir)
        # Inside the folder, so that the moves stay on one file system.
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as staging:
            write(Path(staging, "new"))
            _move_in(Path(staging, "new"), folder, Path(staging, "old"))
        undo.pop_all()
    print(f"Wrote {folder}")
    return 0


def _tokenizer(arguments: argparse.Namespace, options: dict[str, Any]) -> Callable[[Path], None]:
    import tensorpiece as tp

    tokenizer = tp.Tokenizer.from_pretrained(arguments.model, **options)
    if tokenizer.pad_token_id is None:
        raise ValueError(f"{arguments.model} has no padding token, which batches need. Name one with --pad-token.")
    return lambda path: tokenizer.export(path, pairs=arguments.pairs)


def _model(arguments: argparse.Namespace, options: dict[str, Any]) -> Callable[[Path], None]:
    import tensorpiece as tp
    from tensorpiece.tasks.headed import NewHeadWarning, NoLabelsError

    if odd := [name for name in options if name.startswith(("return_", "offset_", "stride", "is_split"))]:
        raise ValueError(f"--{odd[0].replace('_', '-')} is for a tokenizer alone, and doesn't go with --task.")
    kind = _named_by(arguments.model, options) if arguments.task == "auto" else TASKS[arguments.task]
    if arguments.pairs and kind != "TextClassifier":
        raise ValueError("--pairs goes only with --task text-classification, or with no --task.")
    with warnings.catch_warnings():
        warnings.simplefilter("error", NewHeadWarning)
        try:
            model = getattr(tp, kind).from_pretrained(arguments.model, **options)
        except (NewHeadWarning, NoLabelsError):
            raise ValueError(
                f"{arguments.model} has no trained head for this task. Fine-tune a {kind} first."
            ) from None
    return (lambda path: model.export(path, pairs=True)) if arguments.pairs else model.export


def _named_by(name: str, options: dict[str, Any]) -> str:
    import tensorpiece as tp
    from tensorpiece.loading.checkpoint import Checkpoint

    checkpoint = Checkpoint(name, options)
    architectures = checkpoint.config().get("architectures") or []
    kinds = [tp.TextClassifier, tp.TokenClassifier, tp.QuestionAnswerer, tp.MaskedLM]
    named = [kind.__name__ for kind in kinds if any(text.endswith(f"For{kind.task}") for text in architectures)]
    # Such a folder often keeps the architecture of the checkpoint that it was trained from.
    if any(module["type"].endswith("Pooling") for module in checkpoint.json("modules.json") or []):
        return "TextEmbedder"
    if len(named) != 1:
        raise ValueError(f"{name} doesn't name its task. Give --task one of: {', '.join(TASKS)}.")
    return named[0]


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
