"""NFC and NFKC. Most texts need only a table; those with marks are decomposed, sorted and composed again."""

from dataclasses import dataclass
from typing import Self

import tensorflow as tf

from tensorpiece.common.rows import gather, previous, true_indices
from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.spec import CharacterMap, Settings, require, unsupported
from tensorpiece.tokenizer.text.normalizers import code_points
from tensorpiece.tokenizer.text.normalizers.characters import MappingNormalizer
from tensorpiece.tokenizer.text.normalizers.mark_order import MarkOrder, MarkSorter, Sorted
from tensorpiece.tokenizer.text.steps import Steps

_MOST_MARKS = 3  # As in U+1F82.


@dataclass(frozen=True)
class Composition(MappingNormalizer):
    reads = ("NFC", "NFKC")
    is_portable = True

    decomposition: CharacterMap
    mark_order: MarkOrder
    pairs: dict[str, str]  # Two characters -> the one that they compose.

    def __post_init__(self) -> None:
        require(
            all((len(pair), len(char)) == (2, 1) for pair, char in self.pairs.items()), "a composition is malformed"
        )

    @classmethod
    def read(cls, settings: Settings) -> Self:
        compose = probing.normalizer({"type": "NFC"})
        canonical = probing.character_map({"type": "NFD"}).replaced
        composable = {char: parts for char, parts in canonical.items() if compose(parts) == char}
        pairs = {compose(parts[:-1]) + parts[-1]: char for char, parts in composable.items()}
        chains = {pair[0] for pair in pairs} & {pair[1] for pair in pairs}
        if chains or max(map(len, composable.values())) > 1 + _MOST_MARKS:
            raise unsupported(f"the normalizer {settings['type']} of this release of tokenizers")
        decomposition = probing.character_map({"type": settings["type"].replace("C", "D")})
        return cls(probing.character_map(settings), decomposition, MarkOrder.probe(decomposition), pairs)

    def steps(self) -> Steps:
        return [Composer(self), self.table()]


class Composer(MarkSorter):
    def __init__(self, composition: Composition) -> None:
        super().__init__(composition.mark_order, {}, composition.decomposition)
        self._pairs = code_points.Lookup({pair: ord(char) for pair, char in composition.pairs.items()})
        seconds = {pair[1] for pair in composition.pairs}
        joiners = seconds.union(char for char, text in composition.decomposition.replaced.items() if text[0] in seconds)
        self.hint = self.raw_hint = f"{code_points.any_of(joiners)}|{self.hint}"
        self._triggers |= joiners

    def _rearranged(self, codes: tf.Tensor, rows: tf.Tensor, sources: tf.Tensor) -> Sorted:
        chars = super()._rearranged(codes, rows, sources)
        for _ in range(_MOST_MARKS):
            chars = self._compose_one_each(chars)
        return chars

    def _compose_one_each(self, chars: Sorted) -> Sorted:
        """Joins each base with the first character that it can take: `e`, dot, acute becomes `ẹ`, acute."""
        opens_text = tf.not_equal(chars.rows + 1, previous(chars.rows + 1))
        is_base = opens_text | tf.equal(chars.classes, 0)
        # The last base before each character. Between them may lie only marks of a lower class.
        groups = tf.maximum(tf.cumsum(tf.cast(is_base, tf.int32), exclusive=True) - 1, 0)
        bases = gather(true_indices(is_base), groups)
        is_in_reach = ~opens_text & (previous(is_base) | (previous(chars.classes) < chars.classes))
        composed = self._pairs(gather(chars.codes, bases), chars.codes)
        candidates = true_indices(is_in_reach & (composed > 0))
        takers = gather(bases, candidates)
        taken = gather(candidates, true_indices(tf.not_equal(takers + 1, previous(takers + 1))))
        takers = gather(bases, taken)

        def placed(places: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
            return tf.scatter_nd(tf.expand_dims(places, 1), values, tf.shape(chars.codes))

        new_codes = placed(takers, gather(composed, taken))
        codes = tf.where(new_codes > 0, new_codes, chars.codes)
        used = chars.used + placed(takers, gather(chars.used, taken))
        left = true_indices(placed(taken, tf.ones_like(taken)) < 1)
        return Sorted(*(gather(values, left) for values in (codes, chars.classes, chars.rows, used)), chars.old_starts)  # type: ignore[call-arg]
