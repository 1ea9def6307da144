"""Reads texts, one a line."""

import argparse
import io
import os
import re
import sys
from collections.abc import Iterator
from typing import BinaryIO

_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


def read_lines(stream: BinaryIO, name: object) -> Iterator[tuple[int, str]]:
    """Each line that isn't blank, with its number."""
    # A decoder that raises does so a block ahead of the line, so bad bytes are let through and found here.
    for number, line in enumerate(io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape"), 1):
        if bad := _ESCAPED_BYTE.search(line):
            byte = ord(bad[0]) & 0xFF
            raise ValueError(f"{name}, line {number}: the byte {byte:#04x} is not UTF-8. Save it as UTF-8.")
        if line.strip():
            yield number, line.removesuffix("\n")


def texts_of(arguments: argparse.Namespace) -> Iterator[str]:
    """The texts on the command line, or else the lines of standard input."""
    if arguments.texts:
        return (os.fsencode(text).decode("utf-8", "replace") for text in arguments.texts)
    return (line for _, line in read_lines(sys.stdin.buffer, "Standard input"))
