"""Sets of characters, and maps of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

CODE_POINTS = 0x110000
SURROGATES = range(0xD800, 0xE000)

# Inclusive runs of code points.
Ranges = tuple[tuple[int, int], ...]


def to_ranges(code_points: Iterable[int]) -> Ranges:
    runs: list[list[int]] = []
    for code_point in sorted(code_points):
        if runs and runs[-1][1] + 1 == code_point:
            runs[-1][1] = code_point
        else:
            runs.append([code_point, code_point])
    return tuple((first, last) for first, last in runs)


def from_ranges(ranges: Ranges) -> Iterator[int]:
    for first, last in ranges:
        yield from range(first, last + 1)


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(f"Not a valid tokenizer: {problem}.")


def require_ranges(*all_ranges: Ranges) -> None:
    for ranges in all_ranges:
        bounds = [0, *(bound for run in ranges for bound in run), CODE_POINTS - 1]
        require(bounds == sorted(bounds), "a range of characters is out of order or outside Unicode")


@dataclass(frozen=True)
class CharacterMap:
    """What becomes of each character on its own. One that is not listed is kept."""

    replaced: dict[str, str] = field(default_factory=dict)
    deleted: Ranges = ()
    spaced: Ranges = ()  # Gets a space on each side.

    def __post_init__(self) -> None:
        require(all(len(key) == 1 for key in self.replaced), "the character map has a longer key")
        require_ranges(self.deleted, self.spaced)

    def table(self) -> dict[int, str]:
        """The map as `str.translate` takes it."""
        table = dict.fromkeys(from_ranges(self.deleted), "")
        table.update((code, f" {chr(code)} ") for code in from_ranges(self.spaced))
        table.update((ord(char), text) for char, text in self.replaced.items())
        return table
