"""Reads texts, one a line."""

import io
from collections.abc import Iterator
from typing import BinaryIO


def read_lines(stream: BinaryIO, name: object) -> Iterator[tuple[int, str]]:
    """Each line that isn't blank, with its number."""
    try:
        for number, line in enumerate(io.TextIOWrapper(stream, "utf-8-sig"), 1):
            if line.strip():
                yield number, line.removesuffix("\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not UTF-8 ({error.reason}). Save it as UTF-8.") from error
