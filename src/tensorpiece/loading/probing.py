"""Asks the reference what it does with every code point. No one version of Unicode matches its tables."""

import functools
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from tensorpiece.spec import (
    CODE_POINTS,
    SURROGATES,
    CharacterMap,
    MarkOrder,
    Normalizer,
    Ranges,
    to_ranges,
)

Normalize = Callable[[str], str]

_BLOCK = 256
# Unassigned, so normalizers keep it, never produce it, and do not look across it.
_SEPARATOR = "\U00050000"


def _all_characters() -> str:
    codes = np.r_[: SURROGATES.start, SURROGATES.stop : CODE_POINTS]
    return codes.astype("<u4").tobytes().decode("utf-32-le")


def normalize_each(normalize: Normalize, texts: Sequence[str]) -> list[str]:
    return normalize(_SEPARATOR.join(texts)).split(_SEPARATOR) if texts else []


def character_map(normalize: Normalize) -> CharacterMap:
    replaced: dict[str, str] = {}
    deleted: list[int] = []
    spaced: list[int] = []
    characters = _all_characters()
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
def bert_normalizer(clean_text: bool, chinese: bool, strip_accents: bool, lowercase: bool) -> Normalizer:
    reference = normalizers.BertNormalizer(clean_text, chinese, strip_accents, lowercase)
    characters = character_map(reference.normalize_str)
    return Normalizer(characters, _mark_order(characters, clean_text) if strip_accents else None)


def _mark_order(characters: CharacterMap, clean_text: bool) -> MarkOrder:
    decompose = normalizers.NFD().normalize_str
    # A combining class never changes once assigned, but the reference may be too old to know the mark.
    # It knows those that it moves past U+0334 or U+0345, which have the lowest class and the highest.
    marks = [char for char in _all_characters()[:0x20000] if unicodedata.combining(char)]
    classes = {
        mark: unicodedata.combining(mark)
        for mark in marks
        if decompose(mark) == mark and any(decompose(p) != p for p in (mark + "\u0334", "\u0345" + mark))
    }
    clean = normalizers.BertNormalizer(clean_text, False, False, False).normalize_str
    cleaned = character_map(clean).deleted
    changed = [*characters.replaced, *marks]
    decomposed = {
        char: text
        for char, text in zip(changed, normalize_each(decompose, changed), strict=True)
        if text != char and any(part in classes for part in text)
    }
    return MarkOrder(CharacterMap(decomposed, cleaned), classes)


@functools.cache
def word_boundaries() -> tuple[Ranges, Ranges]:
    """The white space that the reference's pre-tokenizers drop, and the punctuation that BERT's isolates."""
    pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    characters = _all_characters()
    text = tokenizers.PreTokenizedString(characters)
    pre_tokenizer.pre_tokenize(text)
    raw = characters.encode()
    whitespace, punctuation, position = "", "", 0
    for word, (start, end), _ in text.get_splits(offset_type="byte"):
        whitespace += raw[position:start].decode()
        position = end
        # A letter that stands between two marks is a word of one character too.
        if len(word) == 1 and len(pre_tokenizer.pre_tokenize_str(f"a{word}a")) == 3:
            punctuation += word
    return to_ranges(map(ord, whitespace)), to_ranges(map(ord, punctuation))


@functools.cache
def word_characters() -> Ranges:
    """The characters beside which the reference rejects a `single_word` token."""
    reference = tokenizers.Tokenizer(tokenizers.models.WordLevel({"": 0}, unk_token=""))
    reference.add_tokens([tokenizers.AddedToken(_SEPARATOR, single_word=True)])
    # Planes 4 to 13 are unassigned, and the last two are for private use.
    characters = [char for char in _all_characters() if ord(char) >> 16 in (0, 1, 2, 3, 14)]
    found: list[int] = []
    for start in range(0, len(characters), _BLOCK):
        block = characters[start : start + _BLOCK]
        encoding = reference.encode("".join(f"{_SEPARATOR}{char} " for char in block))
        accepted = {begin // 3 for id_, (begin, _) in zip(encoding.ids, encoding.offsets, strict=True) if id_}
        found += [ord(char) for index, char in enumerate(block) if index not in accepted]
    return to_ranges(found)
