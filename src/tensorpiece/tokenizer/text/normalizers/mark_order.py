"""NFD sorts each run of combining marks by class, which no map of single characters can do."""

import functools
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple, Self

import tensorflow as tf

from tensorpiece.common.rows import gather, previous, true_indices
from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.kernels.character_table import CharacterTable
from tensorpiece.tokenizer.portable.code_table import within
from tensorpiece.tokenizer.portable.stream import CharacterMapper, Stream
from tensorpiece.tokenizer.spec import CharacterMap, require, to_ranges
from tensorpiece.tokenizer.text.normalizers import code_points
from tensorpiece.tokenizer.text.steps import RareRewriter, Table
from tensorpiece.tokenizer.text.tokens import Rewritten


@dataclass(frozen=True)
class MarkOrder:
    decomposition: CharacterMap  # Brings the marks of a run side by side.
    classes: dict[str, int]

    def __post_init__(self) -> None:
        valid = all(len(mark) == 1 and 0 < rank < 256 for mark, rank in self.classes.items())
        require(valid, "a combining class is malformed")

    @classmethod
    def probe(cls, decomposition: CharacterMap) -> Self:
        decompose = probing.normalizer({"type": "NFD"})
        # A combining class never changes once assigned, but the reference may be too old to know the mark.
        # U+0334 has the lowest class, and U+0345 the highest. So the reference knows a mark if its NFD swaps the
        # mark with a U+0334 after it, or with a U+0345 before it.
        classes = {
            mark: unicodedata.combining(mark)
            for mark in filter(unicodedata.combining, probing.all_characters()[:0x20000])
            if decompose(mark) == mark and any(decompose(p) != p for p in (mark + "\u0334", "\u0345" + mark))
        }
        marked = {char: text for char, text in decomposition.replaced.items() if not classes.keys().isdisjoint(text)}
        return cls(CharacterMap(marked, decomposition.deleted), classes)

    def with_mark_at(self, end: int) -> set[str]:
        """The characters that start with a mark once decomposed, or with -1, that end with one."""
        forms = {mark: mark for mark in self.classes} | self.decomposition.replaced
        return {char for char, text in forms.items() if text[end] in self.classes}


class Sorted(NamedTuple):
    codes: tf.Tensor
    classes: tf.Tensor
    rows: tf.Tensor
    used: tf.Tensor  # How many characters of the old text each new one uses up.
    old_starts: tf.Tensor  # The position of each old character.

    def sources(self) -> tf.Tensor:
        """In the reference marks move, and the old positions stay in their order.

        A new character belongs to the first old one that it uses up, or if none, to the last that was used.
        """
        return gather(self.old_starts, tf.cumsum(self.used) - tf.maximum(self.used, 1))


class MarkSorter(RareRewriter):
    """Decomposes and sorts. That shows only in marks that outlive `table`, which follows it."""

    def __init__(self, order: MarkOrder, table: Table, decomposition: CharacterMap | None = None) -> None:
        self._decompositions = (decomposition or order.decomposition).table()
        self._decomposition = CharacterTable(self._decompositions)
        self.only_moves_marks = decomposition is None
        self._classes = code_points.Lookup(order.classes)
        outcomes = {
            char: set(char.translate(table)) & order.classes.keys()
            for char in (*order.classes, *order.decomposition.replaced)
        }
        self.marks = frozenset().union(*outcomes.values())
        if len(self.marks) < len(order.classes):
            self._triggers = {char for char, marks in outcomes.items() if marks}
            self.hint = self.raw_hint = code_points.any_of(self._triggers)
        else:
            self._triggers = order.with_mark_at(0)
            self.hint = self.raw_hint = code_points.any_of(order.with_mark_at(-1)) + code_points.any_of(self._triggers)

    def rewrite_all(self, texts: tf.Tensor) -> Rewritten:
        decomposed, sources, splits = self._decomposition.apply_with_sources(texts)
        codes, starts, rows = code_points.decode(decomposed)
        chars = self._rearranged(codes, rows, gather(sources, gather(splits, rows) + starts))
        return code_points.encode(chars.codes, chars.sources(), chars.rows, tf.size(texts))

    def portable(self, stream: Stream) -> Stream:
        def rearranged() -> Stream:
            owners, codes = self._mapper.expanded(stream)
            chars = self._rearranged(codes, tf.zeros_like(codes), owners)  # Edges part the texts, as bases do.
            return stream.at(chars.sources(), chars.codes)

        return stream.rewritten_if_any(within(to_ranges(map(ord, self._triggers)), stream.codes), rearranged)

    @functools.cached_property
    def _mapper(self) -> CharacterMapper:
        return CharacterMapper(self._decompositions)

    def _rearranged(self, codes: tf.Tensor, rows: tf.Tensor, sources: tf.Tensor) -> Sorted:
        """Takes decomposed characters. `é` and a dot below become `e`, dot, acute, which use up `1 1 0` old ones."""
        opens_text = tf.not_equal(rows + 1, previous(rows + 1))
        classes = self._classes(codes)
        runs = tf.cumsum(tf.cast(opens_text | tf.equal(classes, 0), tf.int32))
        # Of equal keys, `top_k` gives the earlier one first.
        order = tf.math.top_k(tf.cast(runs, tf.int64) * -256 - tf.cast(classes, tf.int64), tf.size(codes)).indices
        opens_source = opens_text | tf.not_equal(sources, previous(sources))
        codes, classes, used = (gather(v, order) for v in (codes, classes, tf.cast(opens_source, tf.int32)))
        return Sorted(codes, classes, rows, used, gather(sources, true_indices(opens_source)))
