"""`Split` with the patterns of Mistral's Tekken and GPT-4o, which start a word where lower case turns to upper."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import gather_here
from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.spec import PreTokenizer, Ranges, require, require_ranges
from tensorpiece.tokenizer.text.class_patterns import MATCH_REST, Classes, any_of, label_matches
from tensorpiece.tokenizer.text.splitting import EDGE, Splitter
from tensorpiece.tokenizer.text.steps import Steps

_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# Each pattern -> whether a word takes a contraction, and the most digits in a word.
PATTERNS = {
    f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}|\\p{{N}}{digits}{_REST}": (bool(ending), most)
    for ending in ("", _CONTRACTION)
    for digits, most in (("", 1), ("{1,3}", 3))
}
_PROBED = {"upper": _UPPER, "lower": _LOWER, "letter": r"\p{L}", "number": r"\p{N}", "white": r"\s"}
_PROBED |= {letter: f"(?i:{letter})" for letter in "stmdrvel"}
_FIXED = {" ": ((0x20, 0x20),), "newline": ((0x0A, 0x0A), (0x0D, 0x0D)), "/": ((0x2F, 0x2F),), "'": ((0x27, 0x27),)}


@dataclass(frozen=True)
class CasedSplit(PreTokenizer):
    sets: dict[str, Ranges]  # The characters that each of `_PROBED` matches in the reference.
    contractions: bool
    most_digits: int

    def __post_init__(self) -> None:
        require(self.sets.keys() == _PROBED.keys() and self.most_digits in (1, 3), "Split has an unknown pattern")
        require_ranges(*self.sets.values())

    @classmethod
    def of(cls, pattern: str) -> Self:
        return cls({name: probing.matched_by(own) for name, own in _PROBED.items()}, *PATTERNS[pattern])

    def can_prove_cut(self, side: str) -> bool:
        return side == "right"  # Digits and contractions are counted from the start of their run.

    def steps(self) -> Steps:
        classes = Classes(self.sets | _FIXED)
        # RE2 can't look ahead, as `\s+(?!\S)` does. So a space that stands right before a word gets a class of its own.
        spaces = sorted(classes.of("white") - classes.of("newline"))
        last_spaces = {space: classes.count + number for number, space in enumerate(spaces)}
        before_word = np.array([last_spaces.get(kind, kind) for kind in range(classes.count)], np.int32)
        is_solid = ~np.isin(range(classes.count), [EDGE, *classes.of("white")])
        opens = functools.partial(_opens, self._pattern(classes, last_spaces), before_word, is_solid)
        return [Splitter(classes.ranges, opens)]

    def _pattern(self, classes: Classes, last_spaces: dict[int, int]) -> str:
        def one_of(kinds: set[int]) -> str:
            return any_of(kinds | {last_spaces[kind] for kind in kinds & last_spaces.keys()})

        def char(*names: str) -> str:
            return one_of(classes.of(*names))

        lead = one_of(classes.other_than("newline", "letter", "number")) + "?"
        ending = ""
        if self.contractions:
            apostrophe = char("'")
            ending = f"(?:{apostrophe}(?:{char(*'stmd')}|{char(*'rv')}{char('e')}|{char('l')}{char('l')}))?"
        symbol = one_of(classes.other_than("white", "letter", "number"))
        alternatives = [
            f"{lead}{char('upper')}*{char('lower')}+{ending}",
            f"{lead}{char('upper')}+{char('lower')}*{ending}",
            f"{char('number')}{{1,{self.most_digits}}}",
            f"{char(' ')}?{symbol}+{char('newline', '/')}*",
            f"{char('white')}*{char('newline')}+",
            f"{any_of(set(last_spaces))}+",
            char("white"),
        ]
        return "|".join(alternatives)


def _opens(pattern: str, before_word: np.ndarray, is_solid: np.ndarray, classes: tf.Tensor) -> tf.Tensor:
    following = tf.pad(classes, [[0, 1]])[1:]
    classes = tf.where(gather_here(is_solid, following), gather_here(before_word, classes), classes)
    return tf.not_equal(label_matches(classes, pattern), MATCH_REST)
