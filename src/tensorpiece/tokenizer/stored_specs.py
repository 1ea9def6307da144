"""The stored form of a spec: JSON, compressed and in base64, so that Keras handles it as one string."""

import dataclasses
import hashlib
import types
import typing
import weakref
from typing import Any

from tensorpiece.common.compression import compress, decompress
from tensorpiece.tokenizer.options import OPTION_NAMES, Options
from tensorpiece.tokenizer.spec import Component, Spec
from tensorpiece.tokenizer.text.kinds import KINDS

# Layers that hold the same tokenizer share one spec. Neither table keeps a spec alive.
_PACKED: weakref.WeakKeyDictionary[Spec, str] = weakref.WeakKeyDictionary()
_UNPACKED: weakref.WeakValueDictionary[bytes, Spec] = weakref.WeakValueDictionary()


def pack(spec: Spec) -> str:
    if spec not in _PACKED:
        _PACKED[spec] = compress(spec, _fields_of)
        _UNPACKED.setdefault(_digest(_PACKED[spec]), spec)
    return _PACKED[spec]


def unpack(packed: str) -> Spec:
    spec = _UNPACKED.get(_digest(packed))
    if spec is None:
        spec = build(Spec, decompress(packed))
        _UNPACKED[_digest(packed)] = spec
        _PACKED[spec] = packed
    return spec


def _digest(packed: str) -> bytes:
    return hashlib.sha256(packed.encode()).digest()


def _fields_of(record: Any) -> dict[str, Any]:
    tag = {"kind": type(record).__name__} if isinstance(record, Component) else {}
    return tag | {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def build(kind: Any, value: Any) -> Any:
    """Makes the annotated type `kind` from its JSON form, checking each type on the way."""
    origin = typing.get_origin(kind)
    parts = typing.get_args(kind)
    if origin is types.UnionType:
        return None if value is None else build(parts[0], value)
    if kind in KINDS:
        value = dict(value)
        kind = {known.__name__: known for known in KINDS[kind]}[value.pop("kind")]
    stored_as = kind
    if origin is tuple:
        stored_as = list
    elif origin or dataclasses.is_dataclass(kind):
        stored_as = dict
    if type(value) is not stored_as:
        raise TypeError(f"expected {stored_as.__name__}, found {type(value).__name__}")
    if origin is dict:
        return dict(zip(value, _build_all(parts[1], list(value.values())), strict=True))
    if origin is tuple:
        if parts[-1] is not Ellipsis and len(value) != len(parts):
            raise ValueError(f"expected {len(parts)} items, found {len(value)}")
        return _build_all(parts[0], value)
    if stored_as is dict:
        # A default in place of a lost field could change the ids.
        kinds = {field.name: field.type for field in dataclasses.fields(kind)}
        if odd := sorted(value.keys() ^ kinds.keys()):
            raise ValueError(f"{kind.__name__} lacks the fields {odd}, or shouldn't have them")
        return kind(**{name: build(kinds[name], item) for name, item in value.items()})
    return value


def _build_all(kind: Any, values: list[Any]) -> tuple[Any, ...]:
    # Vocabularies are long, so plain values are checked in bulk.
    plain = typing.get_args(kind) if isinstance(kind, types.UnionType) else (kind,)
    if set(map(type, values)) <= set(plain):
        return tuple(values)
    return tuple(build(kind, value) for value in values)


def options_from(config: dict[str, Any]) -> Options:
    """Takes every option out of `config`. A default in place of a lost one could change the ids."""
    stored = {name: config.pop(name) for name in OPTION_NAMES}
    options = Options().updated(stored)
    if lost := [name for name, value in stored.items() if value is None and getattr(options, name) is not None]:
        raise ValueError(f"{lost} have no value")
    return options
