"""Reads `vocab.txt`, and catches special tokens that a vocabulary spells another way."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from tensorpiece.loading.probing import word_boundaries
from tensorpiece.spec import Spec, from_ranges

VocabularySource = str | os.PathLike[str] | Iterable[str] | Mapping[str, int]


def read_vocabulary(source: VocabularySource) -> dict[str, int]:
    """Token -> id. An id is a line number, and of two equal lines the later counts."""
    if isinstance(source, Mapping):
        vocabulary = dict(source)
    elif isinstance(source, str | os.PathLike):
        vocabulary = {token: line for line, token in enumerate(_read_lines(Path(source)))}
    else:
        vocabulary = {token: position for position, token in enumerate(source)}
    for token in vocabulary:
        if not isinstance(token, str):
            raise TypeError(f"A vocabulary holds `str` tokens. Received: {token!r}")
    return vocabulary


def _read_lines(path: Path) -> list[str]:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 ({error}). Save it as UTF-8.") from error
    whitespace = "".join(map(chr, from_ranges(word_boundaries()[0])))
    # Only LF ends a line: real vocabularies hold U+2028 and its like as tokens.
    return [line.rstrip(whitespace) for line in text.removesuffix("\n").split("\n")]


def _look_alike(token: str, vocabulary: Iterable[str | None]) -> str | None:
    """A token of the vocabulary that differs from `token` only in case and brackets."""
    name = token.strip("[]<>|").lower()
    for candidate in vocabulary:
        bracketed = candidate and candidate[0] in "[<" and candidate[-1] in "]>"
        if candidate and bracketed and candidate != token and candidate.strip("[]<>|").lower() == name:
            return candidate
    return None


def missing_token(argument: str, token: str, vocabulary: Iterable[str]) -> ValueError:
    similar = _look_alike(token, vocabulary)
    fix = f"Did you mean {argument}={similar!r}?" if similar else f"Pass `{argument}` a token that it has."
    return ValueError(f"The {argument} {token!r} is not in the vocabulary. {fix}")


def warn_of_misspelled_roles(spec: Spec) -> None:
    """transformers appends a special token that the vocabulary lacks, beyond the model's embedding."""
    for role, token_id in spec.roles.items():
        if token_id >= len(spec.tokens):
            token = next(added.content for added in spec.added_tokens if added.id == token_id)
            if similar := _look_alike(token, spec.tokens):
                warnings.warn(
                    f"The {role}_token {token!r} is not in the vocabulary and got the new id {token_id}, which "
                    f"the pretrained embedding lacks. Did you mean {role}_token={similar!r}?",
                    stacklevel=4,
                )
