"""Respells texts and a vocabulary so that the WordPiece kernel splits words where the reference does.

The kernel splits by the Unicode classes of whichever ICU it was built with. So it is shown only what all
versions class alike: letters, marks and digits of the vocabulary, spaces, and private-use stand-ins.
An export then gives the same ids under any build of TF Text.
"""

import itertools
import unicodedata

from tensorpiece.kernels.longest_match import CONTINUATION, LONGEST_TOKEN_BYTES
from tensorpiece.spec import Spec, WordPiece, from_ranges

# Characters that no token has all fail alike, so one byte stands for them.
UNKNOWN_CHARACTER = "\x01"
_STAND_INS = ((0xE000, 0xF8FF), (0xF0000, 0xFFFFD), (0x100000, 0x10FFFD))
# The kernel isolates the ideographs in these ranges, whatever their class.
_IDEOGRAPHS = (range(0x3400, 0xA000), range(0xF900, 0xFB00), range(0x20000, 0x30000))


class Alphabet(dict[int, str]):
    """A table for `str.translate` in which a character with no entry is unknown."""

    def __missing__(self, code: int) -> str:
        return UNKNOWN_CHARACTER


def respell(spec: Spec, model: WordPiece) -> tuple[Alphabet, list[str]]:
    """The table for normalized text, and the kernel's vocabulary, with ids unchanged."""
    parts = [
        (not opens, (token or "") if opens else (token or "").removeprefix(model.prefix))
        for token, opens in zip(spec.tokens, spec.opens_word, strict=False)
    ]
    whitespace, punctuation = set(from_ranges(spec.whitespace)), set(from_ranges(model.punctuation))
    known = set(map(ord, set("".join(body for _, body in parts)))) - whitespace
    stand_ins = map(chr, from_ranges(_STAND_INS))
    spelling = Alphabet()
    for code in sorted(known):
        as_it_is = code < 0x80 if code in punctuation else _is_plain(code)
        spelling[code] = chr(code) if as_it_is else next(stand_ins, "")
        if not spelling[code]:
            raise ValueError("tensorpiece can't reproduce a vocabulary with this many distinct symbols.")

    separators = set(map(chr, whitespace | punctuation))
    tokens = []
    for token_id, (continues, body) in enumerate(parts):
        is_punctuation = len(body) == 1 and not continues and ord(body) in punctuation
        if is_punctuation or (0 < len(body) <= model.max_word_length and separators.isdisjoint(body)):
            respelled = body.translate(spelling)
            if len(respelled.encode()) > LONGEST_TOKEN_BYTES:
                raise ValueError(
                    f"tensorpiece can't reproduce the token {spec.tokens[token_id]!r}: "
                    f"the limit is {LONGEST_TOKEN_BYTES} bytes."
                )
            tokens.append(CONTINUATION * continues + respelled)
        else:
            tokens.append(f"[{token_id}]")  # No word can match it, and the kernel ignores this form.

    alphabet = Alphabet(spelling)
    alphabet.update(zip(whitespace, itertools.repeat(" ")))
    alphabet.update((code, chr(code) if code < 0x80 else f" {spelling[code]} ") for code in punctuation)
    return alphabet, tokens


def _is_plain(code: int) -> bool:
    return unicodedata.category(chr(code))[0] in "LMN" and not any(code in block for block in _IDEOGRAPHS)
