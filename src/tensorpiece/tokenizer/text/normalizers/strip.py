"""Drops the white space at a text's ends."""

from dataclasses import dataclass
from typing import Self

import tensorflow as tf

from tensorpiece.common.rows import gather, spans
from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.portable.code_table import within
from tensorpiece.tokenizer.portable.stream import Stream, is_edge, run_ends, run_starts
from tensorpiece.tokenizer.spec import Normalizer, Ranges, Settings, require_ranges
from tensorpiece.tokenizer.text.steps import Rewriter, Steps, Texts
from tensorpiece.tokenizer.text.tokens import Rewritten


@dataclass(frozen=True)
class Strip(Normalizer, Rewriter):
    reads = ("Strip",)
    is_portable = True
    strips_whitespace = True

    whitespace: Ranges
    left: bool
    right: bool

    def __post_init__(self) -> None:
        require_ranges(self.whitespace)

    @classmethod
    def read(cls, settings: Settings) -> Self:
        return cls(probing.word_boundaries()[0], settings["strip_left"], settings["strip_right"])

    def steps(self) -> Steps:
        return [self]

    def rewrite(self, texts: Texts, with_sources: bool) -> Rewritten:
        def without(pattern: str, strings: tf.Tensor) -> tf.Tensor:
            return tf.strings.regex_replace(strings, pattern, "", replace_global=False)

        spaces = f"{patterns.any_of(self.whitespace)}+"
        rest = without(f"^{spaces}", texts.strings) if self.left else texts.strings
        kept = without(f"{spaces}$", rest) if self.right else rest
        if not with_sources:
            return Rewritten(kept)
        starts = tf.strings.length(texts.strings) - tf.strings.length(rest)
        return Rewritten(kept, *spans(starts, tf.strings.length(kept)))

    def portable(self, stream: Stream) -> Stream:
        is_white = within(self.whitespace, stream.codes)
        at_edge = is_edge(stream.codes)
        is_stripped = tf.zeros_like(is_white)
        if self.left:
            is_stripped |= gather(at_edge, run_starts(is_white) - 1)
        if self.right:
            is_stripped |= gather(at_edge, run_ends(is_white))
        return stream.where(~(is_white & is_stripped))
