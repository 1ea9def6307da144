"""Keeps a checkpoint's tokenizer files with a model, so that it can write a checkpoint of its own."""

import base64
import io
import json
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorpiece.common.checkpoint import HUB_ARGUMENTS, Checkpoint
from tensorpiece.tokenizer.loading.sources import PRETRAINED_ARGUMENTS, load_reference
from tensorpiece.tokenizer.loading.transformers_library import Reference
from tensorpiece.tokenizer.spec import Spec

_SETTINGS = (
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
_VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt", "*.model")
_SENTENCEPIECE_MODELS = ("spiece.model", "sentencepiece.bpe.model", "spm.model", "tokenizer.model")
FILE_NAMES = (*_SETTINGS, "tokenizer.json", *_VOCABULARIES[:-1], *_SENTENCEPIECE_MODELS)
_ARGUMENTS = "arguments.json"
_TOKEN_FIELDS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")


def has_vocabulary(folder: Path) -> bool:
    return any(any(folder.glob(name)) for name in ("tokenizer*.json", "tekken.json", *_VOCABULARIES))


def archive(checkpoint: Checkpoint, options: Mapping[str, Any]) -> str:
    """The files that a load of the tokenizer has read, and its overrides, as a zip file in base64."""
    names = (*_SETTINGS, *(["tokenizer.json"] if checkpoint.file("tokenizer.json") else _VOCABULARIES))
    overrides = options.keys() & set(PRETRAINED_ARGUMENTS) - {*HUB_ARGUMENTS, "proxies", "trust_remote_code"}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as files:
        for path in (path for name in names for path in checkpoint.folder.glob(name)):
            if path.name in ("config.json", "tokenizer_config.json"):
                files.writestr(path.name, json.dumps(without_paths(checkpoint.json(path.name))))
            else:
                files.writestr(path.name, path.read_bytes())
        files.writestr(_ARGUMENTS, json.dumps({name: options[name] for name in overrides}, default=_token_fields))
    return base64.b64encode(buffer.getvalue()).decode()


def restore(archived: str, spec: Spec) -> Reference:
    """A transformers tokenizer that is the same as `spec`, with any tokens that were added since."""
    import tokenizers

    def as_token(fields: dict[str, Any]) -> Any:
        return tokenizers.AddedToken(**fields) if fields.keys() == set(_TOKEN_FIELDS) else fields

    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(base64.b64decode(archived))).extractall(folder)
        stored = json.loads(Path(folder, _ARGUMENTS).read_text(), object_hook=as_token)
        # A saved model is data: nothing in it may have transformers run code.
        arguments = {name: stored[name] for name in stored.keys() & set(PRETRAINED_ARGUMENTS) - set(HUB_ARGUMENTS)}
        tokenizer = load_reference(Checkpoint(folder, {}), arguments | {"trust_remote_code": False})
    for token in sorted(spec.added_tokens, key=lambda token: token.id):
        if token.id not in tokenizer.added_tokens_decoder:
            tokenizer.add_tokens([as_token(_token_fields(token))])
    return tokenizer


def without_paths(config: Mapping[str, Any]) -> dict[str, Any]:
    """transformers notes in a config where it was loaded from."""
    return {name: value for name, value in config.items() if not name.endswith(("name_or_path", "_file"))}


def _token_fields(token: Any) -> dict[str, Any]:
    return {name: getattr(token, name) for name in _TOKEN_FIELDS}
