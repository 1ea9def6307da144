"""Replaces each occurrence of a literal string."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import tensorflow as tf

from tensorpiece.kernels import patterns
from tensorpiece.rows import gather, row_ids, spans, totals_before
from tensorpiece.spec import Normalizer, Settings, require, unsupported
from tensorpiece.text.steps import Rewriter, Texts
from tensorpiece.text.tokens import Rewritten


@dataclass(frozen=True)
class Replace(Normalizer, Rewriter):
    reads = ("Replace",)

    old: str
    new: str

    def __post_init__(self) -> None:
        require(self.old != "", "Replace has an empty pattern")

    @classmethod
    def read(cls, settings: Settings) -> Self:
        if not settings["pattern"].get("String"):
            raise unsupported(f"the normalizer Replace with the pattern {settings['pattern']}: only a literal string")
        return cls(settings["pattern"]["String"], settings["content"])

    def steps(self) -> list[Any]:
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
        """The new text belongs to the last character of the old: `abb.` with `bb` -> `xyz` gives `0 2 2 2 3`."""
        pattern = patterns.literal(self.old)
        replaced = tf.strings.regex_replace(texts.strings, pattern, self.new.replace("\\", "\\\\"))
        if not with_sources:
            return Rewritten(replaced)
        # Valid UTF-8 has neither of these bytes. They mark an occurrence, and its last byte.
        marked = tf.strings.regex_replace(texts.strings, pattern, b"\xfe" * (len(self.old.encode()) - 1) + b"\xff")
        data = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(marked), tf.uint8), tf.int32)
        bounds = totals_before(gather([1] * 0xFE + [0, len(self.new.encode())], data))
        lengths = tf.strings.length(marked)
        positions, splits = spans(tf.zeros_like(lengths), lengths)
        return Rewritten(replaced, gather(positions, row_ids(bounds)), gather(bounds, splits))
