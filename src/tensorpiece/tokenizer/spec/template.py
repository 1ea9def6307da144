"""The special tokens that go around texts."""

from dataclasses import dataclass

from tensorpiece.tokenizer.spec.unicode import require


@dataclass(frozen=True)
class Frame:
    """The special tokens around one or two texts: a run before each text, and one after the last."""

    runs: tuple[tuple[int, ...], ...]
    run_types: tuple[tuple[int, ...], ...]
    text_types: tuple[int, ...]

    def __post_init__(self) -> None:
        require(len(self.runs) == len(self.text_types) + 1, "the template lacks a run of special tokens")
        require([*map(len, self.runs)] == [*map(len, self.run_types)], "the template lacks a type id")
        types = [*self.text_types, *(type_id for run in self.run_types for type_id in run)]
        require(all(0 <= type_id < 2**31 for type_id in types), "a type id is out of range")

    @property
    def special_count(self) -> int:
        return sum(map(len, self.runs))

    def bare(self) -> "Frame":
        nothing = ((),) * len(self.runs)
        return Frame(nothing, nothing, self.text_types)


@dataclass(frozen=True)
class Template:
    single: Frame
    pair: Frame
    # The reference gives later windows the text's index as type id, unless its processor retypes them.
    retypes_windows: bool = False
    trim_offsets: bool = False
    keep_first_space: bool = False

    def __post_init__(self) -> None:
        require((len(self.single.runs), len(self.pair.runs)) == (2, 3), "the template is malformed")

    def frame(self, pair: bool, add_special_tokens: bool) -> Frame:
        frame = self.pair if pair else self.single
        return frame if add_special_tokens else frame.bare()


def bert_template(cls_id: int | None, sep_id: int | None) -> Template:
    start, end = (() if token_id is None else (token_id,) for token_id in (cls_id, sep_id))
    types = ((0,) * len(start), (0,) * len(end), (1,) * len(end))
    return Template(Frame((start, end), types[:2], (0,)), Frame((start, end, end), types, (0, 1)))
