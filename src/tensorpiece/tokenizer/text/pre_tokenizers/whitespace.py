"""Makes a word of each run of word characters, and of each run of other characters but white space."""

from dataclasses import dataclass
from typing import Self

from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.spec import PreTokenizer, Ranges, Settings, require_ranges
from tensorpiece.tokenizer.text.splitting import Splitter
from tensorpiece.tokenizer.text.steps import Steps

_SPACE = 2
_WORD = 3


@dataclass(frozen=True)
class Whitespace(PreTokenizer):
    reads = ("Whitespace",)
    is_portable = True
    drops_whitespace = True

    whitespace: Ranges
    word_characters: Ranges

    def __post_init__(self) -> None:
        require_ranges(self.whitespace, self.word_characters)

    @classmethod
    def read(cls, settings: Settings) -> Self:
        return cls(probing.word_boundaries()[0], probing.word_characters())

    def steps(self) -> Steps:
        classes = {_SPACE: self.whitespace, _WORD: self.word_characters}
        return [Splitter.by_pairs(classes, lambda previous, this: previous != this, [_SPACE])]
