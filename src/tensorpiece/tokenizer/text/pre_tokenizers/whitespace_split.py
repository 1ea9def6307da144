"""Splits at white space, and drops it."""

from dataclasses import dataclass
from typing import Any, Self

from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.spec import PreTokenizer, Ranges, Settings, require_ranges
from tensorpiece.tokenizer.text.splitting import Splitter

_SPACE = 2


@dataclass(frozen=True)
class WhitespaceSplit(PreTokenizer):
    reads = ("WhitespaceSplit",)
    drops_whitespace = True

    whitespace: Ranges

    def __post_init__(self) -> None:
        require_ranges(self.whitespace)

    @classmethod
    def read(cls, settings: Settings) -> Self:
        return cls(probing.word_boundaries()[0])

    def steps(self) -> list[Any]:
        return [Splitter.by_pairs({_SPACE: self.whitespace}, lambda previous, this: previous != this, [_SPACE])]

    def portable_steps(self) -> list[Any]:
        return self.steps()
