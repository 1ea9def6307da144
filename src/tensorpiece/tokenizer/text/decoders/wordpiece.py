"""Joins continuations to their word, and puts a space before each other token."""

from dataclasses import dataclass
from typing import Self

from tensorpiece.tokenizer.spec import Decoder, Settings
from tensorpiece.tokenizer.text.decoders import cleanup

# It cleans each token alone, and has one rule more than the clean-up of whole texts.
_RULES = [(old.encode(), new.encode()) for old, new in (*cleanup.RULES[:7], (" do not", " don't"), *cleanup.RULES[7:])]


@dataclass(frozen=True)
class WordPiece(Decoder):
    reads = ("WordPiece",)

    prefix: str
    cleans: bool

    @classmethod
    def read(cls, settings: Settings) -> Self:
        return cls(settings["prefix"], settings["cleanup"])

    def spell(self, token: bytes, is_first: bool) -> bytes:
        prefix = self.prefix.encode()
        text = token
        if not is_first:
            text = token.removeprefix(prefix) if token.startswith(prefix) else b" " + token
        for old, new in _RULES if self.cleans and not token.isalnum() else ():
            text = text.replace(old, new)
        return text
