"""What a tokenizer is: frozen, validated data that needs neither TensorFlow nor transformers."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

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


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(f"Not a valid tokenizer: {problem}.")


def _require_ranges(*all_ranges: Ranges) -> None:
    for ranges in all_ranges:
        bounds = [0, *(bound for run in ranges for bound in run), CODE_POINTS - 1]
        _require(bounds == sorted(bounds), "a range of characters is out of order or outside Unicode")


@dataclass(frozen=True)
class CharacterMap:
    """What becomes of each character on its own. One that is not listed is kept."""

    replaced: dict[str, str] = field(default_factory=dict)
    deleted: Ranges = ()
    spaced: Ranges = ()  # Gets a space on each side.

    def __post_init__(self) -> None:
        _require(all(len(key) == 1 for key in self.replaced), "the character map has a longer key")
        _require_ranges(self.deleted, self.spaced)

    def table(self) -> dict[int, str]:
        """The map as `str.translate` takes it."""
        table = dict.fromkeys(from_ranges(self.deleted), "")
        table.update((code, f" {chr(code)} ") for code in from_ranges(self.spaced))
        table.update((ord(char), text) for char, text in self.replaced.items())
        return table


@dataclass(frozen=True)
class MarkOrder:
    """NFD sorts each run of combining marks by class, which no map of single characters can do."""

    decomposition: CharacterMap  # Brings the marks of a run side by side.
    classes: dict[str, int]

    def __post_init__(self) -> None:
        valid = all(len(mark) == 1 and 0 < rank < 256 for mark, rank in self.classes.items())
        _require(valid, "a combining class is malformed")


@dataclass(frozen=True)
class Clusters:
    """SentencePiece's normalizer looks up a short grapheme cluster whole, before its characters."""

    extenders: Ranges  # Join the character before them.
    prefixes: Ranges  # Join the character after them.
    controls: Ranges  # Join nothing.
    composed: dict[str, str]  # A character and its marks -> the character that they become.

    def __post_init__(self) -> None:
        _require_ranges(self.extenders, self.prefixes, self.controls)
        valid = all(len(key) in (2, 3) and len(char) == 1 for key, char in self.composed.items())
        _require(valid, "a composition is malformed")


@dataclass(frozen=True)
class Normalizer:
    characters: CharacterMap = field(default_factory=CharacterMap)
    mark_order: MarkOrder | None = None
    clusters: Clusters | None = None


@dataclass(frozen=True)
class WordPiece:
    prefix: str
    max_word_length: int
    punctuation: Ranges  # Each of these is a word of its own.

    def __post_init__(self) -> None:
        _require(0 < self.max_word_length < 2**28, "the word limit is out of range")
        _require_ranges(self.punctuation)


@dataclass(frozen=True)
class Unigram:
    word_marker: str
    scores: tuple[float, ...]

    def __post_init__(self) -> None:
        _require(len(self.word_marker) == 1, "the word marker is not one character")
        _require(all(map(math.isfinite, self.scores)), "a score is not finite")


@dataclass(frozen=True)
class AddedToken:
    id: int
    content: str
    pattern: str  # What is looked for: the content, normalized if `normalized`.
    normalized: bool
    special: bool
    single_word: bool
    lstrip: bool
    rstrip: bool


@dataclass(frozen=True)
class Frame:
    """The special tokens around one or two texts: a run before each text, and one after the last."""

    runs: tuple[tuple[int, ...], ...]
    run_types: tuple[tuple[int, ...], ...]
    text_types: tuple[int, ...]

    def __post_init__(self) -> None:
        _require(len(self.runs) == len(self.text_types) + 1, "the template lacks a run of special tokens")
        _require([*map(len, self.runs)] == [*map(len, self.run_types)], "the template lacks a type id")
        types = [*self.text_types, *(type_id for run in self.run_types for type_id in run)]
        _require(all(0 <= type_id < 2**31 for type_id in types), "a type id is out of range")

    @property
    def special_count(self) -> int:
        return sum(map(len, self.runs))

    def bare(self) -> "Frame":
        nothing = ((),) * len(self.runs)
        return Frame(nothing, nothing, self.text_types)


