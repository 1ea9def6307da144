"""Writes a tokenizer as the files that `AutoTokenizer` loads."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from tensorpiece.common.checkpoint import Checkpoint
from tensorpiece.common.compression import decompress
from tensorpiece.tokenizer import stored_specs
from tensorpiece.tokenizer.loading.reference import OUR_SETTINGS, read_reference
from tensorpiece.tokenizer.loading.sources import load_reference
from tensorpiece.tokenizer.options import OPTION_NAMES, Options
from tensorpiece.tokenizer.spec import Spec
from tensorpiece.tokenizer.text.models.unigram import Unigram

# Files of an earlier tokenizer in the same folder, which would be read as part of the new one.
STALE_TOKENIZER_FILES = (
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
)


def write_tokenizer(folder: Path, spec: Spec, options: Options) -> None:
    if spec.reference_files is None:
        raise ValueError(
            "This tokenizer comes from a file of format 3 or earlier, which doesn't hold all that transformers needs. "
            "Make it again from its checkpoint or its vocabulary."
        )
    stored = json.loads(spec.reference_files)
    pipeline = stored["tokenizer"]
    if isinstance(spec.model, Unigram):
        pipeline["model"]["vocab"] = list(zip(spec.tokens, spec.model.scores, strict=True))
    else:
        pipeline["model"]["vocab"] = {token: number for number, token in enumerate(spec.tokens) if token is not None}
    (folder / "tokenizer.json").write_text(json.dumps(pipeline, ensure_ascii=False), encoding="utf-8")

    tokens = spec.token_strings()
    config = stored["tokenizer_config"] | {f"{role}_token": tokens[token_id] for role, token_id in spec.roles.items()}
    # This class takes tokenizer.json as it is. Those of the families build parts of it anew.
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    write_tokenizer_config(folder, config, spec, options)


def write_tokenizer_config(folder: Path, config: dict[str, Any], spec: Spec, options: Options) -> None:
    """Writes `config` with the options, in transformers' words where it has them, and checks the whole folder."""
    config = {name: value for name, value in config.items() if name not in (OUR_SETTINGS, "model_max_length")}
    outputs = ("input_ids", "token_type_ids", "attention_mask")
    config["model_input_names"] = [name for name in options.output_names() if name in outputs]
    config |= {name: getattr(options, name) for name in ("truncation_side", "padding_side", "split_special_tokens")}
    if options.max_length is not None:
        config["model_max_length"] = options.max_length
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")

    written = read_reference(load_reference(Checkpoint(folder, {}), {}))
    if not is_same(written.spec, spec):
        raise ValueError("transformers would load another tokenizer than this one from its files, so none is written.")
    others = [name for name in OPTION_NAMES if getattr(options, name) != getattr(written.options, name)]
    if others:
        config[OUR_SETTINGS] = {name: getattr(options, name) for name in others}
        path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def is_same(first: Spec, second: Spec) -> bool:
    """Whether both give the same ids and texts. Naming a token's role may mark it as special, which changes no id."""

    def compared(spec: Spec) -> dict[str, Any]:
        roles = set(spec.roles.values())
        added = [dataclasses.replace(token, special=token.special or token.id in roles) for token in spec.added_tokens]
        in_order = tuple(sorted(added, key=lambda token: token.id))
        return decompress(stored_specs.pack(dataclasses.replace(spec, added_tokens=in_order, reference_files=None)))

    if isinstance(first.model, Unigram) and isinstance(second.model, Unigram):
        # The tokenizers library may misread the last bit of a score in JSON.
        scores = second.model.scores
        if len(first.model.scores) == len(scores) and np.allclose(first.model.scores, scores, rtol=1e-15, atol=0):
            first = dataclasses.replace(first, model=dataclasses.replace(first.model, scores=scores))
    return compared(first) == compared(second)
