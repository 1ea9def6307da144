"""Checks of the arguments that users pass."""

import difflib
import numbers
from collections.abc import Collection, Iterable
from typing import Any


def refuse_unknown(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
            hint = f"Did you mean `{close[0]}`?" if close else f"The options are: {', '.join(sorted(known))}."
            raise ValueError(f"Unknown option `{name}`. {hint}")


def one_of(name: str, value: Any, choices: Collection[Any]) -> Any:
    if not isinstance(value, str | bool) or value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}. Received: {value!r}")
    return value


def integer(name: str, value: Any, least: int | None = 1) -> int:
    """`value` as a Python int. NumPy integers pass, since lengths are often computed."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or (least is not None and value < least) or abs(value) >= 2**31:
        bound = "" if least is None else f" of at least {least}"
        raise ValueError(f"`{name}` must be a 32-bit integer{bound}. Received: {value!r}")
    return int(value)


def optional_integer(name: str, value: Any, least: int | None = 1) -> int | None:
    return None if value is None else integer(name, value, least)


def pop_arguments(arguments: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: arguments.pop(name) for name in names if name in arguments}
