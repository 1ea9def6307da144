"""Asks the reference what it does with every code point. No one version of Unicode matches its tables."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorpiece.tokenizer.spec import CODE_POINTS, SURROGATES, CharacterMap, Ranges, Settings, to_ranges

Normalize = Callable[[str], str]

_BLOCK = 256
# Unassigned, so normalizers keep it, never produce it, and do not look across it.
_SEPARATOR = "\U00050000"


def _reference(**stages: Settings) -> Any:
    import tokenizers  # Not at the top: a saved layer loads without it.

    model = {"type": "WordLevel", "vocab": {"": 0}, "unk_token": ""}
    return tokenizers.Tokenizer.from_str(json.dumps({"model": model, **stages}))


def normalizer(settings: Settings) -> Normalize:
    return _reference(normalizer=settings).normalizer.normalize_str


def all_characters() -> str:
    codes = np.r_[: SURROGATES.start, SURROGATES.stop : CODE_POINTS]
    return codes.astype("<u4").tobytes().decode("utf-32-le")


def normalize_each(normalize: Normalize, texts: Sequence[str]) -> list[str]:
    return normalize(_SEPARATOR.join(texts)).split(_SEPARATOR) if texts else []


def character_map(settings: Settings) -> CharacterMap:
    return _character_map(json.dumps(settings, sort_keys=True))


@functools.lru_cache(maxsize=16)
def _character_map(settings: str) -> CharacterMap:
    normalize = normalizer(json.loads(settings))
    replaced: dict[str, str] = {}
    deleted: list[int] = []
    spaced: list[int] = []
    characters = all_characters()
    for start in range(0, len(characters), _BLOCK):
        block = characters[start : start + _BLOCK]
        # Nearly all blocks are treated alike throughout, and one question settles them.
        answer = normalize(block)
        if not answer:
            deleted += map(ord, block)
        elif answer.startswith(" ") and answer == f" {'  '.join(block)} ":
            spaced += map(ord, block)
        elif answer != block:
            for char, text in zip(block, normalize_each(normalize, block), strict=True):
                if not text:
                    deleted.append(ord(char))
                elif text == f" {char} ":
                    spaced.append(ord(char))
                elif text != char:
                    replaced[char] = text
    return CharacterMap(replaced, to_ranges(deleted), to_ranges(spaced))


@functools.cache
def matched_by(pattern: str) -> Ranges:
    """The characters that the regex engine of the reference's `Split` and `ByteLevel` matches with `pattern`."""
    others = {"type": "Replace", "pattern": {"Regex": rf"(?:(?!{pattern})[\s\S]){{1,999}}"}, "content": ""}
    return to_ranges(map(ord, normalizer(others)(all_characters())))


def dropped_and_isolated(settings: Settings) -> tuple[Ranges, Ranges]:
    """The characters that a pre-tokenizer drops, and those of which it makes a word each."""
    import tokenizers

    pre_tokenizer = _reference(pre_tokenizer=settings).pre_tokenizer
    characters = all_characters()
    text = tokenizers.PreTokenizedString(characters)
    pre_tokenizer.pre_tokenize(text)
    raw = characters.encode()
    dropped = ""
    isolated = ""
    position = 0
    for word, (start, end), _ in text.get_splits(offset_type="byte"):
        dropped += raw[position:start].decode()
        position = end
        # A letter that stands between two marks is a word of one character too.
        if len(word) == 1 and len(pre_tokenizer.pre_tokenize_str(f"a{word}a")) == 3:
            isolated += word
    return to_ranges(map(ord, dropped)), to_ranges(map(ord, isolated))


@functools.cache
def word_boundaries() -> tuple[Ranges, Ranges]:
    """The reference's white space, and its punctuation."""
    return dropped_and_isolated({"type": "BertPreTokenizer"})


@functools.cache
def word_characters() -> Ranges:
    """The reference's `\\w`, by which `Whitespace` splits, and beside which a `single_word` token is rejected."""
    split = _reference(pre_tokenizer={"type": "Whitespace"}).pre_tokenizer.pre_tokenize_str
    # Planes 4 to 13 are unassigned, and the last two are for private use.
    characters = "".join(char for char in all_characters() if ord(char) >> 16 in (0, 1, 2, 3, 14))
    runs = [run for start in range(0, len(characters), 4096) for run, _ in split(characters[start : start + 4096])]
    return to_ranges(
        ord(char) for run in runs if [word for word, _ in split("a" + run[0])] == ["a" + run[0]] for char in run
    )
