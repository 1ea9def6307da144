"""What a model keeps of its checkpoint, so that it can write one of its own."""

import json
import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from tensorpiece.checkpoints import tokenizer_files
from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.common.files import is_address, joined
from tensorpiece.generation.settings import CHECKPOINT_FIELDS


class Origin(NamedTuple):
    config_json: str
    tokenizer_files: str
    generation_json: str | None  # Its generation_config.json.
    source: str | None  # Its name on the Hub or its folder, for an adapter to name as its base.
    revision: str | None
    pretrained: bool  # False if its weights weren't loaded.
    hub_arguments: Mapping[str, Any] = MappingProxyType({})  # Such as `cache_dir` and `token`, to find it again.

    def stored(self) -> dict[str, Any]:
        """What a saved model keeps. Files get passed on, so it has no path of this machine and no token."""
        is_private = self.source is not None and (os.path.isabs(self.source) or is_address(self.source))
        return {name: getattr(self, name) for name in STORED_FIELDS} | {"source": None if is_private else self.source}


STORED_FIELDS = Origin._fields[:-1]


def origin_of(pretrained: Pretrained, options: Mapping[str, Any], generates: bool) -> Origin:
    base = pretrained.base
    generation = _generation_config(pretrained) if generates else None
    source = base.name
    if base.is_local:
        source = (
            joined(base.name, base.arguments.get("subfolder", "")).rstrip("/")
            if is_address(base.name)
            else str(base.folder)
        )
    return Origin(
        json.dumps(tokenizer_files.without_paths(pretrained.config)),
        tokenizer_files.archive(pretrained.with_tokenizer, options),
        None if generation is None else json.dumps(generation),
        None if base.arguments.get("subfolder") and not base.is_local else source,
        None if base.is_local else options.get("revision"),
        pretrained.loads_weights,
        {name: options[name] for name in ("cache_dir", "token", "local_files_only") if name in options},
    )


def _generation_config(pretrained: Pretrained) -> dict[str, Any]:
    """Older checkpoints have these settings in config.json."""
    stored = pretrained.base.json("generation_config.json")
    if stored is None:
        config = {**pretrained.network.generation_defaults, **pretrained.config}
        return {name: config[name] for name in CHECKPOINT_FIELDS if config.get(name) is not None}
    if not isinstance(stored, dict):
        raise ValueError(f"generation_config.json of {pretrained.base.name} must hold a JSON object. Restore it.")
    return stored
