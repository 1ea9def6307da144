"""NFD sorts each run of combining marks by class, which no map of single characters can do."""

import unicodedata
from dataclasses import dataclass
from typing import NamedTuple, Self

import tensorflow as tf

from tensorpiece.common.rows import gather, previous, true_indices
from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.kernels.character_table import CharacterTable
from tensorpiece.tokenizer.spec import CharacterMap, require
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
        # It knows those that it moves past U+0334 or U+0345, which have the lowest class and the highest.
        classes = {
            mark: unicodedata.combining(mark)
            for mark in filter(unicodedata.combining, probing.all_characters()[:0x20000])
            if decompose(mark) == mark and any(decompose(p) != p for p in (mark + "\u0334", "\u0345" + mark))
        }
        marked = {char: text for char, text in decomposition.replaced.items() if not classes.keys().isdisjoint(text)}
        return cls(CharacterMap(marked, decomposition.deleted), classes)

    def two_marks(self) -> str:
        """A pattern for two characters whose marks touch."""
        forms = {mark: mark for mark in self.classes} | self.decomposition.replaced
        return "".join(
            code_points.any_of(c for c, text in forms.items() if text[end] in self.classes) for end in (-1, 0)
        )


class Sorted(NamedTuple):
    codes: tf.Tensor
    classes: tf.Tensor
    rows: tf.Tensor
    used: tf.Tensor  # How many characters of the old text each new one uses up.
    old_starts: tf.Tensor  # The byte position of each old character.

    def rewritten(self, row_count: tf.Tensor) -> Rewritten:
        """In the reference marks move, and the old positions stay in their order.

        A new character belongs to the first old one that it uses up, or if none, to the last that was used.
        """
        old = tf.cumsum(self.used) - tf.maximum(self.used, 1)
        return code_points.encode(self.codes, gather(self.old_starts, old), self.rows, row_count)


class MarkSorter(RareRewriter):
    """Decomposes and sorts. That shows only in marks that outlive `table`, which follows it."""

    def __init__(self, order: MarkOrder, table: Table, decomposition: CharacterMap | None = None) -> None:
        self._decomposition = CharacterTable((decomposition or order.decomposition).table())
        self.only_moves_marks = decomposition is None
        self._classes = code_points.Lookup(order.classes)
        outcomes = {
            char: set(char.translate(table)) & order.classes.keys()
            for char in (*order.classes, *order.decomposition.replaced)
        }
        self.marks = frozenset().union(*outcomes.values())
        if len(self.marks) < len(order.classes):
            self.hint = self.raw_hint = code_points.any_of(char for char, marks in outcomes.items() if marks)
        else:
            self.hint = self.raw_hint = order.two_marks()

    def rewrite_all(self, texts: tf.Tensor) -> Rewritten:
        return self.sort(texts).rewritten(tf.size(texts))

    def sort(self, texts: tf.Tensor) -> Sorted:
        """`é` and a dot below become `e`, dot, acute. These use up `1 1 0` old characters."""
        decomposed, sources, splits = self._decomposition.apply_with_sources(texts)
        chars = code_points.decode(decomposed)
        opens_text = tf.equal(chars.starts, 0)
        classes = self._classes(chars.codes)
        runs = tf.cumsum(tf.cast(opens_text | tf.equal(classes, 0), tf.int64))
        order = tf.argsort(runs * 256 + tf.cast(classes, tf.int64), stable=True)
        sources = gather(sources, gather(splits, chars.rows) + chars.starts)
        opens_source = opens_text | tf.not_equal(sources, previous(sources))
        codes, classes, used = (gather(v, order) for v in (chars.codes, classes, tf.cast(opens_source, tf.int32)))
        return Sorted(codes, classes, chars.rows, used, gather(sources, true_indices(opens_source)))
