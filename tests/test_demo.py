"""The demo's reading of CSV files. `make demo` runs the rest."""

import runpy
import sys

import pytest
from support import ROOT

DEMO = runpy.run_path(str(ROOT / "examples" / "train_classifier.py"))
CLEAN = 'text,category\n"Hello, café",greeting\nBye,farewell\n'


def read(tmp_path, monkeypatch, content):
    (tmp_path / "data.csv").write_bytes(content)
    monkeypatch.setattr(sys, "argv", ["demo"])
    return DEMO["read_examples"](tmp_path / "data.csv", DEMO["parse_arguments"]())


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        "\n" + CLEAN.replace("\n", "\n,\n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("text,category", " Text, Category"),
    ],
)
def test_csv_as_people_save_it(tmp_path, monkeypatch, content):
    assert read(tmp_path, monkeypatch, content.encode()) == [("Hello, café", "greeting"), ("Bye", "farewell")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (b"text;label\na;b\n", "--delimiter"),
        (b"text,label\na, b,c\n", "line 2: more cells"),
        (b"text,label\na,b\nc\n", "line 3: the text or the label is missing"),
        (b'text,label\n"a,b\n', "quotes"),
        (b"", "header row"),
    ],
)
def test_csv_mistakes(tmp_path, monkeypatch, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, monkeypatch, content)
