"""The examples in the README, the docs and the docstrings."""

import doctest
import functools
import inspect
import os
import re
import shutil
import tarfile

import keras
import pytest
import tensorflow as tf
from recorded import checkpoint, nli_checkpoint
from support import ROOT

import tensorpiece as tp
from tensorpiece.tokenizer.options import OPTION_NAMES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES_WITH_CODE = [page for page in PAGES if "```py" in page.read_text(encoding="utf-8")]
WITH_EXAMPLES = [name for name in tp.__all__ if ">>>" in inspect.getdoc(getattr(tp, name))]


def check_session(text, names, title):
    session = doctest.DocTestParser().get_doctest(text, names, title, title, 0)
    result = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(session, clear_globs=False)
    assert result.attempted and not result.failed
    names.update(session.globs)


def write_tensorflow_checkpoint(folder):
    """What the reader of transformers4.md has: a folder with tf_model.h5 and a tokenizer."""
    shutil.copytree(checkpoint(), folder, ignore=shutil.ignore_patterns("*.safetensors"))
    with tarfile.open(ROOT / "tests" / "transformers4" / "checkpoints.tar.xz") as archive:
        for name in ("config.json", "tf_model.h5"):
            (folder / name).write_bytes(archive.extractfile(f"4.46/bert ForSequenceClassification/{name}").read())


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    write_tensorflow_checkpoint(tmp_path / "reviews-tf")
    text = page.read_text(encoding="utf-8")
    if "ALL_CHECKPOINTS" not in os.environ:  # It has 1.6 GB.
        text = text.replace("facebook/bart-large-mnli", str(nli_checkpoint("bart")))
    names = {}
    for language, code in re.findall(r"^```(python|pycon)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            check_session(code, names, page.name)


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring(name):
    check_session(inspect.getdoc(getattr(tp, name)), {"tf": tf, **vars(tp)}, name)


def test_api_page_names_everything_public():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in (*tp.__all__, *OPTION_NAMES) if not re.search(rf"`(tp\.)?{name}\b", page)] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([\w./]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors_of(target), f"{page.name}: {name}#{anchor}"


def test_signatures_are_those_of_the_code():
    """Every `name(arguments)` whose arguments are all plain names or defaults."""
    text = " ".join(" ".join(page.read_text(encoding="utf-8").split()) for page in PAGES[1:])
    checked = set()
    for name, arguments in re.findall(r"`(?!tp\.)([\w.]+)\(([^`]*)\)`", text):
        owner, *rest = ["Tokenizer", "__call__"] if name == "tokenizer" else name.split(".")
        if owner not in tp.__all__:
            continue
        documented = inspect.signature(eval(f"lambda {arguments}: None")).parameters.values()
        actual = inspect.signature(functools.reduce(getattr, rest, getattr(tp, owner))).parameters.values()
        # Keras's own arguments need no mention.
        actual = [p for p in actual if p.name != "self" and (p.name != "kwargs" or "**" in arguments)]
        assert [(p.name, p.kind, p.default) for p in documented] == [(p.name, p.kind, p.default) for p in actual], name
        checked.add(owner)
    assert checked == set(tp.__all__) - {"Sequential"}  # Keras also calls that with inputs and outputs.
