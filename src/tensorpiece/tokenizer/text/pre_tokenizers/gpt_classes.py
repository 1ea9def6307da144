"""The classes of characters that the patterns of GPT-2, Llama 3 and Qwen 2 tell apart, and their contractions."""

from dataclasses import dataclass
from typing import Self

import tensorflow as tf

from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.spec import Ranges, require_ranges
from tensorpiece.tokenizer.text.splitting import OTHER

APOSTROPHE, NUMBER, WHITE, SPACE, NEWLINE, LETTER, _STMD, _RV, _E, _L = range(OTHER + 1, OTHER + 11)
CLASS_COUNT = _L + 1
SYMBOLS = (OTHER, APOSTROPHE)
WHITES = (WHITE, SPACE, NEWLINE)
LETTERS = (LETTER, _STMD, _RV, _E, _L)


@dataclass(frozen=True)
class GptClasses:
    letters: Ranges
    numbers: Ranges
    whitespace: Ranges
    contraction_letters: tuple[Ranges, Ranges, Ranges, Ranges]  # What counts as [stmd], [rv], e and l.

    def __post_init__(self) -> None:
        require_ranges(self.letters, self.numbers, self.whitespace, *self.contraction_letters)

    @classmethod
    def probe(cls, ignore_case: bool) -> Self:
        def letters(these: str) -> Ranges:
            if ignore_case:
                return probing.matched_by(f"(?i:{'|'.join(these)})")
            return tuple((ord(char), ord(char)) for char in sorted(these))

        of_contractions = (letters("stmd"), letters("rv"), letters("e"), letters("l"))
        return cls(
            probing.matched_by(r"\p{L}"), probing.matched_by(r"\p{N}"), probing.matched_by(r"\s"), of_contractions
        )

    def by_class(self) -> dict[int, Ranges]:
        general = {LETTER: self.letters, NUMBER: self.numbers, WHITE: self.whitespace}
        single = {APOSTROPHE: ((0x27, 0x27),), SPACE: ((0x20, 0x20),), NEWLINE: ((0x0A, 0x0A), (0x0D, 0x0D))}
        return general | single | dict(zip((_STMD, _RV, _E, _L), self.contraction_letters, strict=True))


def opening(this: int, second: int, third: int) -> int:
    """For a character that starts a word: 2 or 3 if that is a contraction of so many characters, else 1."""
    if this != APOSTROPHE:
        return 1
    if second == _STMD:
        return 2
    return 3 if (second, third) in ((_RV, _E), (_L, _L)) else 1


def with_contractions(openings: tf.Tensor) -> tf.Tensor:
    """Whether a word starts at each character, given its `opening` or else 0.

    `I'mx` has the openings `1 2 1 0`. The contraction covers the `m` and ends before the `x`: `True True False True`.
    """
    padded = tf.pad(openings, [[3, 0]])
    return tf.equal(padded[:-3], 3) | tf.equal(padded[1:-2], 2) | ((openings > 0) & (padded[2:-1] < 2))
