"""The examples in the README, the docs and the docstrings."""

import doctest
import functools
import inspect
import re

import pytest
import tensorflow as tf
from support import ROOT

import tensorpiece as tp
from tensorpiece.options import OPTION_NAMES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES_WITH_CODE = [page for page in PAGES if "```py" in page.read_text(encoding="utf-8")]
WITH_EXAMPLES = [name for name in tp.__all__ if ">>>" in inspect.getdoc(getattr(tp, name))]


def check_session(text, names, title):
    session = doctest.DocTestParser().get_doctest(text, names, title, title, 0)
    result = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(session, clear_globs=False)
    assert result.attempted and not result.failed
    names.update(session.globs)


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"^```(python|pycon)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            check_session(code, names, page.name)


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring(name):
    check_session(inspect.getdoc(getattr(tp, name)), {"tf": tf, **vars(tp)}, name)


def test_api_page_names_everything_public():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in (*tp.__all__, *OPTION_NAMES) if name not in page] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([\w./]+)[)#]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_signatures_are_those_of_the_code():
    """Every `name(arguments)` whose arguments are all plain names or defaults."""
    text, checked = " ".join(" ".join(page.read_text(encoding="utf-8").split()) for page in PAGES[1:]), set()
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
    assert checked == set(tp.__all__)
