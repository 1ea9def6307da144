"""Reads a checkpoint's config.json into a family's dataclass, as transformers reads it."""

import dataclasses
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

from tensorpiece.common.types import Json
from tensorpiece.networks.blocks.activations import ACTIVATIONS

# A field's annotation says how it is checked.
Size = Annotated[int, "size"]
DropoutRate = Annotated[float, "dropout"]
Activation = Annotated[str, "activation"]

_DESCRIPTIONS: dict[Any, str] = {
    Size: "a whole number above 0",
    DropoutRate: "a rate from 0 to 1",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "a string",
    list: "a list",
    dict: "an object",
}
_FIXED_EVERYWHERE: Json = {"pruned_heads": {}, "quantization_config": None}


class ConfigError(ValueError):
    """A field of config.json is malformed, or asks for what isn't implemented."""


def unimplemented(name: str, value: object) -> ConfigError:
    return ConfigError(f"tensorpiece doesn't implement this checkpoint's {name}={value!r:.200}.")


@dataclasses.dataclass(frozen=True)
class Config:
    """A subclass has the fields of transformers' config, with the same names and defaults."""

    # Another name -> the field that it sets. As in transformers, it wins over the field's own name.
    aliases: ClassVar[Mapping[str, str]] = {}
    # Settings that would change the numbers -> the one value of each that is implemented.
    fixed: ClassVar[Mapping[str, Any]] = {}
    # The entries of `auto_map` which show that the checkpoint's network is code of its own.
    own_code: ClassVar[tuple[str, ...]] = ("AutoModel",)

    tie_word_embeddings: bool = True

    @classmethod
    def read(cls, stored: Json, dropout: float | None = None) -> Self:
        """`dropout` takes the place of every rate."""
        for name, value in (_FIXED_EVERYWHERE | dict(cls.fixed)).items():
            if stored.get(name) not in (None, value):
                raise unimplemented(name, stored[name])
        if (stored.get("auto_map") or {}).keys() & set(cls.own_code):
            raise unimplemented("auto_map", stored["auto_map"])
        kinds = {field.name: _kinds_of(field.type) for field in dataclasses.fields(cls)}
        values = {}
        for stored_name, name in ({name: name for name in kinds} | dict(cls.aliases)).items():
            value = stored.get(stored_name)
            if value is not None:
                values[name] = _checked(stored_name, value, kinds[name])
            elif stored_name in stored and type(None) in kinds[name]:
                values[name] = None
        if dropout is not None:
            values |= {name: dropout for name in kinds if DropoutRate in kinds[name]}
        return cls(**values)


def require_whole_heads(width: int, heads: int) -> None:
    if width % heads:
        raise ConfigError(f"The width {width} is no multiple of the {heads} heads.")


def _kinds_of(annotation: object) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    kinds = typing.get_args(annotation) if is_union else [annotation]
    # `list[str]` is checked as a list.
    return tuple(typing.get_origin(kind) if isinstance(kind, types.GenericAlias) else kind for kind in kinds)


def _checked(name: str, value: Any, kinds: tuple[Any, ...]) -> Any:
    if Activation in kinds:
        if not isinstance(value, str) or value not in ACTIVATIONS:
            raise unimplemented(name, value)
    elif not any(_is_of(kind, value) for kind in kinds):
        raise ConfigError(f"`{name}` must be {_DESCRIPTIONS[kinds[0]]}, and is {value!r:.80}.")
    return value


def _is_of(kind: Any, value: Any) -> bool:
    if kind == Size:
        return type(value) is int and value > 0
    if kind == DropoutRate:
        return type(value) in (int, float) and 0 <= value <= 1
    if kind is float:
        return type(value) in (int, float)
    if kind is bool:
        return value in (True, False)
    return type(value) is kind


class ConfigView(Mapping[str, Any]):
    """A network's settings as attributes and as keys, with transformers' defaults and aliases. It is read-only."""

    def __init__(self, stored: Json, config: Config, vocab_size: int) -> None:
        values = stored | dataclasses.asdict(config) | {"vocab_size": vocab_size}
        vars(self).update(values | {alias: values[name] for alias, name in config.aliases.items()})

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"The network is made already. Pass `{name}=...` to `from_pretrained` to change it.")

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return repr(vars(self))
