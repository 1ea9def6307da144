"""What a model keeps of its checkpoint, so that it can write one of its own."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensorpiece.checkpoints import tokenizer_files
from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.generation.settings import CHECKPOINT_FIELDS


class Origin(NamedTuple):
    """All are strings or None, so that Keras stores them as they are."""

    config_json: str
    tokenizer_files: str
    generation_json: str | None  # Its generation_config.json.
    source: str | None  # Its name on the Hub or its folder, for an adapter to name as its base.
    revision: str | None


def origin_of(pretrained: Pretrained, options: Mapping[str, Any], generates: bool) -> Origin:
    base = pretrained.base
    generation = _generation_config(pretrained) if generates else None
    source = str(base.folder) if base.is_local else base.name
    return Origin(
        json.dumps(pretrained.config),
        tokenizer_files.archive(pretrained.with_tokenizer, options),
        None if generation is None else json.dumps(generation),
        None if base.arguments.get("subfolder") and not base.is_local else source,
        None if base.is_local else options.get("revision"),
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
