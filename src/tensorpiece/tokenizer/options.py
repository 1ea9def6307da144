"""Padding, truncation and output options, validated in one place."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensorpiece.common.arguments import integer, one_of, refuse_unknown
from tensorpiece.tokenizer.outputs import TOKEN_OUTPUTS
from tensorpiece.tokenizer.spec import Spec

IGNORED_LABEL = -100
NO_WORD_LIMIT = 2**31 - 1
NO_PAD_TOKEN = (
    "This tokenizer has no padding token. Load it with `pad_token=...`, naming a token of its vocabulary such as "
    "its end token, or pass `padding=False`."
)
SIDES = ("right", "left")
# Each spelling -> the canonical one.
_PADDINGS: dict[str | bool, str | bool] = {True: "longest", False: False, "do_not_pad": False}
_PADDINGS |= {name: name for name in ("longest", "max_length")}
_TRUNCATIONS: dict[str | bool, str | bool] = {True: "longest_first", False: False, "do_not_truncate": False}
_TRUNCATIONS |= {name: name for name in ("longest_first", "only_first", "only_second")}
_SETTINGS_OF_SWITCHES = (("padding", "pad_to_multiple_of", None), ("return_overflowing_tokens", "stride", 0))


def padding_strategy(value: str | bool) -> str | bool:
    return _PADDINGS[one_of("padding", value, _PADDINGS)]


def require_pad_token(spec: Spec) -> int:
    if "pad" not in spec.roles:
        raise ValueError(NO_PAD_TOKEN)
    return spec.roles["pad"]


def require_room(name: str, length: int | None, special_count: int) -> None:
    if length is not None and length < special_count:
        raise ValueError(
            f"`{name}={length}` leaves no room for the {special_count} special tokens. "
            f"Raise `{name}`, or tokenize with `add_special_tokens=False`."
        )


@dataclass(frozen=True)
class Options:
    """Each option of `Tokenizer`, in its canonical spelling."""

    padding: str | bool = "longest"
    truncation: str | bool = "longest_first"
    max_length: int | None = None
    max_target_length: int | None = None
    pad_to_multiple_of: int | None = None
    padding_side: str = "right"
    truncation_side: str = "right"
    add_special_tokens: bool = True
    split_special_tokens: bool = False
    is_split_into_words: bool = False
    return_token_type_ids: bool = True
    return_attention_mask: bool = True
    return_special_tokens_mask: bool = False
    return_word_ids: bool = False
    return_sequence_ids: bool = False
    return_offsets_mapping: bool = False
    offset_unit: str = "character"
    return_overflowing_tokens: bool = False
    stride: int = 0
    max_text_bytes: int = 16 * 2**20
    max_batch_bytes: int = 128 * 2**20
    max_word_bytes: int = NO_WORD_LIMIT  # Unigram and BPE have defaults of their own.

    def updated(self, changes: Mapping[str, Any]) -> "Options":
        """A copy with `changes`, each checked on its own. None leaves an option as it is."""
        refuse_unknown(changes, OPTION_NAMES)
        given = {name: _canonical(name, value) for name, value in changes.items() if value is not None}
        # Turning an option off also drops the settings that only it uses, unless they are given with it.
        unused: dict[str, Any] = {
            name: value for switch, name, value in _SETTINGS_OF_SWITCHES if given.get(switch) is False
        }
        return dataclasses.replace(self, **unused | given)

    def check(self, spec: Spec, pair: bool = False, target: bool = False) -> None:
        """Raises if the options contradict each other or the tokenizer."""
        special_count = spec.template.frame(pair, self.add_special_tokens).special_count
        for name in ("max_text_bytes", "max_batch_bytes"):
            if getattr(self, name) > spec.most_bytes:
                raise ValueError(f"`{name}` can be at most {spec.most_bytes} with this tokenizer's 32-bit offsets.")
        if self.padding == "max_length" or self.pad_to_multiple_of:
            require_pad_token(spec)
        if self.padding == "max_length" and self.max_length is None:
            raise ValueError('`padding="max_length"` needs `max_length`: this tokenizer has no length limit.')
        if self.truncation or self.padding == "max_length":
            require_room("max_length", self.max_length, special_count)
        if self.pad_to_multiple_of and not self.padding:
            raise ValueError("`pad_to_multiple_of` contradicts `padding=False`. Drop one of them.")
        if self.return_overflowing_tokens:
            if not self.truncation or self.max_length is None:
                raise ValueError("`return_overflowing_tokens` needs `truncation` and a `max_length`.")
            if self.stride >= self.max_length - special_count:
                raise ValueError(
                    f"`stride={self.stride}` is the overlap of windows, and must be less than the "
                    f"{self.max_length - special_count} tokens that `max_length={self.max_length}` leaves."
                )
        elif self.stride:
            raise ValueError("`stride` does nothing without `return_overflowing_tokens=True`.")
        if target:
            if self.return_overflowing_tokens:
                raise ValueError("`text_target` can't be split into windows. Drop `return_overflowing_tokens`.")
            frame = spec.template.frame(False, self.add_special_tokens)
            require_room("max_target_length", self.max_target_length, frame.special_count)

    def check_multiple(self) -> None:
        """Raises if rounding up could pad past the length that truncation promises."""
        for name in ("max_length", "max_target_length"):
            length = getattr(self, name)
            if self.truncation and length and length % (self.pad_to_multiple_of or 1):
                raise ValueError(
                    f"`{name}={length}` is not a multiple of `pad_to_multiple_of={self.pad_to_multiple_of}`, "
                    "so padding would exceed it. Change one of them."
                )

    def output_names(self) -> list[str]:
        """The outputs that have one entry for each token of the input."""
        return [name for name, output in TOKEN_OUTPUTS.items() if not output.option or getattr(self, output.option)]

    def for_targets(self) -> "Options":
        """The options under which `text_target` is encoded."""
        return dataclasses.replace(
            self,
            truncation=self.truncation and "longest_first",
            max_length=self.max_target_length or self.max_length,
            is_split_into_words=False,
            stride=0,
            **{name: False for name in OPTION_NAMES if name.startswith("return_")},  # type: ignore[arg-type]
        )


OPTION_NAMES = tuple(field.name for field in dataclasses.fields(Options))


def _canonical(name: str, value: Any) -> Any:
    if name == "padding":
        return padding_strategy(value)
    if name == "truncation":
        return _TRUNCATIONS[one_of(name, value, _TRUNCATIONS)]
    if name == "offset_unit":
        return one_of(name, value, ("character", "byte"))
    if name.endswith("_side"):
        return one_of(name, value, SIDES)
    if isinstance(getattr(Options, name), bool):
        return one_of(name, value, (True, False))
    return integer(name, value, least=0 if name == "stride" else 1)
