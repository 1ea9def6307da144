"""`Split` with the pattern of Llama 3 or of Qwen 2, which differ only in how many digits make a word.

It also reads the other kinds of `Split`, which are components of their own.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpiece.common.converting import is_converting
from tensorpiece.common.rows import gather, previous, true_indices
from tensorpiece.tokenizer.spec import PreTokenizer, Settings, require, unsupported
from tensorpiece.tokenizer.text.pre_tokenizers import cased_split, gpt_classes
from tensorpiece.tokenizer.text.pre_tokenizers.gpt_classes import (
    LETTERS,
    NEWLINE,
    NUMBER,
    SPACE,
    SYMBOLS,
    WHITES,
    GptClasses,
)
from tensorpiece.tokenizer.text.pre_tokenizers.literal_split import LONGEST_LITERAL, LiteralSplit
from tensorpiece.tokenizer.text.splitting import EDGE, Neighbourhood, Splitter
from tensorpiece.tokenizer.text.steps import Steps

_BEFORE_DIGITS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
_AFTER_DIGITS = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_MOST_DIGITS = {_BEFORE_DIGITS + "{1,3}" + _AFTER_DIGITS: 3, _BEFORE_DIGITS + _AFTER_DIGITS: 1}


@dataclass(frozen=True)
class Split(PreTokenizer):
    reads = ("Split",)
    is_portable = True

    classes: GptClasses
    most_digits: int

    def __post_init__(self) -> None:
        require(self.most_digits in _MOST_DIGITS.values(), "Split has an unknown pattern")

    @classmethod
    def read(cls, settings: Settings) -> Any:
        if 0 < len(literal := settings["pattern"].get("String", "")) <= LONGEST_LITERAL:
            return LiteralSplit(literal, settings["behavior"], settings["invert"])
        # The patterns match every character, so to keep only the matches is to isolate them.
        keeps_matches = (settings["behavior"], settings["invert"]) in (
            ("Isolated", False),
            ("Isolated", True),
            ("Removed", True),
        )
        regex = settings["pattern"].get("Regex")
        if keeps_matches and regex in _MOST_DIGITS:
            return cls(GptClasses.probe(ignore_case=True), _MOST_DIGITS[regex])
        if keeps_matches and regex in cased_split.PATTERNS:
            return cased_split.CasedSplit.of(regex)
        raise unsupported(
            f"the pre-tokenizer Split with a regex other than Llama 3's, Qwen 2's, Tekken's or GPT-4o's: {settings}"
        )

    def can_prove_cut(self, side: str) -> bool:
        return side == "right" or self.most_digits == 1  # Digits are counted from the start of their run.

    def steps(self) -> Steps:
        return [Splitter(self.classes.by_class(), self._opens)]

    def _opens(self, classes: tf.Tensor) -> tf.Tensor:
        near_rule, opening_rule = _rules()
        opens = near_rule(classes)
        is_number = tf.equal(classes, NUMBER)
        is_newline = tf.equal(classes, NEWLINE)
        opens |= is_number & tf.equal((tf.range(tf.size(classes)) - _run_starts(is_number)) % self.most_digits, 0)

        # White space after a line break starts a word if a symbol took that break, or if no other break follows.
        is_white = _is_in(WHITES, classes)
        is_taken = gather(previous(_is_in(SYMBOLS, classes)), _run_starts(is_newline))
        runs = tf.cumsum(tf.cast(~is_white, tf.int32))
        breaks = tf.cumsum(tf.cast(is_newline, tf.int32))
        if is_converting():  # LiteRT has only the unsorted op.
            last_breaks = tf.math.unsorted_segment_max(breaks, runs, tf.size(runs) + 1)
        else:
            last_breaks = tf.math.segment_max(breaks, runs)
        is_past_breaks = tf.equal(breaks, gather(last_breaks, runs))
        opens |= is_white & ~is_newline & previous(is_newline) & (previous(is_taken) | is_past_breaks)
        return gpt_classes.with_contractions(tf.where(opens, opening_rule(classes), 0))


@functools.cache
def _rules() -> tuple[Neighbourhood, Neighbourhood]:
    count = gpt_classes.CLASS_COUNT
    opening = Neighbourhood(lambda _, *near: gpt_classes.opening(*near), count, before=1, after=2)
    return Neighbourhood(_opens_by_neighbours, count, before=2, after=1), opening


def _opens_by_neighbours(earlier: int, previous: int, this: int, following: int) -> bool:
    if EDGE in (previous, this):
        return True
    if this in LETTERS:  # One symbol or space may lead a word, unless an earlier word has taken it.
        return previous in (NUMBER, NEWLINE) or (previous in SYMBOLS and earlier in (*SYMBOLS, SPACE))
    if this in SYMBOLS:
        return previous not in (*SYMBOLS, SPACE)
    if this == NEWLINE:
        return previous not in (*SYMBOLS, *WHITES)
    return this in WHITES and (previous not in WHITES or following not in (*WHITES, EDGE))


def _is_in(kinds: tuple[int, ...], classes: tf.Tensor) -> tf.Tensor:
    return gather(np.isin(range(gpt_classes.CLASS_COUNT), kinds), classes)


def _run_starts(flags: tf.Tensor) -> tf.Tensor:
    """Where the run of equal flags that each lies in starts: `F T T F` gives `0 1 1 3`."""
    changes = tf.not_equal(flags, previous(flags))
    return gather(tf.concat([[0], true_indices(changes)], 0), tf.cumsum(tf.cast(changes, tf.int32)))
