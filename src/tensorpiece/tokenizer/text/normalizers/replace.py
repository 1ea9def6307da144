"""Replaces each occurrence of a literal string, or of one of the regexes that transformers writes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tensorpiece.common.rows import gather, row_ids, spans, totals_before, true_indices
from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.portable.chains import leftmost
from tensorpiece.tokenizer.portable.code_table import within
from tensorpiece.tokenizer.portable.stream import PortableSteps, Stream, shifted
from tensorpiece.tokenizer.spec import (
    Normalizer,
    Ranges,
    Settings,
    from_ranges,
    not_portable,
    require,
    require_ranges,
    to_ranges,
    unsupported,
)
from tensorpiece.tokenizer.text.steps import Rewriter, Steps, Texts
from tensorpiece.tokenizer.text.tokens import Rewritten

# These match only white space, and depend on nothing around it.
_BLANK_REGEXES = (" {2,}", r"\s{2,}|[\n\r\t]", r"\s+", r"\n", r"[\n\r\t]")
_OTHER_REGEXES = ("^▁+$", r"\A▁", r"\A +| +\z", " +▁", r" +\z")
_PORTABLE_REGEXES = _BLANK_REGEXES[:2]  # DeBERTa's.
# Valid UTF-8 has neither of these bytes.
_OPENING = 0xFE
_CLOSING = 0xFF


@dataclass(frozen=True)
class Replace(Normalizer, Rewriter):
    reads = ("Replace",)
    is_portable = True

    old: str
    new: str

    def __post_init__(self) -> None:
        require(self.old != "", "Replace has an empty pattern")

    @classmethod
    def read(cls, settings: Settings) -> Any:
        pattern = settings["pattern"]
        if pattern.get("Regex") in (*_BLANK_REGEXES, *_OTHER_REGEXES):
            return RegexReplace(pattern["Regex"], settings["content"], probing.matched_by(r"\s"))
        if not pattern.get("String"):
            raise unsupported(f"the normalizer Replace with the pattern {pattern}")
        return cls(pattern["String"], settings["content"])

    def steps(self) -> Steps:
        if len(self.old) == 1 and self.new and "\0" not in self.new:
            return [{ord(self.old): self.new}]  # A table runs as one with the tables beside it.
        return [self]

    def can_prove_cut(self, side: str) -> bool:
        # Occurrences that can overlap make a chain, which a cut on the left could shift from end to end.
        return side == "right" or not patterns.can_overlap([self.old])

    def spoiled_by_cut(self) -> str:
        return self.old

    def longest_form(self, text: str) -> str:
        return text + self.new * text.count(self.old[-1])

    def growing_characters(self) -> Iterable[str]:
        return self.old[-1]

    def table(self) -> dict[int, str]:
        return dict.fromkeys(map(ord, self.old), self.new)

    def rewrite(self, texts: Texts, with_sources: bool) -> Rewritten:
        return _replaced(texts.strings, patterns.literal(self.old), self.new, with_sources)

    def portable(self, stream: Stream) -> Stream:
        codes = stream.codes
        opens_match = tf.equal(codes, ord(self.old[0]))
        for distance, char in enumerate(self.old[1:], 1):
            opens_match &= tf.equal(shifted(codes, distance), ord(char))

        def replaced() -> Stream:
            starts = leftmost(tf.where(opens_match, len(self.old), 0))
            opens = tf.scatter_nd(tf.expand_dims(starts, 1), tf.ones_like(starts), tf.shape(codes))
            ends = shifted(opens, -len(self.old))
            return stream.with_matches_replaced(tf.cumsum(opens - ends) > 0, shifted(ends, 1) > 0, self.new)

        return stream.rewritten_if_any(opens_match, replaced)


@dataclass(frozen=True)
class RegexReplace(Normalizer, Rewriter):
    regex: str  # As the reference spells it.
    new: str
    whitespace: Ranges  # What `\s` is there.

    def __post_init__(self) -> None:
        require(self.regex in (*_BLANK_REGEXES, *_OTHER_REGEXES), "Replace has an unknown regex")
        require_ranges(self.whitespace)

    def steps(self) -> Steps:
        return [self]

    def portable_steps(self) -> PortableSteps:
        if self.regex not in _PORTABLE_REGEXES:
            raise not_portable(f"the normalizer Replace with the regex {self.regex!r}")
        return [self]

    def can_prove_cut(self, side: str) -> bool:
        return self.regex in _BLANK_REGEXES

    def spoiled_by_cut(self) -> str:
        return "  "

    def longest_form(self, text: str) -> str:
        return text + self.new * sum(map(text.count, self.growing_characters()))

    def growing_characters(self) -> Iterable[str]:
        return [*map(chr, from_ranges(self.whitespace)), "▁"]

    def table(self) -> dict[int, str]:
        return dict.fromkeys(from_ranges(self.whitespace), self.new)

    def rewrite(self, texts: Texts, with_sources: bool) -> Rewritten:
        # In the reference `^` and `$` match at each line.
        pattern = "(?m)" + self.regex.replace(r"\s", patterns.any_of(self.whitespace))
        return _replaced(texts.strings, pattern, self.new, with_sources)

    def portable(self, stream: Stream) -> Stream:
        if self.regex == " {2,}":
            is_blank = tf.equal(stream.codes, ord(" "))
            is_matched = is_blank & (shifted(is_blank, -1) | shifted(is_blank, 1))
        else:
            is_blank = within(self.whitespace, stream.codes)
            matches_alone = within(to_ranges(map(ord, "\n\r\t")), stream.codes)
            is_matched = is_blank & (shifted(is_blank, -1) | shifted(is_blank, 1) | matches_alone)
        return stream.rewritten_if_any(
            is_matched, lambda: stream.with_matches_replaced(is_matched, is_matched & ~shifted(is_blank, 1), self.new)
        )


def _replaced(texts: tf.Tensor, pattern: str, new: str, with_sources: bool) -> Rewritten:
    """The new text belongs to the last character of the old: `abb.` with `bb` -> `xyz` has the sources `0 2 2 2 3`."""
    replaced = tf.strings.regex_replace(texts, pattern, new.replace("\\", "\\\\"))
    if not with_sources:
        return Rewritten(replaced)
    marked = tf.strings.regex_replace(texts, pattern, bytes([_OPENING]) + b"\\0" + bytes([_CLOSING]))
    data = tf.io.decode_raw(tf.strings.reduce_join(marked), tf.uint8)
    closes = tf.cast(tf.equal(data, _CLOSING), tf.int32)
    is_inside = tf.cumsum(tf.cast(tf.equal(data, _OPENING), tf.int32) - closes)
    # For each old byte, how many new ones it becomes: one outside a match, and all of `new` at a match's end.
    old = true_indices(data < _OPENING)
    sizes = 1 - gather(is_inside, old) + gather(tf.pad(closes, [[0, 1]]), old + 1) * len(new.encode())
    bounds = totals_before(sizes)
    lengths = tf.strings.length(texts)
    positions, splits = spans(tf.zeros_like(lengths), lengths)
    return Rewritten(replaced, gather(positions, row_ids(bounds)), gather(bounds, splits))
