"""Reads each stage of a reference tokenizer from its JSON form, and refuses the rest by name."""

import dataclasses
from typing import Any

from tensorpiece.loading import probing
from tensorpiece.loading.precompiled import precompiled_normalizer
from tensorpiece.spec import (
    Decoding,
    Frame,
    Normalizer,
    Spec,
    Template,
    Unigram,
    WordPiece,
    bert_template,
    from_ranges,
)

Component = dict[str, Any]


def unsupported(what: str) -> ValueError:
    return ValueError(
        f"tensorpiece can't reproduce {what}. It supports BERT-style WordPiece tokenizers, and "
        "SentencePiece Unigram ones in the style of T5 and XLM-RoBERTa."
    )


def _name(component: Component | None) -> str:
    if component is None:
        return "None"
    parts = next((value for value in component.values() if isinstance(value, list)), [])
    if component["type"] == "Sequence":
        return _name(parts[0]) if len(parts) == 1 else f"Sequence[{', '.join(map(_name, parts))}]"
    return component["type"]


def _only(component: Component | None) -> Component:
    """The component itself, also where a Sequence holds nothing else."""
    if component is not None and component["type"] == "Sequence":
        parts = next(value for value in component.values() if isinstance(value, list))
        return _only(parts[0]) if len(parts) == 1 else component
    return component or {}


def read_model(pipeline: Component) -> dict[str, Any]:
    """The fields of a spec that describe the vocabulary and its model."""
    kind, splitter = pipeline["model"]["type"], _name(pipeline["pre_tokenizer"])
    if (kind, splitter) == ("WordPiece", "BertPreTokenizer"):
        return _read_wordpiece(pipeline["model"])
    if (kind, splitter) == ("Unigram", "Sequence[WhitespaceSplit, Metaspace]"):
        return _read_unigram(pipeline["model"], _only(pipeline["pre_tokenizer"]["pretokenizers"][1]))
    byte_level = "byte-level " if "ByteLevel" in splitter else ""
    raise unsupported(f"a {byte_level}{kind} model with the pre-tokenizer {splitter}")


def _read_wordpiece(model: Component) -> dict[str, Any]:
    vocabulary, prefix = model["vocab"], model["continuing_subword_prefix"]
    if model["unk_token"] not in vocabulary:
        raise ValueError(
            f"The unknown token {model['unk_token']!r} is not in the vocabulary. Name the right one with "
            "`unk_token=...`."
        )
    _, punctuation = probing.word_boundaries()
    # With such a prefix no word can begin like a continuation, so a token is one or the other.
    if set(map(ord, prefix)).isdisjoint(from_ranges(punctuation)):
        raise unsupported(f"the continuing_subword_prefix {prefix!r}, which has no punctuation")
    tokens: list[str | None] = [None] * (max(vocabulary.values()) + 1)
    for token, token_id in vocabulary.items():
        tokens[token_id] = token
    return {
        "tokens": tuple(tokens),
        "unknown_id": vocabulary[model["unk_token"]],
        "wordpiece": WordPiece(prefix, model["max_input_chars_per_word"], punctuation),
        "unigram": None,
    }


def _read_unigram(model: Component, metaspace: Component) -> dict[str, Any]:
    if model["byte_fallback"]:
        raise unsupported("a Unigram model with byte_fallback")
    if model["unk_id"] is None:
        raise unsupported("a Unigram model with no unk_id")
    if (metaspace["prepend_scheme"], metaspace["split"]) != ("always", True):
        raise unsupported(f"the pre-tokenizer {metaspace}")
    tokens, scores = zip(*model["vocab"], strict=True)
    return {
        "tokens": tokens,
        "unknown_id": model["unk_id"],
        "wordpiece": None,
        "unigram": Unigram(metaspace["replacement"], scores),
    }


def read_normalizer(component: Component | None) -> Normalizer:
    name, settings = _name(component), _only(component)
    if name in ("None", "Sequence[]"):
        return Normalizer()
    if name == "Lowercase":
        return probing.bert_normalizer(False, False, False, True)
    if name == "BertNormalizer":
        lowercase, strip_accents = settings["lowercase"], settings["strip_accents"]
        strip_accents = lowercase if strip_accents is None else strip_accents
        return probing.bert_normalizer(
            settings["clean_text"], settings["handle_chinese_chars"], strip_accents, lowercase
        )
    if name == "Precompiled":
        return precompiled_normalizer(settings["precompiled_charsmap"])
    raise unsupported(f"the normalizer {name}")


def read_template(component: Component | None) -> Template:
    name, settings = _name(component), _only(component)
    if name == "None":
        return Template(Frame(((), ()), ((), ()), (0,)), Frame(((), (), ()), ((), (), ()), (0, 1)))
    if name == "TemplateProcessing":
        table = settings["special_tokens"]
        return Template(_frame(settings["single"], table, "A"), _frame(settings["pair"], table, "AB"))
    if name not in ("BertProcessing", "RobertaProcessing"):
        raise unsupported(f"the post-processor {name}")
    bert = bert_template(settings["cls"][1], settings["sep"][1])
    if name == "BertProcessing":
        return bert
    start, end = bert.single.runs
    return Template(
        bert.single,
        Frame((start, end * 2, end), ((0,), (0, 0), (0,)), (0, 0)),
        retypes_windows=True,
        trim_offsets=settings["trim_offsets"],
        keep_first_space=settings["add_prefix_space"],
    )


def _frame(pieces: list[Component], table: Component, expected_texts: str) -> Frame:
    texts = [piece["Sequence"] for piece in pieces if "Sequence" in piece]
    order = "".join(text["id"] for text in texts)
    if order != expected_texts:
        raise unsupported(f"a TemplateProcessing that lays out {order!r} where {expected_texts!r} is usual")
    runs: list[tuple[int, ...]] = [()]
    run_types: list[tuple[int, ...]] = [()]
    for piece in pieces:
        if special := piece.get("SpecialToken"):
            ids = tuple(table[special["id"]]["ids"])
            runs[-1] += ids
            run_types[-1] += (special["type_id"],) * len(ids)
        else:
            runs.append(())
            run_types.append(())
    return Frame(tuple(runs), tuple(run_types), tuple(text["type_id"] for text in texts))


def read_decoding(pipeline: Component, cleans_text: bool) -> Decoding:
    decoder, model = _only(pipeline["decoder"]), pipeline["model"]
    kinds = (model["type"], _name(pipeline["decoder"]))
    if not decoder:
        return Decoding(False, False, cleans_text)
    if kinds == ("WordPiece", "WordPiece") and decoder["prefix"] == model["continuing_subword_prefix"]:
        return Decoding(True, decoder["cleanup"], cleans_text)
    if kinds == ("Unigram", "Metaspace") and decoder["prepend_scheme"] != "never":
        marker = _only(pipeline["pre_tokenizer"]["pretokenizers"][1])["replacement"]
        if decoder["replacement"] == marker:
            return Decoding(True, False, cleans_text)
    raise unsupported(f"the decoder {decoder} on a {model['type']} model")


def with_wordpiece_settings(spec: Spec, prefix: str | None, word_limit: int | None, unknown: str | None) -> Spec:
    assert spec.wordpiece
    model = {
        "vocab": {token: token_id for token_id, token in enumerate(spec.tokens) if token is not None},
        "continuing_subword_prefix": spec.wordpiece.prefix if prefix is None else prefix,
        "max_input_chars_per_word": word_limit or spec.wordpiece.max_word_length,
        "unk_token": unknown or spec.tokens[spec.unknown_id],
    }
    return dataclasses.replace(spec, **_read_wordpiece(model))
