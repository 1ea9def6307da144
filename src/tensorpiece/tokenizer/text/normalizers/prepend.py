"""Puts a string before each text that isn't empty."""

from dataclasses import dataclass
from typing import Self

from tensorpiece.tokenizer.spec import Normalizer, Settings, unsupported
from tensorpiece.tokenizer.text.prefixing import Prefixer
from tensorpiece.tokenizer.text.steps import Steps


@dataclass(frozen=True)
class Prepend(Normalizer):
    reads = ("Prepend",)

    prefix: str

    @classmethod
    def read(cls, settings: Settings) -> Self:
        if not settings["prepend"]:
            raise unsupported("the normalizer Prepend with an empty string")
        return cls(settings["prepend"])

    def steps(self) -> Steps:
        return [Prefixer(self.prefix, once=False)]

    def longest_form(self, text: str) -> str:
        return self.prefix + text

    def spoiled_by_cut(self) -> str:
        return self.prefix
