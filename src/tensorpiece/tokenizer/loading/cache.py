"""Keeps each checkpoint's spec on disk, since loading and probing the reference takes seconds."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub

from tensorpiece.common.checkpoint import HUB_ARGUMENTS, TOKENIZER_SUFFIXES, Checkpoint
from tensorpiece.tokenizer import stored_specs
from tensorpiece.tokenizer.loading.loaded import Loaded

# Each file's name -> its digest, and when it was last touched.
Files = dict[str, tuple[str, int]]


def cached(checkpoint: Checkpoint, arguments: dict[str, Any], load: Callable[[], Loaded]) -> Loaded:
    """What `load` gives, which must depend only on the checkpoint's files and on `arguments`.

    A cache that is missing, damaged or can't be written only costs time.
    """
    if arguments.get("trust_remote_code"):
        return load()
    before: Files | None = None
    with contextlib.suppress(Exception):
        before = _files(checkpoint.folder)
        if not arguments.get("force_download"):
            return _read(_entry(checkpoint, before, arguments))
    loaded = load()
    with contextlib.suppress(OSError):
        after = _files(checkpoint.folder)
        # Loading downloads the vocabulary, and then reads it. Any other change leaves in doubt what was read.
        if before is not None and (before == after if checkpoint.is_local else before.items() <= after.items()):
            _write(_entry(checkpoint, after, arguments), loaded)
    return loaded


def _files(folder: Path) -> Files:
    paths = sorted(path for path in folder.iterdir() if path.suffix in TOKENIZER_SUFFIXES and path.is_file())
    return {path.name: (_digest(path), path.stat().st_ctime_ns) for path in paths}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _code() -> list[str]:
    versions = [importlib.metadata.version(package) for package in ("transformers", "tokenizers")]
    return versions + [_digest(path) for path in sorted(Path(__file__).parents[2].rglob("*.py"))]


def _entry(checkpoint: Checkpoint, files: Files, arguments: dict[str, Any]) -> Path:
    overrides = {key: value for key, value in sorted(arguments.items()) if key not in HUB_ARGUMENTS}
    contents = {name: digest for name, (digest, _) in files.items()}
    # transformers picks the class of a few checkpoints by their name.
    key = hashlib.sha256(ascii([checkpoint.name, contents, overrides, _code()]).encode()).hexdigest()
    return Path(huggingface_hub.constants.HF_ASSETS_CACHE, "tensorpiece", "specs", f"{key}.json")


def _read(entry: Path) -> Loaded:
    stored = json.loads(entry.read_text())
    if stored.pop("checksum") != _checksum(entry, stored):
        raise ValueError(f"{entry} is damaged.")
    return Loaded(stored_specs.unpack(stored["spec"]), stored_specs.options_from(stored), tuple(stored["warnings"]))


def _write(entry: Path, loaded: Loaded) -> None:
    stored = {"spec": stored_specs.pack(loaded.spec), "warnings": loaded.warnings, **dataclasses.asdict(loaded.options)}
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as staging:
        Path(staging, entry.name).write_text(json.dumps(stored | {"checksum": _checksum(entry, stored)}))
        os.replace(Path(staging, entry.name), entry)


def _checksum(entry: Path, stored: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps([entry.name, stored]).encode()).hexdigest()
