"""Turns a loaded tokenizer of transformers or of tokenizers into a spec and its default options."""

import copy
import json
from collections import defaultdict
from typing import Any, TypeVar

from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.loading.loaded import Loaded
from tensorpiece.tokenizer.loading.templates import parts_of, read_template
from tensorpiece.tokenizer.loading.transformers_library import Backend, Reference
from tensorpiece.tokenizer.loading.vocabulary import missing_token, misspelled_roles
from tensorpiece.tokenizer.options import Options
from tensorpiece.tokenizer.spec import (
    AddedToken,
    Component,
    Decoder,
    Model,
    Normalizer,
    PreTokenizer,
    Settings,
    Spec,
    unsupported,
)
from tensorpiece.tokenizer.text.decoders.cleanup import Cleanup
from tensorpiece.tokenizer.text.decoders.spaces import Spaces
from tensorpiece.tokenizer.text.kinds import KINDS

Stage = TypeVar("Stage", bound=Component)

ROLES = ("pad", "unk", "cls", "sep", "mask", "bos", "eos")
ROLE_ARGUMENTS = tuple(f"{role}_token" for role in ROLES)
_STAGE_NAMES = {Normalizer: "normalizer", PreTokenizer: "pre-tokenizer", Model: "model", Decoder: "decoder"}
# A tokenizer.json names no roles, but marks the usual tokens as special.
_USUAL_TOKENS = {role: (f"<{role}>", f"[{role.upper()}]") for role in ROLES} | {"bos": ("<s>",), "eos": ("</s>",)}
_CLEANS_BPE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
_KEPT_SETTINGS = ("chat_template", "clean_up_tokenization_spaces", _CLEANS_BPE)
# The key of config.json and tokenizer_config.json for the settings that transformers has no place for.
OUR_SETTINGS = "tensorpiece"
_TRUNCATIONS = {"LongestFirst": "longest_first", "OnlyFirst": "only_first", "OnlySecond": "only_second"}


def read_reference(tokenizer: Reference, named: dict[str, Any] | None = None) -> Loaded:
    """`named` has arguments such as `pad_token`, which give roles to tokens that the tokenizer has."""
    backend = _backend_of(tokenizer)
    is_bare = tokenizer is backend
    try:
        backend = _with_special(backend, {str(token) for token in (named or {}).values() if token is not None})
        pipeline = json.loads(backend.to_str())
    except Exception as error:  # The reference raises nothing narrower for components written in Python.
        raise unsupported(f"{type(tokenizer).__name__}'s custom component ({error})") from error
    model_kind = _kind_for(Model, pipeline["model"])
    model = model_kind.read(pipeline["model"])
    normalizers = _read_all(Normalizer, pipeline["normalizer"])
    pre_tokenizers = _read_all(PreTokenizer, pipeline["pre_tokenizer"])
    template = read_template(pipeline["post_processor"])
    if (
        template.trim_offsets
        and model_kind.reads == ("Unigram",)
        and not any(p.drops_whitespace for p in pre_tokenizers)
    ):
        raise unsupported("trim_offsets on a Unigram model whose words can have white space")
    decoders = _read_all(Decoder, pipeline["decoder"]) or (Spaces(),)
    kinds = {type(decoder).__name__ for decoder in decoders}
    if len(decoders) > 1 and kinds & {"ByteLevel", "WordPiece"}:
        raise unsupported(f"the decoder Sequence of {[type(decoder).__name__ for decoder in decoders]}")
    added_tokens, warnings = _read_added_tokens(backend, pipeline["added_tokens"])
    roles, defaults = _bare_settings(tokenizer, pipeline) if is_bare else _settings(tokenizer)
    spec = Spec(
        tokens=model_kind.read_tokens(pipeline["model"]),
        normalizers=normalizers,
        pre_tokenizers=pre_tokenizers,
        model=model,
        decoders=decoders if is_bare or not _cleans_text(tokenizer, pipeline) else (*decoders, Cleanup()),
        whitespace=probing.word_boundaries()[0],
        added_tokens=added_tokens,
        word_characters=probing.word_characters() if any(t.single_word for t in added_tokens) else (),
        template=template,
        roles=_with_named(backend, _usual_roles(added_tokens, ROLES if is_bare else ("pad",)) | roles, named or {}),
        reference_files=_files_of(tokenizer, pipeline),
        pad_type_id=(pipeline["padding"] or {}).get("pad_type_id", 0) if is_bare else tokenizer.pad_token_type_id,
    )
    most_bytes = {name: min(getattr(Options, name), spec.most_bytes) for name in ("max_text_bytes", "max_batch_bytes")}
    most_bytes["max_word_bytes"] = model.max_word_bytes
    return Loaded(spec, Options().updated(most_bytes | defaults), (*warnings, *misspelled_roles(spec)))


def _files_of(tokenizer: Reference, pipeline: Settings) -> str:
    config = {name: getattr(tokenizer, name) for name in _KEPT_SETTINGS if getattr(tokenizer, name, None) is not None}
    without_vocabulary = pipeline | {"model": pipeline["model"] | {"vocab": None}, "truncation": None, "padding": None}
    return json.dumps({"tokenizer": without_vocabulary, "tokenizer_config": config}, ensure_ascii=False)


def _kind_for(stage: type[Stage], settings: Settings) -> type[Stage]:
    for kind in KINDS[stage]:
        if issubclass(kind, stage) and settings["type"] in kind.reads:
            return kind
    raise unsupported(f"the {_STAGE_NAMES[stage]} {settings['type']}")


def _read_all(stage: type[Stage], settings: Settings | None) -> tuple[Stage, ...]:
    return tuple(_kind_for(stage, part).read(part) for part in parts_of(settings))


