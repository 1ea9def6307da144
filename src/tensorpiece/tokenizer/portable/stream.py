"""All texts of a batch as one vector of codes, and the steps that rewrite it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import constant
from tensorpiece.common.rows import gather, row_ids, totals_before, true_indices
from tensorpiece.tokenizer.portable.code_table import CodeTable
from tensorpiece.tokenizer.spec import CODE_POINTS

# The codes above all code points are edges: no step changes them, or looks across them.
END_OF_WORD = CODE_POINTS
END_OF_TEXT = CODE_POINTS + 1
FIRST_ADDED_TOKEN = CODE_POINTS + 2  # Plus its id.
# The columns of `Stream.origins`, as `text.tokens` describes them. They count characters within each text.
ORIGIN_FIELDS = ("first", "last", "grown_left", "grown_right")
_ITSELF = -1
_NOT_SINGLE = -2 * FIRST_ADDED_TOKEN - 2**22


class Stream(NamedTuple):
    """The texts `a b` and `[X]c` start as `¶ a _ b ¶ [ X ] c ¶`, and reach the model as `¶ a | b ¶ X c ¶`.

    Here `¶` is `END_OF_TEXT`, `|` is `END_OF_WORD`, and `X` an added token. So each character has an edge somewhere
    on both sides, and the vector is never empty.
    """

    codes: tf.Tensor
    origins: tf.Tensor | None  # `[codes, 4]`: where in the user's text each is from. Only for offsets.

    def at(self, indices: tf.Tensor, codes: tf.Tensor | None = None) -> "Stream":
        """The entries at `indices`, with other `codes` if they are given."""
        origins = None if self.origins is None else gather(self.origins, indices)
        return Stream(gather(self.codes, indices) if codes is None else codes, origins)

    def where(self, is_kept: tf.Tensor) -> "Stream":
        return self.at(true_indices(is_kept))

    def repeated(self, counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For each copy, its entry and its number. The counts `2 0 1` give `0 0 2` and `0 1 0`."""
        splits = totals_before(counts)
        owners = row_ids(splits)
        return owners, tf.range(tf.size(owners)) - gather(splits, owners)

    def with_code_before(self, code: int, is_chosen: tf.Tensor, is_kept: tf.Tensor | None = None) -> "Stream":
        """Puts `code` before the chosen entries, as a part of them. Entries that aren't kept are dropped."""
        new = tf.where(is_chosen, code, -1)
        old = self.codes if is_kept is None else tf.where(is_kept, self.codes, -1)
        both = tf.reshape(tf.stack([new, old], 1), [-1])
        places = true_indices(both >= 0)
        return self.at(places // 2, gather(both, places))

    def with_matches_replaced(self, is_matched: tf.Tensor, is_last: tf.Tensor, new: str) -> "Stream":
        """As in the reference, the new text belongs to the last character of a match."""
        owners, numbers = self.repeated(tf.where(is_last, len(new), tf.where(is_matched, 0, 1)))
        replacements = gather(np.array([*map(ord, new), 0], np.int32), numbers)
        return self.at(owners, tf.where(gather(is_last, owners), replacements, gather(self.codes, owners)))

    def rewritten_if_any(self, flags: tf.Tensor, rewrite: Callable[[], "Stream"]) -> "Stream":
        """Skips a step that most batches don't need."""
        return tf.cond(tf.reduce_any(flags), rewrite, lambda: self)


class TokenStarts(NamedTuple):
    """What a model makes of a stream. A token ends where the next one starts. An edge is a token with any id."""

    starts: tf.Tensor
    ids: tf.Tensor


class PortableStep(Protocol):
    def portable(self, stream: Stream) -> Stream: ...


# A dict is a table of characters.
PortableSteps = list[PortableStep | dict[int, str]]


class PortableModel(Protocol):
    def __call__(self, codes: tf.Tensor, max_word_bytes: int) -> TokenStarts: ...


def is_edge(codes: tf.Tensor) -> tf.Tensor:
    return codes >= CODE_POINTS


def shifted(values: tf.Tensor, distance: int) -> tf.Tensor:
    """For each position, the value that is `distance` further on. Past either end it is 0 or False."""
    padding = tf.zeros([abs(distance)], values.dtype)
    if distance > 0:
        return tf.concat([values, padding], 0)[distance:]
    return tf.concat([padding, values], 0)[:distance]


def run_starts(flags: tf.Tensor) -> tf.Tensor:
    """For each position, where the run of flags that ends there starts: `F T T F` gives `1 1 1 4`.

    The first flag must be false, as that of an edge is.
    """
    return gather(true_indices(~flags), tf.cumsum(tf.cast(~flags, tf.int32)) - 1) + 1


def run_ends(flags: tf.Tensor) -> tf.Tensor:
    """For each position, where the run of flags that starts there ends: `F T T F` gives `0 3 3 3`.

    The last flag must be false.
    """
    return gather(true_indices(~flags), tf.cumsum(tf.cast(~flags, tf.int32), exclusive=True))


class CharacterMapper:
    """Replaces each character by its entry in a table."""

    def __init__(self, table: Mapping[int, str]) -> None:
        # Entries such as " 中 " and " 文 " share a row, in which a placeholder stands for the character itself.
        rows: dict[Sequence[int], int] = {(_ITSELF,): 0}
        row_of = {}
        shifts = {}
        for code, text in table.items():
            row_of[code] = rows.setdefault(tuple(_ITSELF if ord(c) == code else ord(c) for c in text), len(rows))
            shifts[code] = ord(text) - code if len(text) == 1 else _NOT_SINGLE
        lengths = np.array([len(row) for row in rows], np.int32)
        self._shifts = CodeTable.of(shifts)
        self._keeps_length = bool((lengths == 1).all())
        self._row_of = CodeTable.of(row_of)
        self._lengths = constant(lengths)
        self._starts = constant(np.cumsum(lengths, dtype=np.int32) - lengths)
        self._codes = constant(np.array([code for row in rows for code in row], np.int32))

    def portable(self, stream: Stream) -> Stream:
        one_for_one = Stream(stream.codes + self._shifts(stream.codes), stream.origins)
        if self._keeps_length:
            return one_for_one
        return one_for_one.rewritten_if_any(one_for_one.codes < 0, lambda: stream.at(*self.expanded(stream)))

    def expanded(self, stream: Stream) -> tuple[tf.Tensor, tf.Tensor]:
        """For each new character, the entry that it is from, and its code."""
        rows = self._row_of(stream.codes)
        owners, numbers = stream.repeated(gather(self._lengths, rows))
        codes = gather(self._codes, gather(gather(self._starts, rows), owners) + numbers)
        return owners, tf.where(codes < 0, gather(stream.codes, owners), codes)
