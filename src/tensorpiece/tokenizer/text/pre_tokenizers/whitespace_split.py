"""Splits at white space, and drops it."""

from dataclasses import dataclass
from typing import Self

from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.spec import PreTokenizer, Ranges, Settings, require_ranges
from tensorpiece.tokenizer.text.splitting import Splitter
from tensorpiece.tokenizer.text.steps import Steps

_SPACE = 2


@dataclass(frozen=True)
class WhitespaceSplit(PreTokenizer):
    reads = ("WhitespaceSplit",)
    is_portable = True
    drops_whitespace = True

    whitespace: Ranges

    def __post_init__(self) -> None:
        require_ranges(self.whitespace)

    @classmethod
    def read(cls, settings: Settings) -> Self:
        return cls(probing.word_boundaries()[0])

    def steps(self) -> Steps:
        return [Splitter.by_pairs({_SPACE: self.whitespace}, lambda previous, this: previous != this, [_SPACE])]
