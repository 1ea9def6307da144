"""Splits texts by the classes of their characters, with no regex: RE2 is slow, and has other Unicode tables."""

import functools
import itertools
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.graph import constant
from tensorpiece.common.rows import (
    Rows,
    gather,
    gather_here,
    opens_row,
    previous,
    row_ids,
    slices,
    totals_before,
    true_indices,
)
from tensorpiece.tokenizer.kernels.character_table import CharacterTable
from tensorpiece.tokenizer.portable.code_table import CodeTable, by_ranges
from tensorpiece.tokenizer.portable.stream import END_OF_WORD, Stream
from tensorpiece.tokenizer.spec import Ranges, from_ranges
from tensorpiece.tokenizer.text.steps import Restore, Step, Steps, Texts
from tensorpiece.tokenizer.text.tokens import Wanted, shift

# The class between two texts and beyond both ends, and that of any character with no class of its own.
EDGE = 0
OTHER = 1


class Segments(NamedTuple):
    """Words, or parts of words that can be tokenized alone."""

    strings: tf.Tensor
    opens_word: tf.Tensor
    starts: tf.Tensor  # Byte positions, each within its text.
    splits: tf.Tensor


class Neighbourhood:
    """A rule on the classes of a few neighbours, as one lookup for each character.

    With `before=1, after=0` and the rule `previous != this`, the classes `1 1 2` give `True False True`.
    """

    def __init__(self, rule: Callable[..., int], class_count: int, before: int, after: int) -> None:
        self._count = class_count
        self._padding = [[before, after]]
        self._width = before + 1 + after
        self._table = constant([rule(*near) for near in itertools.product(range(class_count), repeat=self._width)])

    def __call__(self, classes: tf.Tensor) -> tf.Tensor:
        # A key has the neighbours' classes as its digits. With ten classes, the first turn joins `1 2 3 4` into
        # `12 23 34`, and the second joins those into `1234`. So a rule must look at two neighbours, or at four.
        keys = tf.pad(classes, self._padding)
        for size in (1, 2)[: self._width // 2]:
            keys = keys[:-size] * self._count**size + keys[size:]
        return gather_here(self._table, keys)


class Splitter(Step):
    """Makes a text of each word.

    Args:
        classes: The characters of each class above `OTHER`. Of two that have a character, the later counts.
        opens: The classes of all characters -> whether a word starts at each. It must at and after an `EDGE`.
        dropped: The classes whose words are left out.
        relabel: Makes new classes of all characters' classes, for `opens` and `dropped` to see.
    """

    def __init__(
        self,
        classes: Mapping[int, Ranges],
        opens: Callable[[tf.Tensor], tf.Tensor],
        dropped: Collection[int] = (),
        relabel: Callable[[tf.Tensor], tf.Tensor] | None = None,
    ) -> None:
        self._classes = classes
        self._has_dropped = bool(dropped)
        self._opens = opens
        self._relabel = relabel
        self._classifier = _classifier(tuple(classes.items()))
        self._is_kept = constant([kind != EDGE and kind not in dropped for kind in range(128)])

    @classmethod
    def by_pairs(
        cls, classes: Mapping[int, Ranges], opens: Callable[[int, int], bool], dropped: Collection[int] = ()
    ) -> "Splitter":
        """One whose rule needs only the classes of the previous character and of this one."""
        count = max([OTHER, *classes]) + 1
        return cls(classes, Neighbourhood(lambda a, b: EDGE in (a, b) or opens(a, b), count, 1, 0), dropped)

    def __call__(self, texts: Texts, wanted: Wanted) -> tuple[Texts, Restore]:
        words = self.segments(texts.strings)
        return texts.parts(words.strings, words.starts, words.splits), lambda tokens: by_text(tokens, words, wanted)

    def portable(self, stream: Stream) -> Stream:
        """Puts `END_OF_WORD` before each word. It doesn't `relabel`."""
        classes = self._class_table(stream.codes)
        is_in_word = gather(self._is_kept, classes)
        is_kept = is_in_word | tf.equal(classes, EDGE) if self._has_dropped else None
        # An edge that is there already ends the word before.
        opens = self._opens(classes) & is_in_word & tf.not_equal(previous(classes), EDGE)
        return stream.with_code_before(END_OF_WORD, opens, is_kept)

    @functools.cached_property
    def _class_table(self) -> CodeTable:
        return CodeTable(by_ranges(self._classes, OTHER), beyond=EDGE)

    def segments(self, texts: tf.Tensor, can_cut: tf.Tensor | None = None) -> Segments:
        """The words of valid UTF-8. `can_cut[256 * a + b]` also cuts them between characters with these bytes.

        `["hi é", "b"]` is joined to `hi é|b`, whose characters start at the bytes `0 1 2 3 5 6`. If white space is
        dropped, the strings are `hi é b`, the starts `0 3 0` and the splits `0 2 3`.
        """
        joined = tf.strings.reduce_join(texts, separator="|")
        classes = _bytes(tf.strings.reduce_join(self._classifier.apply(texts), separator=chr(EDGE)))
        if self._relabel is not None:
            classes = self._relabel(classes)
        data = _bytes(joined)
        positions = true_indices(tf.not_equal(tf.bitwise.right_shift(data, 6), 0b10))
        opens_word = opens_segment = self._opens(classes)
        if can_cut is not None:
            opens_segment |= gather_here(can_cut, gather_here(previous(data) * 256 + data, positions))
        firsts = true_indices(opens_segment)
        bounds = tf.concat([gather_here(positions, firsts), tf.shape(data)], 0)
        kept = true_indices(gather_here(self._is_kept, gather_here(classes, firsts)))
        starts = gather_here(bounds, kept)
        text_starts = totals_before(tf.strings.length(texts) + 1)
        splits = tf.searchsorted(starts, text_starts)
        return Segments(
            strings=slices(joined, starts, gather_here(bounds, kept + 1)),
            opens_word=tf.cast(gather_here(opens_word, gather_here(firsts, kept)), tf.int32),
            starts=starts - gather(text_starts, row_ids(splits)),
            splits=splits,
        )


class Unsplit:
    """In place of a splitter, where each text is one word. It takes far fewer ops than a splitter that never splits."""

    def segments(self, texts: tf.Tensor, can_cut: tf.Tensor | None = None) -> Segments:
        joined = tf.strings.reduce_join(texts)
        data = _bytes(joined)
        text_starts = totals_before(tf.strings.length(texts))
        opens_word = opens_segment = opens_row(text_starts)
        if can_cut is not None:
            opens_segment |= gather_here(can_cut, previous(data) * 256 + data) & tf.not_equal(data // 64, 0b10)
        starts = true_indices(opens_segment)
        splits = tf.searchsorted(starts, text_starts)
        return Segments(
            strings=slices(joined, starts, tf.concat([starts, text_starts[-1:]], 0)[1:]),
            opens_word=tf.cast(gather_here(opens_word, starts), tf.int32),
            starts=starts - gather(text_starts, row_ids(splits)),
            splits=splits,
        )


def by_text(tokens: Rows, segments: Segments, wanted: Wanted) -> Rows:
    """A row of tokens for each segment -> a row for each text."""
    if wanted.offsets:
        tokens = shift(tokens, segments.starts)
    return Rows(tokens.fields, gather(tokens.splits, segments.splits))


def last_splitter(steps: Steps) -> Splitter | Unsplit:
    """Takes the final splitter out of `steps`, for a model to run itself. If they end in none, a text is a word."""
    if steps and isinstance(last := steps[-1], Splitter):
        steps.pop()
        return last
    return Unsplit()


def _bytes(text: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.io.decode_raw(text, tf.uint8), tf.int32)


@functools.lru_cache(maxsize=8)
def _classifier(classes: tuple[tuple[int, Ranges], ...]) -> CharacterTable:
    """Writes one byte for each character: its class."""
    return CharacterTable({code: chr(kind) for kind, ranges in classes for code in from_ranges(ranges)}, chr(OTHER))
