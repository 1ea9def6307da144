"""The files of a checkpoint: a folder here or at an address, or one commit on the Hub."""

import contextlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
import tensorflow as tf
from huggingface_hub import errors

from tensorpiece.common import files
from tensorpiece.common.notices import CHECKPOINT_FILES, require_whole

HUB_ARGUMENTS = ("revision", "cache_dir", "token", "local_files_only", "force_download", "subfolder")
# A checkpoint has at least one of these, and the Hub's answer for it names the commit.
_LANDMARKS = (
    "config.json",
    "tokenizer_config.json",
    "tokenizer.json",
    "modules.json",
    "vocab.txt",
    "adapter_config.json",
)
# transformers reads a tokenizer's files by itself, so those at an address are all copied at once.
TOKENIZER_SUFFIXES = (".json", ".txt", ".model", ".jinja")


class Checkpoint:
    """Tells a file that doesn't exist from one that couldn't be fetched, which transformers would just do without."""

    def __init__(self, name_or_folder: str | os.PathLike[str], arguments: Mapping[str, Any]) -> None:
        self.name = files.resolved(name_or_folder)
        require_whole(files.joined(self.name, arguments.get("subfolder") or ""), *CHECKPOINT_FILES)
        self.arguments = {key: arguments[key] for key in HUB_ARGUMENTS if arguments.get(key) is not None}
        self._copy = tempfile.TemporaryDirectory() if files.is_address(name_or_folder) else None
        self.location = self._copy.name if self._copy else self.name  # The name under which transformers finds it.
        self.is_local = os.path.isdir(self.location)
        self._subfolder = self.arguments.get("subfolder", "")
        self._files: dict[str, Path | None] = {}
        if self.is_local:
            self.folder = Path(self.location, self._subfolder).resolve()
        else:
            self.folder = self._pin()
        if self._copy:
            self._copy_small_files()

    def file(self, name: str) -> Path | None:
        """The file, or None if the checkpoint is known not to have it."""
        if self._copy and not (self.folder / name).exists():
            self._copy_here(name)
        if self.is_local:
            return self.folder / name if (self.folder / name).is_file() else None
        if name not in self._files:
            self._files[name] = None if self._known_to_lack(name) else self._fetch(name)
        return self._files[name]

    def json(self, name: str) -> Any:
        """The file's content, or None if the checkpoint doesn't have it."""
        path = self.file(name)
        try:
            return path and json.loads(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise ValueError(f"{path} is not JSON in UTF-8 ({error}). Restore the file.") from error

    def settings(self, name: str) -> dict[str, Any] | None:
        """A JSON object that few checkpoints have. Offline, one that isn't in the cache counts as absent."""
        if not self.is_local and self._is_offline() and not (self.folder / name).exists():
            return None
        content = self.json(name)
        if content is not None and not isinstance(content, dict):
            raise ValueError(f"{name} of {self.name} must hold a JSON object, and has {content!r:.80}. Restore it.")
        return content

    def config(self) -> dict[str, Any]:
        """The network's settings."""
        config = self.json("config.json")
        if not isinstance(config, dict):
            self.refuse_tensorflow_1()
            raise ValueError(
                f"{self.name} has no config.json, which describes the network. Copy it from the checkpoint, or "
                "load the tokenizer alone with `Tokenizer.from_pretrained`."
            )
        # The oldest BERT checkpoints don't name their family.
        return config if "model_type" in config or "type_vocab_size" not in config else config | {"model_type": "bert"}

    def refuse_tensorflow_1(self) -> None:
        """For a checkpoint that lacks a file: Google's first BERT releases have other files."""
        if indexes := [name for name in files.names_in(self.name) if ".ckpt" in name and name.endswith(".index")]:
            raise ValueError(
                f"{self.name} is a TensorFlow 1 checkpoint ({indexes[0]}), which tensorpiece doesn't read. Convert it "
                "with transformers 4 on PyTorch: load it with `BertForPreTraining.from_pretrained(path_of_the_index, "
                "from_tf=True, config=BertConfig.from_json_file(...))`, and call `save_pretrained`."
            )

    def _copy_small_files(self) -> None:
        address = files.joined(self.name, self._subfolder).rstrip("/")
        if not tf.io.gfile.isdir(address):
            raise FileNotFoundError(f"{address} is not a folder.")
        for name in tf.io.gfile.listdir(address):
            if name.endswith(TOKENIZER_SUFFIXES):
                self._copy_here(name)

    def _copy_here(self, name: str) -> None:
        address = files.joined(self.name, self._subfolder, name)
        if files.is_file(address):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            tf.io.gfile.copy(address, os.fspath(self.folder / name))

    def _pin(self) -> Path:
        """Resolves the revision once, so that all files are of one commit."""
        if self.name.count("/") > 1 or self.name.startswith((".", "/", "~")) or {"\\", ":"} & set(self.name):
            raise FileNotFoundError(f"{self.name} is not a folder, and not a name on the Hub.")
        failure: Exception | None = None
        for name in _LANDMARKS:
            try:
                self._files[name] = path = self._download(name)
            except errors.EntryNotFoundError as error:
                failure = failure or error
                if isinstance(error, errors.LocalEntryNotFoundError) and not self._is_offline():
                    break
            else:
                self._snapshot = path.parents[len(Path(self._subfolder).parts)]
                self.arguments["revision"] = self._snapshot.name
                return path.parent
        raise OSError(f"Found no config or tokenizer file of {self.name}. Check its name and revision. {failure}")

    def _is_offline(self) -> bool:
        return bool(self.arguments.get("local_files_only")) or huggingface_hub.is_offline_mode()

    def _download(self, name: str) -> Path:
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, name, **self.arguments))
        except (errors.LocalEntryNotFoundError, ValueError) as error:
            # A mirror's 404 may lack the Hub's error code, and the client then takes it for a broken connection.
            answer = error.__cause__
            if isinstance(answer, errors.HfHubHTTPError) and answer.response.status_code == 404:
                raise errors.RemoteEntryNotFoundError(str(answer), response=answer.response) from error
            raise

    def _fetch(self, name: str) -> Path | None:
        try:
            return self._download(name)
        except errors.RemoteEntryNotFoundError:
            # The Hub's client notes this only if the answer names the commit, which that of a mirror may not.
            with contextlib.suppress(OSError):
                self._absence_note(name).parent.mkdir(parents=True, exist_ok=True)
                self._absence_note(name).touch()
            return None
        except (OSError, ValueError) as error:
            raise OSError(
                f"Couldn't get {name} of {self.name}, or learn that it has none. Without it the result could be "
                f"wrong. Load it again with the Hub in reach, or name a folder that has all its files. ({error})"
            ) from error

    def _absence_note(self, name: str) -> Path:
        notes = Path(huggingface_hub.constants.HF_ASSETS_CACHE, "tensorpiece", "absent")
        return notes / self._snapshot.parents[1].name / self._snapshot.name / self._subfolder / name

    def _known_to_lack(self, name: str) -> bool:
        if self.arguments.get("force_download") or (self.folder / name).exists():
            return False
        commit = {"revision": self._snapshot.name, "cache_dir": self.arguments.get("cache_dir")}
        path = Path(self._subfolder, name).as_posix()
        with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
            return path not in {file.path for file in huggingface_hub.get_cached_repo_tree(self.name, **commit)}
        # It gives a path, None if it knows nothing, or else its mark for a file that doesn't exist.
        is_noted = not isinstance(huggingface_hub.try_to_load_from_cache(self.name, path, **commit), str | None)
        return is_noted or self._absence_note(name).exists()
