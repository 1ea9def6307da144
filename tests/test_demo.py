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
        "text;category\nHello, café;greeting\nBye;farewell\n",
        "text\tcategory\nHello, café\tgreeting\nBye\tfarewell\n",
        "Requests, by kind\n\n" + CLEAN,
        CLEAN.replace("Bye", '\ufeff"Text",CATEGORY\nBye'),
    ],
)
def test_csv_as_people_save_it(tmp_path, monkeypatch, content):
    assert read(tmp_path, monkeypatch, content.encode()) == [("Hello, café", "greeting"), ("Bye", "farewell")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "line 2.*Save it as UTF-8"),
        (b"text|label\na|b\n", "--delimiter"),
        (b"id,text\n1,a\n2,b\n", "'id' looks as if it names rows"),
        (b"text,label\na,b\nlabel,text\nc,d\n", "line 3: a second header"),
        (b"text,label\na, b,c\n", "line 2: more cells"),
        (b"text,label\na,b\nc\n", "line 3: the text or the label is missing"),
        (b'text,label\n"a,b\n', "quotes"),
        (b"", "header row"),
    ],
)
def test_csv_mistakes(tmp_path, monkeypatch, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, monkeypatch, content)


def test_a_very_long_text(tmp_path, monkeypatch):
    assert read(tmp_path, monkeypatch, b"text,label\n" + b"a" * 150_000 + b",b") == [("a" * 150_000, "b")]


def test_labels_that_differ_in_case():
    with pytest.raises(ValueError, match="'Pos' and 'pos' differ only in case"):
        DEMO["spellings"](["Pos", "neg", "pos"], None)
    assert DEMO["spellings"](["Pos", "pos"], "merge") == {"Pos": "Pos", "pos": "Pos"}
    assert DEMO["spellings"](["Pos", "pos"], "keep") == {"Pos": "Pos", "pos": "pos"}
