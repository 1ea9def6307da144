"""The steps that components are made of. Each prepares texts for the next, and later maps its tokens back."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import branch
from tensorpiece.common.rows import Rows, gather, row_ids, row_sums, spans
from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.kernels.character_table import CharacterTable
from tensorpiece.tokenizer.spec import Normalizer, PreTokenizer
from tensorpiece.tokenizer.text.tokens import Rewritten, Wanted, trace_back

# What becomes of single characters. Tables that follow each other run as one.
Table = dict[int, str]


class Texts(NamedTuple):
    strings: tf.Tensor
    # How many bytes of each string come from the first character of the user's text. None unless a step needs it.
    first_character_bytes: tf.Tensor | None = None

    def parts(self, strings: tf.Tensor, starts: tf.Tensor, splits: tf.Tensor) -> "Texts":
        """`strings`, which are parts of these texts that begin at `starts`."""
        sizes = self.first_character_bytes
        return Texts(strings, None if sizes is None else gather(sizes, row_ids(splits)) - starts)


Restore = Callable[[Rows], Rows]


class Step:
    needs_first_character = False

    def __call__(self, texts: Texts, wanted: Wanted) -> tuple[Texts, Restore]:
        """The texts for the next step, and what turns their tokens into those of `texts`."""
        raise NotImplementedError


Steps = list[Step | Table]


class Rewriter(Step):
    """Makes one new text of each text."""

    def rewrite(self, texts: Texts, with_sources: bool) -> Rewritten:
        raise NotImplementedError

    def __call__(self, texts: Texts, wanted: Wanted) -> tuple[Texts, Restore]:
        rewritten = self.rewrite(texts, wanted.offsets)
        sizes = texts.first_character_bytes
        if sizes is not None and wanted.offsets:
            sizes = row_sums(rewritten.sources < gather(sizes, row_ids(rewritten.splits)), rewritten.splits)
        return Texts(rewritten.texts, sizes), lambda tokens: trace_back(tokens, rewritten)


class ByTable(Rewriter):
    def __init__(self, table: CharacterTable) -> None:
        self.table = table

    def rewrite(self, texts: Texts, with_sources: bool) -> Rewritten:
        if with_sources:
            return Rewritten(*self.table.apply_with_sources(texts.strings))
        return Rewritten(self.table.apply(texts.strings))


class RareRewriter(Rewriter):
    """A slow rewriter that is skipped unless a text has the pattern `hint`. A table must follow it."""

    hint: str
    raw_hint: str  # Also holds before invalid UTF-8 has been repaired.
    marks: frozenset[str] = frozenset()  # The characters that it may move, and that outlive its table.
    only_moves_marks = False
    changes_ids = True

    def rewrite_all(self, texts: tf.Tensor) -> Rewritten:
        raise NotImplementedError

    def rewrite(self, texts: Texts, with_sources: bool) -> Rewritten:
        strings = texts.strings
        if with_sources:  # The texts have then been repaired already.
            lengths = tf.strings.length(strings)
            return branch(
                patterns.found_in_any(strings, self.hint),
                lambda: self.rewrite_all(strings),
                lambda: Rewritten(strings, *spans(tf.zeros_like(lengths), lengths)),
            )
        if not self.changes_ids:
            return Rewritten(strings)

        def look_closer() -> tf.Tensor:
            repaired = repair_table().apply(strings)
            is_found = patterns.found_in_any(repaired, self.hint)
            return tf.cond(is_found, lambda: self.rewrite_all(repaired).texts, lambda: repaired)

        return Rewritten(branch(patterns.found_in_any(strings, self.raw_hint), look_closer, lambda: strings))


class WordTokenizer:
    """The end of the pipeline: a model, with the last steps of splitting folded into it where that is faster."""

    steps: Steps  # The pre-tokenizers' steps that are left to run before it.
    # Makes one table that does the work of the last one before the model, and respells the text for it.
    alphabet: Callable[[Table], CharacterTable] | None = None
    uses_all_cores = False
    has_tokenless_words = False
    marks_segments = False  # Its tokens' `opens_word` shows segments too, and a cut spoils only the segments near it.
    ignores_unknown_marks = False  # A word with a mark that no token has gives the same ids in any order of marks.
    opens_word: np.ndarray | None = None  # For each id, whether it starts a word, if ids alone show that.

    def __call__(self, texts: tf.Tensor, wanted: Wanted) -> Rows:
        raise NotImplementedError


@functools.cache
def repair_table() -> CharacterTable:
    """Changes nothing but invalid UTF-8."""
    return CharacterTable({})


def compiled(table: Table) -> CharacterTable:
    return CharacterTable(table) if table else repair_table()


def steps_of(components: Sequence[Normalizer | PreTokenizer]) -> Steps:
    return [step for component in components for step in component.steps()]


def fused(first: Table, second: Table) -> Table:
    if not (first and second):
        return first or second
    return second | {code: text.translate(second) for code, text in first.items()}
