"""Finds special and added tokens in texts, and has the gaps between them tokenized."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import branch, constant
from tensorpiece.common.rows import Rows, gather, previous, row_ids, select, slices, totals_before, true_indices
from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.kernels.character_table import CharacterTable
from tensorpiece.tokenizer.kernels.longest_match import SubstringMatcher
from tensorpiece.tokenizer.spec import CODE_POINTS, AddedToken, Spec, to_ranges
from tensorpiece.tokenizer.text.steps import Restore, Step, Texts
from tensorpiece.tokenizer.text.tokens import Wanted, shift

# Ends each text of a joined batch. Valid UTF-8 never has this byte, so no token reaches across it.
_END_OF_TEXT = b"\xfe"
_TOO_COMMON_A_PREFIX = 4
_FLAGS = ("special", "single_word", "lstrip", "rstrip")


class _Pieces(NamedTuple):
    """Each text as a gap, and one more gap after each of its matches.

    `["a[X]b", "c"]` has the gaps `a b c`, which start at `0 4 0`, and one match, with the splits `0 1 1`.
    """

    gaps: tf.Tensor
    gap_starts: tf.Tensor | None  # Only for offsets.
    matches: Rows


class AddedTokens(Step):
    """One pass of the reference: over the raw text, or over the normalized one."""

    def __init__(self, spec: Spec, tokens: Sequence[AddedToken], repair: CharacterTable | None) -> None:
        by_pattern = {token.pattern: token for token in reversed(tokens)}
        self._repair = repair
        self._count = len(by_pattern)
        self._kernel = SubstringMatcher(list(by_pattern))
        self._ids = constant([token.id for token in by_pattern.values()], tf.int32)
        flags = {name: np.array([getattr(t, name) for t in by_pattern.values()]) for name in _FLAGS}
        self._flags = {name: constant(values) for name, values in flags.items() if values.any()}
        self._whitespace = patterns.any_of(spec.whitespace)
        self._word_character = patterns.any_of(spec.word_characters)

        depth = patterns.affordable_depth(by_pattern)
        # Where a token has U+FFFD, the text may still have invalid bytes.
        self.hint = patterns.start_of_any((pattern.split("\ufffd")[0] for pattern in by_pattern), depth)
        used = set(map(ord, "".join(by_pattern)))
        alphabet = to_ranges(code for code in used if code < 0x80)
        if max(used) >= 0x80:
            alphabet += ((0x80, CODE_POINTS - 1),)
        # Every match lies within such a region, which spares the slow kernel the rest. But the short prefixes
        # of thousands of words are found everywhere, and then the kernel alone is faster.
        region = f"{patterns.start_of_any(by_pattern, depth)}{patterns.any_of(alphabet)}*"
        self._region = region if depth > _TOO_COMMON_A_PREFIX else None

    def __call__(self, given: Texts, wanted: Wanted) -> tuple[Texts, Restore]:
        texts = given.strings
        with_starts = wanted.offsets or given.first_character_bytes is not None

        def unsplit() -> _Pieces:
            nothing = tf.zeros([0], tf.int32)
            fields = dict.fromkeys(("ids", "opens_word", "first", "last"), nothing)
            return _Pieces(texts, nothing if with_starts else None, Rows(wanted.pick(fields), nothing))

        suspected = patterns.found_in_any(texts, self.hint)
        pieces = branch(suspected, lambda: self._split(texts, wanted, with_starts), unsplit)
        gaps = Texts(pieces.gaps)
        if given.first_character_bytes is not None:
            splits = pieces.matches.splits
            gaps = branch(
                suspected, lambda: given.parts(*pieces[:2], splits + tf.range(tf.size(splits))), lambda: given
            )
        return gaps, lambda tokens: branch(suspected, lambda: _merge(pieces, tokens, wanted), lambda: tokens)

    def _split(self, texts: tf.Tensor, wanted: Wanted, with_starts: bool) -> _Pieces:
        if self._repair is not None:
            texts = self._repair.apply(texts)
        joined = tf.strings.join([tf.strings.reduce_join(texts, separator=_END_OF_TEXT), _END_OF_TEXT])
        text_starts = totals_before(tf.strings.length(texts) + 1)
        found, splits = self._accepted(joined, self._find(joined, text_starts), wanted)
        index = found["index"]
        starts = found["start"]
        ends = found["end"]
        rows = row_ids(splits)
        gaps_before = tf.range(tf.size(index)) + rows
        first_gaps = splits + tf.range(tf.size(splits))

        fields = {"ids": gather(self._ids, index), "opens_word": tf.ones_like(index)}
        # White space between two tokens goes to the earlier one, even that which opens the later one.
        if "rstrip" in self._flags:
            next_ends = tf.concat([ends, text_starts[-1:]], 0)[1:]
            size, fields["grown_right"] = self._strip("rstrip", index, slices(joined, ends, next_ends))
            ends += size
        if "lstrip" in self._flags:
            floors = tf.minimum(previous(ends), ends - 1)
            neighbours = slices(joined, floors, tf.maximum(starts, floors))
            size, fields["grown_left"] = self._strip("lstrip", index, neighbours)
            starts = tf.where(gather(self._flags["lstrip"], index), tf.maximum(starts - size, floors), starts)
        gap_starts = tf.dynamic_stitch([gaps_before + 1, first_gaps[:-1]], [ends, text_starts[:-1]])
        gap_ends = tf.dynamic_stitch([gaps_before, first_gaps[1:] - 1], [starts, text_starts[1:] - 1])
        gaps = slices(joined, gap_starts, tf.maximum(gap_ends, gap_starts))
        if wanted.offsets:
            fields |= {"first": starts - gather(text_starts, rows), "last": ends - 1 - gather(text_starts, rows)}
        if with_starts:
            gap_starts -= gather(text_starts, row_ids(first_gaps))
        return _Pieces(gaps, gap_starts if with_starts else None, Rows(wanted.pick(fields), splits))

    def _find(self, joined: tf.Tensor, text_starts: tf.Tensor) -> Rows:
        """In `a[X]b|c|`, with the texts at `0 6 8`: `[X]` starts at 1 and ends at 4, and the splits are `0 1 1`."""
        region_starts = text_starts[:-1]
        region_ends = text_starts[1:]
        if self._region:
            region_starts, region_ends = patterns.find_all(joined, self._region)
        found = self._kernel(joined, region_starts, region_ends)
        hits = true_indices(found.indices < self._count)
        origins = gather(region_starts, tf.searchsorted(found.splits, hits, side="right") - 1)
        starts = origins + gather(found.starts, hits)
        ends = origins + gather(found.ends, hits)
        fields = {"index": gather(found.indices, hits), "start": starts, "end": ends}
        return Rows(fields, tf.searchsorted(starts, text_starts))

    def _accepted(self, joined: tf.Tensor, found: Rows, wanted: Wanted) -> Rows:
        """Flags are checked after matching, so a rejected match still hides the tokens within it."""
        if wanted.split_special_tokens and "special" in self._flags:
            found = select(found, ~gather(self._flags["special"], found.fields["index"]))
        if "single_word" in self._flags:
            index, starts, ends = (found.fields[name] for name in ("index", "start", "end"))
            before = slices(joined, tf.maximum(starts - 4, 0), starts)
            after = slices(joined, ends, ends + 4)
            touches_word = tf.strings.regex_full_match(before, rf"\C*{self._word_character}")
            touches_word |= tf.strings.regex_full_match(after, rf"{self._word_character}\C*")
            found = select(found, ~(touches_word & gather(self._flags["single_word"], index)))
        return found

    def _strip(self, flag: str, index: tf.Tensor, neighbours: tf.Tensor) -> list[tf.Tensor]:
        """The bytes and the characters of white space that each match takes from its neighbour."""
        pattern = f"^{self._whitespace}+" if flag == "rstrip" else f"{self._whitespace}+$"
        neighbours = tf.where(gather(self._flags[flag], index), neighbours, b"")
        stripped = tf.strings.regex_replace(neighbours, pattern, "", replace_global=False)
        return [
            tf.strings.length(neighbours, unit) - tf.strings.length(stripped, unit) for unit in ("BYTE", "UTF8_CHAR")
        ]


def _merge(pieces: _Pieces, gap_tokens: Rows, wanted: Wanted) -> Rows:
    """Puts each match back after the tokens of the gap before it.

    If the gaps `a b c` have the tokens `1 2`, `3` and `4`, and `[X]` is 9, the rows are `1 2 9 3` and `4`.
    """
    if wanted.offsets:
        gap_tokens = shift(gap_tokens, pieces.gap_starts)
    match_splits = pieces.matches.splits
    match_numbers = tf.range(match_splits[-1])
    tokens_before = gather(gap_tokens.splits, match_numbers + row_ids(match_splits) + 1)
    matches_before = row_ids(tf.concat([[0], tokens_before, gap_tokens.splits[-1:]], 0))
    positions = [tf.range(tf.size(matches_before)) + matches_before, tokens_before + match_numbers]
    fields = {
        name: tf.dynamic_stitch(positions, [values, pieces.matches.fields[name]])
        for name, values in gap_tokens.fields.items()
    }
    first_gaps = match_splits + tf.range(tf.size(match_splits))
    return Rows(fields, gather(gap_tokens.splits, first_gaps) + match_splits)
