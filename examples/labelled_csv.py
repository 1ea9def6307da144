"""Reads texts and their labels from a CSV file, as people and spreadsheets save it."""

import argparse
import csv
import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path

Example = tuple[str, str]
Rows = Iterator[tuple[int, list[str]]]

_DELIMITERS = (",", ";", "\t")
_ROW_NAMES = re.compile(r"(.*[ _])?(id|idx|index|uuid|key|no|number|row)|#|unnamed: \d+")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--text-column", default="text")
    parser.add_argument("--label-column", help="default: `label`, or the only other column")
    parser.add_argument("--delimiter", help="default: the comma, semicolon or tab that the header row has")
    about_case = "what to do with labels that differ only in case (default: stop and ask)"
    parser.add_argument("--label-case", choices=["merge", "keep"], help=about_case)


def read_examples(path: Path, arguments: argparse.Namespace) -> list[Example]:
    text_name = arguments.text_column.lower()
    header, rows = _table(path, text_name, arguments.delimiter)
    others = [name for name in header if name and name != text_name]
    label_name = (arguments.label_column or (others[0] if len(others) == 1 else "label")).lower()
    for name in (text_name, label_name):
        if header.count(name) != 1:
            raise ValueError(
                f"{path} needs one column named {name!r}, and its header has {header}. Use --label-column."
            )
    examples = []
    for line, row in rows:
        if _names(row) == header:  # Files that were joined repeat their header.
            continue
        if {text_name, label_name} <= set(_names(row)):
            raise ValueError(f"{path}, line {line}: a second header with other columns. Give all rows one layout.")
        cells = dict(zip(header, row, strict=False))
        if any(row[len(header) :]):
            raise ValueError(f"{path}, line {line}: more cells than the header has. Quote texts with the delimiter.")
        if not cells.get(text_name) or not cells.get(label_name):
            raise ValueError(f"{path}, line {line}: the text or the label is missing.")
        examples.append((cells[text_name], cells[label_name]))
    if not examples:
        raise ValueError(f"{path} needs some examples below its header row.")
    if label_name != "label" and not arguments.label_column:
        if _ROW_NAMES.fullmatch(label_name) or len({label for _, label in examples}) == len(examples) > 4:
            raise ValueError(
                f"{path} has no column named 'label', and {label_name!r} looks as if it names rows, not classes. "
                "Add the labels, or name their column with --label-column."
            )
        print(f"{path}: the labels are taken from the column {label_name!r}.", file=sys.stderr)
    return examples


def spellings(labels: list[str], label_case: str | None) -> dict[str, str]:
    """Each label -> its class."""
    first = {label.casefold(): label for label in reversed(labels)}
    for label in labels if label_case is None else ():
        if label != first[label.casefold()]:
            raise ValueError(
                f"The labels {first[label.casefold()]!r} and {label!r} differ only in case. "
                "Pass `--label-case merge` if they are one class, or `--label-case keep` if they are two."
            )
    return {label: label if label_case == "keep" else first[label.casefold()] for label in labels}


def _table(path: Path, text_name: str, delimiter: str | None) -> tuple[list[str], Rows]:
    """The header, which is the first row that names the text column beside another, and the rows below it."""
    try:
        content = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: not UTF-8 ({error.reason}). Save it as UTF-8.") from error
    csv.field_size_limit(2**31 - 1)
    lines = io.StringIO(content.replace("\n\ufeff", "\n"), newline="")
    for number, line_text in enumerate(lines, 1):
        for candidate in [delimiter.replace("\\t", "\t")] if delimiter else _DELIMITERS:
            header = _names(next(csv.reader([line_text], delimiter=candidate, skipinitialspace=True), []))
            if text_name in header and sum(map(bool, header)) > 1:
                return header, _rows(path, lines, candidate, number)
    raise ValueError(
        f"{path} needs a header row with a column named {text_name!r} and one for the labels. It begins with "
        f"{content[:60]!r}. Add that row, or use --text-column or --delimiter."
    )


def _rows(path: Path, lines: io.StringIO, delimiter: str, lines_above: int) -> Rows:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if "".join(row).strip():
                yield lines_above + reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise ValueError(f"{path}, line {lines_above + reader.line_num}: {error}. Check its quotes.") from error


def _names(row: list[str]) -> list[str]:
    names = [cell.strip().lower() for cell in row]
    while names and not names[-1]:
        names.pop()
    return names
