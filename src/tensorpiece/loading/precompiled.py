"""Reads SentencePiece's precompiled normalizer as the reference applies it.

The reference looks up each grapheme cluster of under six bytes, and replaces all of it by the entry of its
shortest prefix. Any other cluster goes character by character.
"""

import base64
import functools
import unicodedata

import numpy as np
from tokenizers import normalizers

from tensorpiece.loading.probing import Normalize, character_map, normalize_each
from tensorpiece.spec import SURROGATES, CharacterMap, Clusters, Normalizer, to_ranges

_LONGEST_CLUSTER = 5
_ACUTE = "\u0301"


@functools.cache
def precompiled_normalizer(charsmap_base64: str) -> Normalizer:
    charsmap = base64.b64decode(charsmap_base64)
    normalize = normalizers.Precompiled(charsmap).normalize_str
    characters = character_map(normalize)
    return Normalizer(characters, clusters=_clusters(normalize, characters, _short_keys(charsmap)))


def _short_keys(charsmap: bytes) -> list[str]:
    """The keys that fit in a short cluster, from the darts-clone trie that opens `charsmap`."""
    size = int.from_bytes(charsmap[:4], "little")
    units = np.frombuffer(charsmap, "<u4", size // 4, offset=4).astype(np.int64)
    labels = np.arange(1, 256)
    nodes, paths, keys = np.zeros(1, np.int64), [b""], []
    for _ in range(_LONGEST_CLUSTER):
        offsets = (units[nodes] >> 10) << ((units[nodes] & 0x200) >> 6)
        children = (nodes ^ offsets)[:, None] ^ labels
        parents, columns = np.nonzero(units[children] & 0x800000FF == labels)
        nodes = children[parents, columns]
        paths = [paths[parent] + bytes([column + 1]) for parent, column in zip(parents, columns, strict=True)]
        keys += [paths[index].decode() for index in np.flatnonzero(units[nodes] & 0x100)]
    return keys


def _clusters(normalize: Normalize, characters: CharacterMap, keys: list[str]) -> Clusters:
    table = characters.table()
    # A two-byte letter with an entry swallows an accent, unless a third character lengthens the cluster.
    base = next((char for char in characters.replaced if char.isalpha() and len(char.encode()) == 2), None)
    if base is None or ord(_ACUTE) in table:
        raise ValueError("tensorpiece can't reproduce this Precompiled normalizer: it is not based on NFKC.")
    swallowed = table[ord(base)]
    codes = [code for code in (*range(0x80, 0x20000), *range(0xE0000, 0xE1000)) if code not in SURROGATES]
    after = normalize_each(normalize, [base + _ACUTE + chr(code) for code in codes])
    before = normalize_each(normalize, [chr(code) + base + _ACUTE for code in codes])
    extenders, prefixes = set(), set()
    for code, text_after, text_before in zip(codes, after, before, strict=True):
        alone = table.get(code, chr(code))
        if text_after != swallowed + alone:
            extenders.add(code)
        if text_before != alone + swallowed:
            prefixes.add(code)
    invisible = ("Cc", "Cf", "Zl", "Zp")
    controls = {code for code in (*range(0x80), *codes) if unicodedata.category(chr(code)) in invisible}

    composed = {}
    for key in keys:
        if len(key) > 1 and ord(key[0]) not in table and all(ord(mark) in extenders for mark in key[1:]):
            composed[key] = char = normalize(key)
            if len(char) != 1 or ord(char) in table:
                raise ValueError(f"tensorpiece can't reproduce the Precompiled normalizer's rule for {key!a}.")
    return Clusters(to_ranges(extenders), to_ranges(prefixes), to_ranges(controls - extenders - prefixes), composed)
