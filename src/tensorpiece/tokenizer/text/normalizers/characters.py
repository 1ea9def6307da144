"""The normalizers that treat each character on its own, but for the order of marks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.spec import CharacterMap, Normalizer, Settings
from tensorpiece.tokenizer.text.normalizers.mark_order import MarkOrder, MarkSorter
from tensorpiece.tokenizer.text.steps import Steps


@dataclass(frozen=True)
class MappingNormalizer(Normalizer):
    characters: CharacterMap

    def table(self) -> dict[int, str]:
        return self.characters.table()

    def longest_form(self, text: str) -> str:
        return "".join(self.characters.replaced.get(char, char) for char in text)

    def growing_characters(self) -> Iterable[str]:
        return self.characters.replaced


@dataclass(frozen=True)
class Characters(MappingNormalizer):
    reads = ("BertNormalizer", "Lowercase", "StripAccents", "NFD", "NFKD")
    is_portable = True

    mark_order: MarkOrder | None

    @classmethod
    def read(cls, settings: Settings) -> Self:
        characters = probing.character_map(settings)
        if settings["type"] in ("NFD", "NFKD"):
            return cls(characters, MarkOrder.probe(characters))
        strips_accents = settings.get("strip_accents")
        if not (settings.get("lowercase") if strips_accents is None else strips_accents):
            return cls(characters, None)
        # BERT cleans a text before it decomposes it, which can bring marks together.
        cleaning = settings | {"handle_chinese_chars": False, "strip_accents": False, "lowercase": False}
        decomposed = probing.character_map({"type": "NFD"}).replaced
        return cls(characters, MarkOrder.probe(CharacterMap(decomposed, probing.character_map(cleaning).deleted)))

    def steps(self) -> Steps:
        table = self.table()
        return [MarkSorter(self.mark_order, table), table] if self.mark_order else [table]
