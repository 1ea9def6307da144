"""Fits a checkpoint's settings to the tokenizer of a network whose weights aren't loaded."""

import dataclasses
import json
from collections.abc import Mapping

from tensorpiece.checkpoints.origin import Origin
from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.common.types import Json
from tensorpiece.tokenizer import stored_specs
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.loading.templates import read_template, template_processor
from tensorpiece.tokenizer.spec import Frame
from tensorpiece.tokenizer.spec_layer import definition_of

# Settings of generation that list ids of the checkpoint's own vocabulary.
_LISTS_OF_IDS = (
    *("bad_words_ids", "force_words_ids", "sequence_bias"),
    *("suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids"),
)


def with_ids_of(tokenizer: Tokenizer, origin: Origin, pretrained: Pretrained) -> Origin:
    """`origin` with the tokenizer's special ids in place of the checkpoint's. Ids that the user has set stay."""
    config = json.loads(origin.config_json)
    generation = None if origin.generation_json is None else json.loads(origin.generation_json)
    ids = _special_ids(tokenizer, {**pretrained.network.generation_defaults, **(generation or {}), **config})
    ids |= {name: value for name, value in pretrained.overrides.items() if name in ids}
    if generation is not None and ids["eos_token_id"] is None:
        raise ValueError(
            "This tokenizer has no end token and no separator, so the model couldn't learn where a text ends. Make "
            "it with `eos_token=` or `sep_token=`."
        )
    # Some families need a number for an id that the tokenizer lacks.
    fields = {field.name for field in dataclasses.fields(pretrained.network.config)}
    config |= {name: value for name, value in ids.items() if value is not None or name not in fields}
    origin = origin._replace(config_json=json.dumps(_without_lists_of_ids(config)))
    if generation is None:
        return origin
    return origin._replace(generation_json=json.dumps(_without_lists_of_ids(generation | ids)))


def _special_ids(tokenizer: Tokenizer, stored: Json) -> dict[str, int | None]:
    roles = definition_of(tokenizer).spec.roles
    start = roles.get("bos", roles.get("cls"))
    end = roles.get("eos", roles.get("sep"))
    ids = {"bos_token_id": start, "eos_token_id": end, "pad_token_id": roles.get("pad")}
    if stored.get("decoder_start_token_id") is not None:
        # T5's decoder starts from the pad token, and BART's from the end token.
        is_end = stored["decoder_start_token_id"] == stored.get("eos_token_id")
        ids["decoder_start_token_id"] = end if is_end else roles.get("pad", end)
    # A forced first token must be the one that the targets start with.
    before, _ = _frame(tokenizer).runs
    if_stored = {
        "forced_bos_token_id": before[0] if before else None,
        "forced_eos_token_id": end,
        "cls_token_id": roles.get("cls"),
        "sep_token_id": roles.get("sep"),
    }
    return ids | {name: value for name, value in if_stored.items() if stored.get(name) is not None}


def _without_lists_of_ids(settings: Mapping[str, object]) -> Json:
    return {name: value for name, value in settings.items() if name not in _LISTS_OF_IDS}


def _frame(tokenizer: Tokenizer) -> Frame:
    spec, options = definition_of(tokenizer)
    return spec.template.frame(False, options.add_special_tokens)


def for_generation(tokenizer: Tokenizer, has_encoder: bool) -> Tokenizer:
    """`tokenizer`, or a copy whose template ends a text as this kind of network needs.

    With an encoder, a target is a whole text, so it must close with the end token. A decoder alone goes on from its
    prompt, which therefore must not: `[CLS] the tea [SEP]` becomes `[CLS] the tea`, and training adds the end token.
    """
    spec, options = definition_of(tokenizer)
    end = spec.roles.get("eos", spec.roles.get("sep"))
    frame = _frame(tokenizer)
    before, after = frame.runs
    if end is None or (end in after) == has_encoder:
        return tokenizer
    after = (*after, end) if has_encoder else after[: after.index(end)]
    single = Frame((before, after), (frame.run_types[0], (0,) * len(after)), frame.text_types)
    processor = template_processor(single, spec.template.frame(True, options.add_special_tokens), spec.token_strings())
    files = spec.reference_files
    if files is not None:
        stored = json.loads(files)
        stored["tokenizer"]["post_processor"] = processor
        files = json.dumps(stored, ensure_ascii=False)
    spec = dataclasses.replace(spec, template=read_template(processor), reference_files=files)
    changes = {"spec": stored_specs.pack(spec), "add_special_tokens": True}
    return type(tokenizer).from_config(tokenizer.get_config() | changes)
