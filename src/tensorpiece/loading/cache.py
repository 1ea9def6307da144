"""Keeps each checkpoint's spec on disk, since loading and probing the reference takes seconds."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub

from tensorpiece import storage
from tensorpiece.options import Options
from tensorpiece.spec import Spec

HUB_ARGUMENTS = ("revision", "cache_dir", "token", "local_files_only", "force_download", "subfolder")
_TOKENIZER_SUFFIXES = (".json", ".txt", ".model")


def cached(name: str, arguments: dict[str, Any], load: Callable[[], tuple[Spec, Options]]) -> tuple[Spec, Options]:
    """What `load` gives, which must depend only on the checkpoint's files and on `arguments`."""
    folder = None if arguments.get("trust_remote_code") else _folder_of(name, arguments)
    if folder is None:
        return load()
    # An entry that is missing, damaged or can't be written only costs time.
    with contextlib.suppress(OSError, ValueError):
        found = json.loads(_entry(folder, arguments).read_text())
        with storage.reading(found, "cache entry") as stored:
            return storage.unpack(stored["spec"]), storage.options_from(stored)
    spec, options = load()
    stored = {"format_version": storage.FORMAT_VERSION, "spec": storage.pack(spec), **dataclasses.asdict(options)}
    with contextlib.suppress(OSError):
        entry = _entry(folder, arguments)  # Loading may have downloaded more files.
        with tempfile.NamedTemporaryFile("w", dir=entry.parent, delete=False) as file:
            json.dump(stored, file)
        os.replace(file.name, entry)
    return spec, options


def _folder_of(name: str, arguments: dict[str, Any]) -> Path | None:
    if os.path.isdir(name):
        return Path(name, arguments.get("subfolder") or "").resolve()
    hub_arguments = {key: arguments[key] for key in HUB_ARGUMENTS if key in arguments}
    try:
        # The Hub's cache has a folder for each commit, so a new revision is a new folder.
        return Path(huggingface_hub.hf_hub_download(name, "config.json", **hub_arguments)).parent
    except Exception:  # Whatever is wrong, transformers will explain it.
        return None


def _entry(folder: Path, arguments: dict[str, Any]) -> Path:
    overrides = {key: value for key, value in sorted(arguments.items()) if key not in HUB_ARGUMENTS}
    versions = [importlib.metadata.version(package) for package in ("transformers", "tokenizers")]
    digest = hashlib.sha256(repr([str(folder), overrides, versions]).encode())
    files = [path for path in folder.iterdir() if path.suffix in _TOKENIZER_SUFFIXES and path.is_file()]
    for path in sorted([*files, *Path(__file__).parent.glob("*.py")]):
        with path.open("rb") as file:
            digest.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    return huggingface_hub.cached_assets_path("tensorpiece", "specs") / f"{digest.hexdigest()}.json"
