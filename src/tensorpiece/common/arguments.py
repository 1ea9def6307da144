"""Checks of the arguments that users pass."""

import difflib
import numbers
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def refuse_unknown(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
            hint = f"Did you mean `{close[0]}`?" if close else f"The options are: {', '.join(sorted(known))}."
            raise ValueError(f"Unknown option `{name}`. {hint}")


def one_of(name: str, value: T, choices: Collection[str | bool]) -> T:
    if not isinstance(value, str | bool) or value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}. Received: {value!r}")
    return value


def integer(name: str, value: object, least: int | None = 1) -> int:
    """`value` as a Python int. NumPy integers pass, since lengths are often computed."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if abs(number) < 2**31 and (least is None or number >= least):
            return number
    bound = "" if least is None else f" of at least {least}"
    raise ValueError(f"`{name}` must be a 32-bit integer{bound}. Received: {value!r}")


def optional_integer(name: str, value: object, least: int | None = 1) -> int | None:
    return None if value is None else integer(name, value, least)


def pop_arguments(arguments: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: arguments.pop(name) for name in names if name in arguments}
