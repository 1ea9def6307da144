"""Writes each space as a marker, and starts a word at each marker."""

from dataclasses import dataclass
from typing import Self

from tensorpiece.tokenizer.spec import PreTokenizer, Settings, require
from tensorpiece.tokenizer.text.prefixing import Prefixer
from tensorpiece.tokenizer.text.splitting import Splitter
from tensorpiece.tokenizer.text.steps import Steps

_MARKER = 2


@dataclass(frozen=True)
class Metaspace(PreTokenizer):
    reads = ("Metaspace",)
    is_portable = True

    marker: str
    prepend: str  # Which texts get a marker in front: "always", "first" or "never".
    split: bool

    def __post_init__(self) -> None:
        require(len(self.marker) == 1, "the word marker is not one character")
        require(self.prepend in ("always", "first", "never"), f"Metaspace has the scheme {self.prepend!r}")

    @classmethod
    def read(cls, settings: Settings) -> Self:
        return cls(settings["replacement"], settings["prepend_scheme"], settings["split"])

    @property
    def splits_locally(self) -> bool:
        return True

    def steps(self) -> Steps:
        steps: Steps = [{ord(" "): self.marker}]
        if self.prepend != "never":
            steps.append(Prefixer(self.marker, once=True, first_only=self.prepend == "first"))
        if self.split:
            classes = {_MARKER: ((ord(self.marker), ord(self.marker)),)}
            steps.append(Splitter.by_pairs(classes, lambda previous, this: this == _MARKER))
        return steps
