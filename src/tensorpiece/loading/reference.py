"""Turns a loaded transformers tokenizer into a spec and its default options."""

import copy
import json
from collections import defaultdict
from typing import Any

from tensorpiece.loading import components, probing
from tensorpiece.loading.loaded import Loaded
from tensorpiece.loading.vocabulary import misspelled_roles
from tensorpiece.options import Options
from tensorpiece.spec import AddedToken, Spec

ROLES = ("pad", "unk", "cls", "sep", "mask", "bos", "eos")


def read_reference(tokenizer: Any) -> Loaded:
    backend = _backend_of(tokenizer)
    try:
        pipeline = json.loads(backend.to_str())
    except Exception as error:  # The reference raises nothing narrower for components written in Python.
        raise components.unsupported(f"{type(tokenizer).__name__}'s custom component ({error})") from error
    model = components.read_model(pipeline)
    added_tokens, warnings = _read_added_tokens(backend, pipeline["added_tokens"])
    spec = Spec(
        **model,
        normalizer=components.read_normalizer(pipeline["normalizer"]),
        whitespace=probing.word_boundaries()[0],
        added_tokens=added_tokens,
        word_characters=probing.word_characters() if any(t.single_word for t in added_tokens) else (),
        template=components.read_template(pipeline["post_processor"]),
        decoding=components.read_decoding(pipeline, bool(tokenizer.clean_up_tokenization_spaces)),
        roles=_read_roles(tokenizer, added_tokens),
        pad_type_id=tokenizer.pad_token_type_id,
    )
    defaults = {
        # transformers writes "no limit" as 1e30.
        "max_length": int(tokenizer.model_max_length) if tokenizer.model_max_length < 2**31 else None,
        "padding_side": tokenizer.padding_side,
        "truncation_side": tokenizer.truncation_side,
        "split_special_tokens": bool(tokenizer.split_special_tokens),
        "return_token_type_ids": "token_type_ids" in tokenizer.model_input_names,
        "return_attention_mask": "attention_mask" in tokenizer.model_input_names,
    }
    return Loaded(spec, Options().updated(defaults), (*warnings, *misspelled_roles(spec)))


def _backend_of(tokenizer: Any) -> Any:
    kind = type(tokenizer).__name__
    if not hasattr(tokenizer, "model_input_names"):
        raise TypeError(
            f"Expected a transformers tokenizer, as AutoTokenizer.from_pretrained returns. Received: {kind}. "
            "For a name or a folder, use `from_pretrained`."
        )
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise components.unsupported(f"{kind}, which is not backed by the tokenizers library")
    if hasattr(tokenizer, "set_tgt_lang_special_tokens"):
        raise components.unsupported(f"{kind}, which changes its template with the language")
    return tokenizer.backend_tokenizer


def _read_roles(tokenizer: Any, added_tokens: tuple[AddedToken, ...]) -> dict[str, int]:
    # A tokenizer.json whose config names no padding token still marks the usual one as special.
    pad_ids = [token.id for token in added_tokens if token.special and token.content in ("<pad>", "[PAD]")]
    roles = {"pad": pad_ids[0]} if pad_ids else {}
    named = tokenizer.special_tokens_map
    return roles | {
        role: tokenizer.convert_tokens_to_ids(named[f"{role}_token"]) for role in ROLES if f"{role}_token" in named
    }


def _read_added_tokens(backend: Any, entries: list[dict[str, Any]]) -> tuple[tuple[AddedToken, ...], list[str]]:
    by_pattern = defaultdict(list)
    for entry in entries:
        pattern = entry["content"]
        if entry["normalized"] and backend.normalizer is not None:
            pattern = backend.normalizer.normalize_str(pattern)
        if not pattern:
            raise components.unsupported(f"the added token {entry['content']!a}, which normalizes to nothing")
        by_pattern[entry["normalized"], pattern].append(AddedToken(pattern=pattern, **entry))
    rivalries = [rivals for rivals in by_pattern.values() if len(rivals) > 1]
    for rivals in rivalries:
        _put_winner_first(backend, rivals)
    warnings = [
        f"The added tokens {[token.content for token in rivals]} are the same once normalized "
        f"({len(rivalries)} such groups). transformers picks one at random each time it loads them, and "
        "tensorpiece keeps this load's pick. Add only one of each group."
        for rivals in rivalries[:1]
    ]
    return tuple(token for rivals in by_pattern.values() for token in rivals), warnings


def _put_winner_first(backend: Any, rivals: list[AddedToken]) -> None:
    found = backend.encode(rivals[0].content, add_special_tokens=False).ids
    rivals.sort(key=lambda token: token.id not in found)
    if rivals[0].id not in found:
        contents = [token.content for token in rivals]
        raise components.unsupported(f"the added tokens {contents}, which are the same once normalized")


def with_lowercase(tokenizer: Any, lowercase: bool) -> Any:
    """A copy of a BERT tokenizer that does or doesn't lowercase."""
    tokenizer = copy.deepcopy(tokenizer)
    backend = _backend_of(tokenizer)
    normalizer = backend.normalizer
    normalizer.lowercase = lowercase
    backend.normalizer = normalizer
    return tokenizer
