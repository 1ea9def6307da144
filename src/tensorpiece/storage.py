"""The stored form of a spec: JSON, compressed and in base64, so that Keras handles it as one string."""

import base64
import dataclasses
import hashlib
import json
import types
import typing
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorpiece.options import OPTION_NAMES, Options
from tensorpiece.spec import Spec

FORMAT_VERSION = 1


@contextmanager
def reading(config: dict[str, Any], layer_name: str) -> Iterator[dict[str, Any]]:
    """Yields a copy of `config` less its version, and turns what goes wrong into one clear error."""
    config = dict(config)
    version = config.pop("format_version", None)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"This {layer_name} was saved in format version {version}, and this release of tensorpiece "
            f"reads up to version {FORMAT_VERSION}. Upgrade tensorpiece."
        )
    try:
        if version != FORMAT_VERSION:
            raise ValueError(f"format_version is {version!r}")
        yield config
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # Damage can surface anywhere, from zlib to a kernel's builder.
        raise ValueError(
            f"The saved config of this {layer_name} is damaged ({type(error).__name__}: {error}). "
            "Restore the file from a copy, or save the model again."
        ) from error


def options_from(config: dict[str, Any]) -> Options:
    """Takes every option out of `config`. A default in place of a lost one could change the ids."""
    stored = {name: config.pop(name) for name in OPTION_NAMES}
    options = Options().updated(stored)
    if lost := [name for name, value in stored.items() if value is None and getattr(options, name) is not None]:
        raise ValueError(f"{lost} have no value")
    return options


# Layers that hold the same tokenizer share one spec. Neither table keeps a spec alive.
_PACKED: weakref.WeakKeyDictionary[Spec, str] = weakref.WeakKeyDictionary()
_UNPACKED: weakref.WeakValueDictionary[bytes, Spec] = weakref.WeakValueDictionary()


def pack(spec: Spec) -> str:
    if spec not in _PACKED:
        document = json.dumps(spec, default=_fields_of, ensure_ascii=False, separators=(",", ":"))
        _PACKED[spec] = base64.b64encode(zlib.compress(document.encode(), level=4)).decode()
        _UNPACKED.setdefault(_digest(_PACKED[spec]), spec)
    return _PACKED[spec]


def unpack(packed: str) -> Spec:
    spec = _UNPACKED.get(_digest(packed))
    if spec is None:
        spec = _build(Spec, json.loads(zlib.decompress(base64.b64decode(packed, validate=True))))
        _UNPACKED[_digest(packed)], _PACKED[spec] = spec, packed
    return spec


def _digest(packed: str) -> bytes:
    return hashlib.sha256(packed.encode()).digest()


def _fields_of(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _build(kind: Any, value: Any) -> Any:
    """Makes the annotated type `kind` from its JSON form, checking each type on the way."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _build(parts[0], value)
    stored_as: Any = list if origin is tuple else dict if origin or dataclasses.is_dataclass(kind) else kind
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
        if odd := sorted(value.keys() ^ kind.__annotations__.keys()):
            raise ValueError(f"{kind.__name__} lacks the fields {odd}, or shouldn't have them")
        return kind(**{name: _build(kind.__annotations__[name], item) for name, item in value.items()})
    return value


def _build_all(kind: Any, values: list[Any]) -> tuple[Any, ...]:
    # Vocabularies are long, so plain values are checked in bulk.
    plain = typing.get_args(kind) if isinstance(kind, types.UnionType) else (kind,)
    if set(map(type, values)) <= set(plain):
        return tuple(values)
    return tuple(_build(kind, value) for value in values)