@dataclass(frozen=True)
class Template:
    single: Frame
    pair: Frame
    # The reference gives later windows the text's index as type id, unless its processor retypes them.
    retypes_windows: bool = False
    trim_offsets: bool = False
    keep_first_space: bool = False

    def __post_init__(self) -> None:
        _require((len(self.single.runs), len(self.pair.runs)) == (2, 3), "the template is malformed")

    def frame(self, pair: bool, add_special_tokens: bool) -> Frame:
        frame = self.pair if pair else self.single
        return frame if add_special_tokens else frame.bare()


def bert_template(cls_id: int | None, sep_id: int | None) -> Template:
    start, end = (() if token_id is None else (token_id,) for token_id in (cls_id, sep_id))
    types = ((0,) * len(start), (0,) * len(end), (1,) * len(end))
    return Template(Frame((start, end), types[:2], (0,)), Frame((start, end, end), types, (0, 1)))


@dataclass(frozen=True)
class Decoding:
    """How tokens are joined into text."""

    joins_pieces: bool  # Otherwise tokens stay as they are, with spaces between.
    cleans_tokens: bool
    cleans_text: bool


@dataclass(frozen=True, eq=False, repr=False)
class Spec:
    """Everything that decides a tokenizer's ids. Compared by identity, so that it is a cheap cache key."""

    tokens: tuple[str | None, ...]  # By id; None where a repeated line left a hole.
    unknown_id: int
    wordpiece: WordPiece | None
    unigram: Unigram | None
    normalizer: Normalizer
    whitespace: Ranges
    added_tokens: tuple[AddedToken, ...]  # Of two with one pattern, the first is found.
    word_characters: Ranges  # What `single_word` tokens may not touch.
    template: Template
    decoding: Decoding
    roles: dict[str, int]  # "pad", "mask" and so on -> id.
    pad_type_id: int

    def __post_init__(self) -> None:
        _require((self.wordpiece is None) != (self.unigram is None), "it needs exactly one model")
        _require(self.unigram is None or len(self.unigram.scores) == len(self.tokens), "scores are missing")
        _require(0 <= self.unknown_id < len(self.tokens), "the unknown token is outside the vocabulary")
        named = [token for token in self.tokens if token is not None]
        _require(self.wordpiece is None or len(set(named)) == len(named), "a token has two ids")
        _require(all(token.pattern for token in self.added_tokens), "an added token is empty")
        _require_ranges(self.whitespace, self.word_characters)
        frames = (self.template.single, self.template.pair)
        ids = [*self.roles.values(), *(token.id for token in self.added_tokens), self.pad_type_id]
        ids += [token_id for frame in frames for run in frame.runs for token_id in run]
        _require(all(0 <= token_id < 2**22 for token_id in ids), "a token id is out of range")

    @cached_property
    def vocab_size(self) -> int:
        """One more than the highest id."""
        return max(len(self.tokens), *(token.id + 1 for token in self.added_tokens), 0)

    @cached_property
    def most_bytes(self) -> int:
        """How much text can be normalized before a position could overflow 32 bits."""
        replaced = self.normalizer.characters.replaced.items()
        growths = (len(text.encode()) / len(char.encode()) for char, text in replaced)
        # A stand-in or a word marker can add four bytes to a character of one.
        return int(2**31 / (max(growths, default=1) + 4))

    @cached_property
    def special_ids(self) -> tuple[int, ...]:
        special = {token.id for token in self.added_tokens if token.special}
        return tuple(sorted(special | set(self.roles.values())))

    @cached_property
    def opens_word(self) -> tuple[bool, ...]:
        """For each id, whether its token starts a word. An added token outside the vocabulary always does."""
        tokens = [token or "" for token in self.tokens]
        if self.wordpiece:
            prefix = self.wordpiece.prefix
            opens = [token == prefix or not token.startswith(prefix) for token in tokens]
        elif self.unigram:
            opens = [token.startswith(self.unigram.word_marker) for token in tokens]
        return (*opens, *[True] * (self.vocab_size - len(tokens)))

    def spellings(self) -> list[str | None]:
        """Each id's token, added ones included."""
        spellings = [*self.tokens, *[None] * (self.vocab_size - len(self.tokens))]
        for token in self.added_tokens:
            spellings[token.id] = token.pattern
        return spellings
