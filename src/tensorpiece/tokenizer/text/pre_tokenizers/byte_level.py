"""GPT-2's pre-tokenizer: splits by its pattern, and spells each byte as a printable character."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import gather, row_ids, spans, totals_before
from tensorpiece.tokenizer.kernels.character_table import CharacterTable
from tensorpiece.tokenizer.portable.stream import Stream, is_edge
from tensorpiece.tokenizer.spec import PreTokenizer, Settings
from tensorpiece.tokenizer.text.normalizers import code_points
from tensorpiece.tokenizer.text.pre_tokenizers import gpt_classes
from tensorpiece.tokenizer.text.pre_tokenizers.gpt_classes import LETTERS, NUMBER, SPACE, SYMBOLS, WHITES, GptClasses
from tensorpiece.tokenizer.text.prefixing import Prefixer
from tensorpiece.tokenizer.text.splitting import EDGE, Neighbourhood, Splitter
from tensorpiece.tokenizer.text.steps import Rewriter, Steps, Texts
from tensorpiece.tokenizer.text.tokens import Rewritten

_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
# For each byte, its character: itself in Latin-1 if that is printable, or else the next free one from U+0100.
ALPHABET = "".join(chr(0x100 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte) for byte in range(256))
_LETTERS = frozenset(ALPHABET)
_TO_LATIN_1 = {ord(char): byte for byte, char in enumerate(ALPHABET)}


def bytes_of(token: str) -> bytes | None:
    """What a token spells, if it is in the alphabet."""
    return token.translate(_TO_LATIN_1).encode("latin-1") if _LETTERS.issuperset(token) else None


@dataclass(frozen=True)
class ByteLevel(PreTokenizer):
    reads = ("ByteLevel",)
    is_portable = True

    add_prefix_space: bool
    classes: GptClasses | None  # None if it doesn't split.

    @classmethod
    def read(cls, settings: Settings) -> Self:
        return cls(settings["add_prefix_space"], GptClasses.probe(ignore_case=False) if settings["use_regex"] else None)

    def steps(self) -> Steps:
        steps: Steps = [Prefixer(" ", once=True)] if self.add_prefix_space else []
        if self.classes:
            steps.append(
                Splitter(self.classes.by_class(), lambda classes: gpt_classes.with_contractions(_rule()(classes)))
            )
        return [*steps, ByteSpeller()]


@functools.cache
def _rule() -> Neighbourhood:
    return Neighbourhood(_opening, gpt_classes.CLASS_COUNT, before=1, after=2)


def _opening(previous: int, this: int, following: int, third: int) -> int:
    r"""The pattern `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`, as boundaries."""
    if EDGE in (previous, this):
        opens = True
    elif this in WHITES:  # The last of a run goes alone, or with the word after it.
        opens = previous not in WHITES or following not in (*WHITES, EDGE)
    else:
        opens = previous != SPACE and not any(
            previous in kind and this in kind for kind in (LETTERS, SYMBOLS, [NUMBER])
        )
    return gpt_classes.opening(this, following, third) if opens else 0


class ByteSpeller(Rewriter):
    """`é!` has the bytes C3 A9 21, and becomes `Ã©!`, whose five bytes have the sources `0 0 1 1 2`."""

    def __init__(self) -> None:
        self._from_latin_1 = CharacterTable(dict(enumerate(ALPHABET)))
        self._sizes = np.array([len(char.encode()) for char in ALPHABET], np.int32)

    def rewrite(self, texts: Texts, with_sources: bool) -> Rewritten:
        spelled = self._from_latin_1.apply(tf.strings.unicode_transcode(texts.strings, "ISO-8859-1", "UTF-8"))
        if not with_sources:
            return Rewritten(spelled)
        lengths = tf.strings.length(texts.strings)
        positions, splits = spans(tf.zeros_like(lengths), lengths)
        data = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(texts.strings), tf.uint8), tf.int32)
        bounds = totals_before(gather(self._sizes, data))
        return Rewritten(spelled, gather(positions, row_ids(bounds)), gather(bounds, splits))

    def portable(self, stream: Stream) -> Stream:
        """Gives the bytes themselves, so only a model that reads bytes can follow."""
        at_edge = is_edge(stream.codes)
        codes = tf.where(at_edge, 0, stream.codes)

        def as_bytes() -> Stream:
            data, owners = code_points.utf8_bytes(codes, code_points.byte_sizes(codes))
            return stream.at(owners, tf.where(gather(at_edge, owners), gather(stream.codes, owners), data))

        return stream.rewritten_if_any(codes >= 0x80, as_bytes)
