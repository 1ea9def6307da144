"""Splits at punctuation."""

from dataclasses import dataclass
from typing import Self

from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.spec import PreTokenizer, Ranges, Settings, require, require_ranges
from tensorpiece.tokenizer.text.splitting import Splitter
from tensorpiece.tokenizer.text.steps import Steps

_MARK = 2
# Whether a word starts, given the classes of the previous character and of this one.
_RULES = {
    "Isolated": lambda previous, this: _MARK in (previous, this),
    "Contiguous": lambda previous, this: previous != this,
    "Removed": lambda previous, this: previous != this,
    "MergedWithPrevious": lambda previous, this: previous == _MARK,
    "MergedWithNext": lambda previous, this: this == _MARK,
}


@dataclass(frozen=True)
class Punctuation(PreTokenizer):
    reads = ("Punctuation",)
    is_portable = True

    punctuation: Ranges
    behavior: str

    def __post_init__(self) -> None:
        require(self.behavior in _RULES, f"Punctuation has the behavior {self.behavior!r}")
        require_ranges(self.punctuation)

    @classmethod
    def read(cls, settings: Settings) -> Self:
        return cls(probing.word_boundaries()[1], settings["behavior"])

    def steps(self) -> Steps:
        dropped = [_MARK] if self.behavior == "Removed" else []
        return [Splitter.by_pairs({_MARK: self.punctuation}, _RULES[self.behavior], dropped)]
