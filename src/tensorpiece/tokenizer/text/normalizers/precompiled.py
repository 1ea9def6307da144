"""Reads SentencePiece's precompiled normalizer as the reference applies it.

The reference looks up each grapheme cluster of under six bytes, and replaces all of it by the entry of its
shortest prefix. Any other cluster goes character by character.
"""

import base64
import unicodedata
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import gather, previous, row_sums, true_indices
from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.portable.code_table import within
from tensorpiece.tokenizer.portable.stream import Stream, is_edge
from tensorpiece.tokenizer.probing import Normalize, normalize_each
from tensorpiece.tokenizer.spec import (
    SURROGATES,
    CharacterMap,
    Ranges,
    Settings,
    from_ranges,
    require,
    require_ranges,
    to_ranges,
)
from tensorpiece.tokenizer.text.normalizers import code_points
from tensorpiece.tokenizer.text.normalizers.characters import MappingNormalizer
from tensorpiece.tokenizer.text.steps import RareRewriter, Steps, Table
from tensorpiece.tokenizer.text.tokens import Rewritten

_LONGEST_CLUSTER = 5
_ACUTE = "\u0301"


@dataclass(frozen=True)
class Clusters:
    extenders: Ranges  # Join the character before them.
    prefixes: Ranges  # Join the character after them.
    controls: Ranges  # Join nothing.
    composed: dict[str, str]  # A character and its marks -> the character that they become.

    def __post_init__(self) -> None:
        require_ranges(self.extenders, self.prefixes, self.controls)
        valid = all(len(key) in (2, 3) and len(char) == 1 for key, char in self.composed.items())
        require(valid, "a composition is malformed")


@dataclass(frozen=True)
class Precompiled(MappingNormalizer):
    reads = ("Precompiled",)
    is_portable = True

    clusters: Clusters

    @classmethod
    def read(cls, settings: Settings) -> Self:
        characters = probing.character_map(settings)
        keys = _short_keys(base64.b64decode(settings["precompiled_charsmap"]))
        return cls(characters, _clusters(probing.normalizer(settings), characters, keys))

    def steps(self) -> Steps:
        table = self.table()
        return [ClusterComposer(self.clusters, table), table]


class ClusterComposer(RareRewriter):
    """Reduces each short grapheme cluster that the normalizer knows to the one character it stands for."""

    def __init__(self, clusters: Clusters, table: Table) -> None:
        self._clusters = clusters
        self._mapped = to_ranges(table)
        self._composed = code_points.Lookup({key: ord(char) for key, char in clusters.composed.items()})
        bases = {code for code in table if code < 0x10000} - set(from_ranges(clusters.controls))
        first, second = (code_points.any_of(key[i] for key in clusters.composed) for i in (0, 1))
        extender = patterns.any_of(clusters.extenders)
        self.hint = rf"{patterns.any_of(to_ranges(bases))}{extender}|{first}{second}|\r\n"
        self.raw_hint = rf"{extender}|{second}|\r\n"
        self._triggers = to_ranges({*from_ranges(clusters.extenders), ord("\r")})

    def rewrite_all(self, texts: tf.Tensor) -> Rewritten:
        chars = code_points.decode(texts)
        codes = self._composed_codes(chars.codes, chars.starts > 0)
        return code_points.encode(codes, chars.starts, chars.rows, tf.size(texts))

    def portable(self, stream: Stream) -> Stream:
        def composed() -> Stream:
            at_edge = is_edge(stream.codes)
            codes = self._composed_codes(stream.codes, ~(at_edge | previous(at_edge)))
            return Stream(codes, stream.origins).where(codes >= 0)

        return stream.rewritten_if_any(within(self._triggers, stream.codes), composed)

    def _composed_codes(self, codes: tf.Tensor, may_join: tf.Tensor) -> tf.Tensor:
        """Each character's new code, or -1 if its cluster has swallowed it."""
        is_control = within(self._clusters.controls, codes)
        joins = within(self._clusters.extenders, codes) & ~previous(is_control)
        joins |= previous(within(self._clusters.prefixes, codes)) & ~is_control
        joins |= tf.equal(previous(codes), ord("\r")) & tf.equal(codes, ord("\n"))
        joins &= may_join
        clusters = tf.cumsum(tf.cast(~joins, tf.int32)) - 1
        firsts = true_indices(~joins)
        sizes = row_sums(code_points.byte_sizes(codes), tf.concat([firsts, tf.shape(codes)], 0))
        opens_short = ~joins & (gather(sizes, clusters) <= _LONGEST_CLUSTER)

        marks = tf.pad(tf.where(joins, codes, 0), [[0, 2]])
        of_two = self._composed(codes, marks[1:-1])
        of_three = self._composed(codes, marks[1:-1], marks[2:])
        composed = tf.where(opens_short, tf.where(of_two > 0, of_two, of_three), 0)
        swallows_marks = (composed > 0) | (opens_short & within(self._mapped, codes))
        is_swallowed = joins & gather(swallows_marks, gather(firsts, clusters))
        return tf.where(is_swallowed, -1, tf.where(composed > 0, composed, codes))


def _short_keys(charsmap: bytes) -> list[str]:
    """The keys that fit in a short cluster, from the darts-clone trie that opens `charsmap`."""
    size = int.from_bytes(charsmap[:4], "little")
    units = np.frombuffer(charsmap, "<u4", size // 4, offset=4).astype(np.int64)
    labels = np.arange(1, 256)
    nodes = np.zeros(1, np.int64)
    paths = [b""]
    keys = []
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
    extenders = set()
    prefixes = set()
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
