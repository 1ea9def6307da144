"""Splits off each number, or each of its digits."""

from dataclasses import dataclass
from typing import Self

from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.spec import PreTokenizer, Ranges, Settings, require_ranges
from tensorpiece.tokenizer.text.splitting import Splitter
from tensorpiece.tokenizer.text.steps import Steps

_DIGIT = 2


@dataclass(frozen=True)
class Digits(PreTokenizer):
    reads = ("Digits",)
    is_portable = True

    digits: Ranges
    individual: bool

    def __post_init__(self) -> None:
        require_ranges(self.digits)

    @classmethod
    def read(cls, settings: Settings) -> Self:
        _, digits = probing.dropped_and_isolated(settings | {"individual_digits": True})
        return cls(digits, settings["individual_digits"])

    def steps(self) -> Steps:
        def opens(previous: int, this: int) -> bool:
            return previous != this or (self.individual and this == _DIGIT)

        return [Splitter.by_pairs({_DIGIT: self.digits}, opens)]
