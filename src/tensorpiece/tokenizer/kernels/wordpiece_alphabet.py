"""Respells texts and a vocabulary so that the WordPiece kernel splits words where the reference does.

The kernel splits by the Unicode classes of whichever ICU it was built with. So it is shown only what all
builds class alike: ASCII, ideographs, the vocabulary's letters, marks and digits, and private-use stand-ins.
An export then gives the same ids under any build of TF Text.
"""

import unicodedata
from collections.abc import Sequence

from tensorpiece.tokenizer.kernels.character_table import CharacterTable
from tensorpiece.tokenizer.kernels.longest_match import CONTINUATION, LONGEST_TOKEN_BYTES
from tensorpiece.tokenizer.spec import Ranges, from_ranges

# Characters that no token has all fail alike, so one byte stands for them.
_UNKNOWN_CHARACTER = "\x01"
_UNUSED_CHARACTER = "\x02"
_STAND_INS = ((0xE000, 0xF8FF), (0xF0000, 0xFFFFD), (0x100000, 0x10FFFD))
# The kernel makes a word of each of these.
_IDEOGRAPHS = (
    *((0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF)),
    *((0x20000, 0x2A6DF), (0x2A700, 0x2CEAF), (0x2F800, 0x2FA1F)),
)


class _Spelling(dict[int, str]):
    """A table for `str.translate` in which a character with no entry is unknown."""

    def __missing__(self, code: int) -> str:
        return _UNKNOWN_CHARACTER


class KernelAlphabet:
    def __init__(self, tokens: Sequence[str | None], spaces: Ranges, marks: Ranges, spaced_out: set[int]) -> None:
        self._tokens = tokens
        whitespace, punctuation, ideographs = (set(from_ranges(ranges)) for ranges in (spaces, marks, _IDEOGRAPHS))
        # Both sides make a word of each of these, so they can pass as they are.
        self._isolated = ideographs & spaced_out
        self._isolated |= {code for code in punctuation if code < 0x80}
        self._separators = whitespace | punctuation | self._isolated

        self._spelling = _Spelling((code, chr(code)) for code in self._isolated)
        stand_ins = map(chr, from_ranges(_STAND_INS))
        for code in sorted(set(map(ord, set("".join(filter(None, tokens))))) - whitespace - self._isolated):
            is_plain = unicodedata.category(chr(code))[0] in "LMN" and not (code in ideographs or code in punctuation)
            self._spelling[code] = chr(code) if is_plain else next(stand_ins, "")
            if not self._spelling[code]:
                raise ValueError("tensorpiece can't reproduce a vocabulary with this many distinct symbols.")
        self._in_text = _Spelling(self._spelling | dict.fromkeys(whitespace, " "))
        self._in_text.update((code, f" {self._spelling[code]} ") for code in punctuation - self._isolated)

    def table_after(self, normalization: dict[int, str]) -> CharacterTable:
        """One table that normalizes a text and respells it for the kernel."""
        respelled = {
            code: text.translate(self._in_text)
            for code, text in normalization.items()
            if code not in self._isolated or text != f" {chr(code)} "
        }
        return CharacterTable(self._in_text | respelled, _UNKNOWN_CHARACTER)

    def vocabulary(self, prefix: str, word_limit: int) -> list[str]:
        """The kernel's tokens, with their ids unchanged."""
        tokens = []
        for token_id, token in enumerate(self._tokens):
            body = (token or "").removeprefix(prefix) or token or ""
            opens_word = body == (token or "")
            if len(body) == 1 and opens_word:
                can_match = self._in_text[ord(body)] != " "
            else:
                can_match = 0 < len(body) <= word_limit and self._separators.isdisjoint(map(ord, body))
            # The kernel ignores a token of this form, so it only holds the id's place.
            respelled = body.translate(self._spelling) if can_match else f"[{token_id}]"
            _require_short(token, respelled)
            tokens.append(respelled if opens_word else CONTINUATION + respelled)
        # The kernel refuses a vocabulary in which nothing can match. No respelled text has this character.
        return [*tokens, _UNUSED_CHARACTER]


class WordAlphabet:
    """The same for a kernel that gets one word a row, and so splits nothing.

    A word may then begin like a continuation, so `##s` is both the start `##s` and the continuation `s`.
    """

    unknown_word = _UNKNOWN_CHARACTER

    def __init__(self, tokens: Sequence[str | None], prefix: str, word_limit: int) -> None:
        used = set("".join(filter(None, tokens)))
        stand_ins = (char for char in map(chr, from_ranges(_STAND_INS)) if char not in used)
        spelling = {ord(char): next(stand_ins) if char < " " or char == "#" else char for char in sorted(used)}
        self.table = CharacterTable(spelling, _UNKNOWN_CHARACTER)
        self.tokens: list[str] = []
        self.ids: list[int] = []
        for token_id, token in enumerate(token or "" for token in tokens):
            for mark, body in (("", token), (CONTINUATION, token[len(prefix) :] if token.startswith(prefix) else "")):
                if 0 < len(body) <= word_limit:
                    _require_short(token, body.translate(spelling))
                    self.tokens.append(mark + body.translate(spelling))
                    self.ids.append(token_id)
        self.tokens += ["\x03", _UNUSED_CHARACTER]  # The kernel's unknown token comes right after those with ids.


def _require_short(token: str | None, respelled: str) -> None:
    if len(respelled.encode()) > LONGEST_TOKEN_BYTES:
        raise ValueError(f"tensorpiece can't reproduce the token {token!r}: it has over {LONGEST_TOKEN_BYTES} bytes.")