def _backend_of(tokenizer: Reference) -> Backend:
    kind = type(tokenizer).__name__
    if type(tokenizer).__module__.split(".")[0] == "tokenizers" and hasattr(tokenizer, "to_str"):
        return tokenizer
    if not hasattr(tokenizer, "model_input_names"):
        raise TypeError(
            f"Expected a tokenizer of transformers or a tokenizers.Tokenizer. Received: {kind}. "
            "For a name, a folder or a file, use `from_pretrained`."
        )
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise unsupported(f"{kind}, which is not backed by the tokenizers library")
    if hasattr(tokenizer, "set_tgt_lang_special_tokens"):
        raise unsupported(f"{kind}, which changes its template with the language")
    return tokenizer.backend_tokenizer


def _cleans_text(tokenizer: Reference, pipeline: Settings) -> bool:
    insists = getattr(tokenizer, _CLEANS_BPE, False)
    return bool(tokenizer.clean_up_tokenization_spaces and (pipeline["model"]["type"] != "BPE" or insists))


def _settings(tokenizer: Reference) -> tuple[dict[str, int], dict[str, Any]]:
    """The roles and default options of a transformers tokenizer."""
    named = tokenizer.special_tokens_map
    roles = {
        role: tokenizer.convert_tokens_to_ids(named[f"{role}_token"]) for role in ROLES if f"{role}_token" in named
    }
    return roles, {
        # transformers writes "no limit" as 1e30.
        "max_length": int(tokenizer.model_max_length) if tokenizer.model_max_length < 2**31 else None,
        "padding_side": tokenizer.padding_side,
        "truncation_side": tokenizer.truncation_side,
        "split_special_tokens": bool(tokenizer.split_special_tokens),
        "return_token_type_ids": "token_type_ids" in tokenizer.model_input_names,
        "return_attention_mask": "attention_mask" in tokenizer.model_input_names,
        **tokenizer.init_kwargs.get(OUR_SETTINGS, {}),
    }


def _bare_settings(backend: Backend, pipeline: Settings) -> tuple[dict[str, int], dict[str, Any]]:
    """The same for a `tokenizers.Tokenizer`, from its own settings for truncation and padding."""
    model = pipeline["model"]
    truncation = pipeline["truncation"]
    padding = pipeline["padding"]
    unknown_id = backend.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
    roles = {} if unknown_id is None else {"unk": unknown_id}
    defaults: dict[str, Any] = {
        "return_token_type_ids": False,  # As transformers has it for such a tokenizer.
        "split_special_tokens": getattr(backend, "encode_special_tokens", False),
    }
    if truncation:
        defaults["max_length"] = truncation["max_length"]
        defaults["truncation"] = _TRUNCATIONS[truncation["strategy"]]
        defaults["truncation_side"] = truncation["direction"].lower()
    if padding:
        roles["pad"] = padding["pad_id"]
        defaults["padding_side"] = padding["direction"].lower()
        defaults["pad_to_multiple_of"] = padding["pad_to_multiple_of"] or None
        if isinstance(padding["strategy"], dict):
            defaults |= {"padding": "max_length", "max_length": padding["strategy"]["Fixed"]}
            defaults.setdefault("truncation", False)
            if truncation and truncation["max_length"] != defaults["max_length"]:
                raise unsupported("padding to one length and truncation to another. Call `no_padding()` on it first")
    return roles, defaults


def _usual_roles(added_tokens: tuple[AddedToken, ...], roles: tuple[str, ...]) -> dict[str, int]:
    special = [token for token in reversed(added_tokens) if token.special]
    return {role: token.id for role in roles for token in special if token.content in _USUAL_TOKENS[role]}


def _with_special(backend: Backend, tokens: set[str]) -> Backend:
    """`backend`, or a copy in which those of `tokens` that it has are special, as transformers makes a named token."""
    added = {token.content: token for token in backend.get_added_tokens_decoder().values()}
    tokens = tokens - {content for content, token in added.items() if token.special}
    if plain := [added.get(token, token) for token in sorted(tokens) if backend.token_to_id(token) is not None]:
        backend = copy.deepcopy(backend)
        backend.add_special_tokens(plain)
    return backend


def _with_named(backend: Backend, roles: dict[str, int], named: dict[str, Any]) -> dict[str, int]:
    for argument, token in named.items():
        if token is not None:
            token_id = backend.token_to_id(str(token))
            if token_id is None:
                raise missing_token(argument, str(token), backend.get_vocab())
            roles[argument.removesuffix("_token")] = token_id
    return roles


def _read_added_tokens(backend: Backend, entries: list[dict[str, Any]]) -> tuple[tuple[AddedToken, ...], list[str]]:
    by_pattern = defaultdict(list)
    for entry in entries:
        pattern = entry["content"]
        if entry["normalized"] and backend.normalizer is not None:
            pattern = backend.normalizer.normalize_str(pattern)
        if not pattern:
            raise unsupported(f"the added token {entry['content']!a}, which normalizes to nothing")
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


def _put_winner_first(backend: Backend, rivals: list[AddedToken]) -> None:
    found = backend.encode(rivals[0].content, add_special_tokens=False).ids
    rivals.sort(key=lambda token: token.id not in found)
    if rivals[0].id not in found:
        contents = [token.content for token in rivals]
        raise unsupported(f"the added tokens {contents}, which are the same once normalized")


def with_lowercase(tokenizer: Reference, lowercase: bool) -> Reference:
    """A copy of a BERT tokenizer that does or doesn't lowercase."""
    tokenizer = copy.deepcopy(tokenizer)
    backend = _backend_of(tokenizer)
    normalizer = backend.normalizer
    normalizer.lowercase = lowercase
    backend.normalizer = normalizer
    return tokenizer
