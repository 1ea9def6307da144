"""Drops white space, and makes a word of each punctuation mark."""

from dataclasses import dataclass
from typing import Self

from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.spec import PreTokenizer, Ranges, Settings, require_ranges
from tensorpiece.tokenizer.text.splitting import Splitter
from tensorpiece.tokenizer.text.steps import Steps

_SPACE = 2
_MARK = 3


@dataclass(frozen=True)
class BertPreTokenizer(PreTokenizer):
    reads = ("BertPreTokenizer",)
    is_portable = True
    drops_whitespace = True

    whitespace: Ranges
    punctuation: Ranges

    def __post_init__(self) -> None:
        require_ranges(self.whitespace, self.punctuation)

    @classmethod
    def read(cls, settings: Settings) -> Self:
        return cls(*probing.word_boundaries())

    def steps(self) -> Steps:
        classes = {_SPACE: self.whitespace, _MARK: self.punctuation}
        return [Splitter.by_pairs(classes, lambda previous, this: previous != this or this == _MARK, [_SPACE])]
