"""Reads `vocab.txt`, and catches special tokens that a vocabulary spells another way."""

import itertools
import numbers
import os
from collections.abc import Collection, Iterable, Iterator, Mapping

from tensorpiece.common import files
from tensorpiece.tokenizer.probing import word_boundaries
from tensorpiece.tokenizer.spec import Spec, from_ranges

VocabularySource = str | os.PathLike[str] | Iterable[str] | Mapping[str, int]


def read_vocabulary(source: VocabularySource) -> dict[str, int]:
    """Token -> id. An id is a line number, and of two equal lines the later counts."""
    if isinstance(source, set | frozenset):
        raise TypeError("A set has no order, so its tokens have no ids. Pass a list, or a dict of token to id.")
    if isinstance(source, Mapping):
        vocabulary = _with_checked_ids(source)
    elif isinstance(source, str | os.PathLike):
        vocabulary = {token: line for line, token in enumerate(_read_lines(source))}
    else:
        vocabulary = {token: position for position, token in enumerate(source)}
    for token in vocabulary:
        if not isinstance(token, str):
            raise TypeError(f"A vocabulary holds `str` tokens. Received: {token!r}")
    # No word has white space, so these can never match. A few are harmless, but so many show another format.
    spaced = [token for token in vocabulary if token and token.split() != [token]]
    if len(spaced) * 2 > sum(token[:1] + token[-1:] not in ("[]", "<>") for token in vocabulary):
        raise ValueError(f"Most tokens of this vocabulary have white space in them. {_what_was_read(spaced)}")
    return vocabulary


def _with_checked_ids(source: Mapping[str, int]) -> dict[str, int]:
    owners: dict[int, str] = {}
    for token, token_id in source.items():
        if isinstance(token_id, bool) or not isinstance(token_id, numbers.Integral) or not 0 <= token_id < 2**22:
            raise ValueError(f"A vocabulary maps each token to an id from 0 to 2^22. Received {token!r}: {token_id!r}")
        if owners.setdefault(int(token_id), token) != token:
            raise ValueError(f"The tokens {owners[token_id]!r} and {token!r} both have the id {token_id}.")
    return {token: token_id for token_id, token in owners.items()}


def _what_was_read(tokens: Iterable[str]) -> str:
    shown = ", ".join(repr(token[:40]) for token in itertools.islice(tokens, 4))
    return (
        f"The tokens read begin with: {shown or 'nothing'}. A file must have one token a line, with no id or count "
        "beside it, and a list must have no line breaks. For JSON, pass the dict that `json.load` gives, or load a "
        "tokenizer.json with `from_pretrained`."
    )


def _read_lines(path: files.Location) -> list[str]:
    try:
        text = files.read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: not UTF-8 ({error.reason}). Save it as UTF-8.") from error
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


def missing_token(argument: str, token: str, vocabulary: Collection[str]) -> ValueError:
    similar = _look_alike(token, vocabulary)
    other = "a token that it has" if argument == "unk_token" else "a token that it has, or None"
    fix = (
        f"Did you mean {argument}={similar!r}?"
        if similar
        else f"Pass `{argument}` {other}. {_what_was_read(vocabulary)}"
    )
    return ValueError(f"The {argument} {token!r} is not in the vocabulary. {fix}")


def misspelled_roles(spec: Spec) -> Iterator[str]:
    """transformers appends a special token that the vocabulary lacks, beyond the model's embedding."""
    for role, token_id in spec.roles.items():
        if token_id >= len(spec.tokens):
            token = next(added.content for added in spec.added_tokens if added.id == token_id)
            if similar := _look_alike(token, spec.tokens):
                yield (
                    f"The {role}_token {token!r} is not in the vocabulary and got the new id {token_id}, which "
                    f"the pretrained embedding lacks. Did you mean {role}_token={similar!r}?"
                )
