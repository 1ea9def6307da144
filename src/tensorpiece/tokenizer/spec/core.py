"""A whole tokenizer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorpiece.tokenizer.spec.components import Decoder, Model, Normalizer, PreTokenizer
from tensorpiece.tokenizer.spec.template import Template
from tensorpiece.tokenizer.spec.unicode import Ranges, require, require_ranges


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


@dataclass(frozen=True, eq=False, repr=False)
class Spec:
    """Everything that decides a tokenizer's ids. Compared by identity, so that it is a cheap cache key."""

    tokens: tuple[str | None, ...]  # By id; None where a repeated line left a hole.
    normalizers: tuple[Normalizer, ...]
    pre_tokenizers: tuple[PreTokenizer, ...]
    model: Model
    decoders: tuple[Decoder, ...]
    whitespace: Ranges  # What added tokens strip, and offsets are trimmed of.
    added_tokens: tuple[AddedToken, ...]  # Of two with one pattern, the first is found.
    word_characters: Ranges  # What `single_word` tokens may not touch.
    template: Template
    roles: dict[str, int]  # "pad", "mask" and so on -> id.
    pad_type_id: int
    # For `save_pretrained` alone: the reference's files as JSON, less the vocabulary. Formats before 4 lack them.
    reference_files: str | None

    def __post_init__(self) -> None:
        self.model.check(self.tokens)
        require(all(token.pattern for token in self.added_tokens), "an added token is empty")
        require_ranges(self.whitespace, self.word_characters)
        frames = (self.template.single, self.template.pair)
        ids = [*self.roles.values(), *(token.id for token in self.added_tokens), self.pad_type_id]
        ids += [token_id for frame in frames for run in frame.runs for token_id in run]
        require(all(0 <= token_id < 2**22 for token_id in ids), "a token id is out of range")

    @cached_property
    def vocab_size(self) -> int:
        """One more than the highest id."""
        return max(len(self.tokens), *(token.id + 1 for token in self.added_tokens), 0)

    @cached_property
    def most_bytes(self) -> int:
        """How much text can be normalized before a position could overflow 32 bits."""
        growing = {"a"}.union(*(normalizer.growing_characters() for normalizer in self.normalizers))
        growth = max(len(self.longest_form(char).encode()) / len(char.encode()) for char in growing)
        # A stand-in or a word marker can add four bytes to a character of one.
        return int(2**31 / (max(growth, 1) + 4 * max(len(self.pre_tokenizers) - 1, 1)))

    def longest_form(self, text: str) -> str:
        """A text at least as long as any part of `text` is once normalized, spaces aside."""
        for normalizer in self.normalizers:
            text = normalizer.longest_form(text)
        return text

    @cached_property
    def special_ids(self) -> tuple[int, ...]:
        special = {token.id for token in self.added_tokens if token.special}
        return tuple(sorted(special | set(self.roles.values())))

    def ids_where(self, test: Callable[[str], bool]) -> np.ndarray:
        """For each id, whether its token passes `test`. An added token outside the vocabulary always does."""
        return np.array([*(test(token or "") for token in self.tokens), *[True] * (self.vocab_size - len(self.tokens))])

    def spellings(self) -> list[str | None]:
        """Each id's token, added ones included."""
        spellings = [*self.tokens, *[None] * (self.vocab_size - len(self.tokens))]
        for token in self.added_tokens:
            spellings[token.id] = token.pattern
        return spellings

    def token_strings(self) -> list[str | None]:
        """The same as transformers shows them: an added token as it was given, and not normalized."""
        strings = self.spellings()
        for token in self.added_tokens:
            strings[token.id] = token.content
        return strings
