"""`Split` on a literal string."""

import functools
from dataclasses import dataclass

from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.spec import PreTokenizer, require
from tensorpiece.tokenizer.text.class_patterns import MATCH_REST, MATCH_START, Classes, any_of, label_matches
from tensorpiece.tokenizer.text.splitting import EDGE, OTHER, Neighbourhood, Splitter
from tensorpiece.tokenizer.text.steps import Steps

LONGEST_LITERAL = 64
_BEHAVIORS = ("Removed", "Isolated", "Contiguous", "MergedWithPrevious", "MergedWithNext")


@dataclass(frozen=True)
class LiteralSplit(PreTokenizer):
    literal: str
    behavior: str
    invert: bool  # The delimiters are the parts between the occurrences.

    def __post_init__(self) -> None:
        require(0 < len(self.literal) <= LONGEST_LITERAL and self.behavior in _BEHAVIORS, "Split is malformed")

    @property
    def splits_locally(self) -> bool:
        return len(self.literal) == 1 and not (self.invert and self.behavior == "Removed")

    def can_prove_cut(self, side: str) -> bool:
        # Occurrences that can overlap make a chain, which a cut on the left could shift from end to end.
        return side == "right" or not patterns.can_overlap([self.literal])

    def steps(self) -> Steps:
        classes = Classes({char: ((ord(char), ord(char)),) for char in self.literal})
        relabel = None  # A single character's class is `MATCH_START` already.
        if len(self.literal) > 1:
            relabel = functools.partial(
                label_matches, pattern="".join(any_of(classes.of(char)) for char in self.literal)
            )
        delimiters = [OTHER] if self.invert else [MATCH_START, MATCH_REST]
        dropped = delimiters if self.behavior == "Removed" else []
        return [Splitter(classes.ranges, Neighbourhood(self._opens, MATCH_REST + 1, 1, 0), dropped, relabel)]

    def _opens(self, previous: int, this: int) -> bool:
        if EDGE in (previous, this):
            return True
        if this == MATCH_REST or previous == this == OTHER:
            return False
        follows_delimiter = (previous != OTHER) != self.invert
        is_delimiter = (this != OTHER) != self.invert
        if self.behavior == "Contiguous":
            return follows_delimiter != is_delimiter
        if self.behavior == "MergedWithPrevious":
            return follows_delimiter or not is_delimiter
        if self.behavior == "MergedWithNext":
            return is_delimiter or not follows_delimiter
        return True
