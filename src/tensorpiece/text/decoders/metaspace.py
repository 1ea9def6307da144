"""Turns word markers back into spaces."""

from dataclasses import dataclass
from typing import Self

from tensorpiece.spec import Decoder, Settings


@dataclass(frozen=True)
class Metaspace(Decoder):
    reads = ("Metaspace",)

    marker: str
    drops_first: bool

    @classmethod
    def read(cls, settings: Settings) -> Self:
        return cls(settings["replacement"], settings["prepend_scheme"] != "never")

    def spell(self, token: bytes, is_first: bool) -> bytes:
        return token.replace(self.marker.encode(), b"" if is_first and self.drops_first else b" ")
