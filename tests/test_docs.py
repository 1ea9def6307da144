"""The examples in the README, the docs and the docstrings."""

import doctest
import inspect
import os
import re
import shutil
import tarfile
from typing import is_typeddict

import keras
import pytest
import tensorflow as tf
from recorded import checkpoint, nli_checkpoint
from support import ROOT

import tensorpiece as tp
from tensorpiece.common.layer import LAYER_ARGUMENTS
from tensorpiece.tokenizer import keywords
from tensorpiece.tokenizer.loading import sources
from tensorpiece.tokenizer.loading.reference import ROLE_ARGUMENTS
from tensorpiece.tokenizer.options import OPTION_NAMES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES_WITH_CODE = [page for page in PAGES if "```py" in page.read_text(encoding="utf-8")]
KERAS_CALLS_THESE = r"\.(call|compute_.*|.*_config|.*_own_variables|make_.*|.*_step|update_state)$|^Model.__call__"


def public_members():
    """The names in `__all__`, and what their classes have from this package."""
    found = {name: getattr(tp, name) for name in tp.__all__}
    for kind in filter(inspect.isclass, list(found.values())):
        for owner in kind.__mro__:
            is_shown = owner.__name__ in (*tp.__all__, "TaskModel", "TextNetwork", "BaseCollator", "SpecLayer")
            if is_shown and owner.__module__.startswith("tensorpiece"):
                for name, value in vars(owner).items():
                    is_public = name == "__call__" or not name.startswith("_")
                    if is_public and (inspect.isroutine(value) or isinstance(value, property)):
                        found[f"{owner.__name__}.{name}"] = getattr(owner, name)
    return found


PUBLIC = public_members()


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


@pytest.mark.parametrize("name", [name for name, member in PUBLIC.items() if ">>>" in (member.__doc__ or "")])
def test_docstring(name):
    check_session(inspect.getdoc(PUBLIC[name]), {"keras": keras, "tf": tf, "tp": tp}, name)


def test_everything_public_is_documented():
    missing = [name for name, member in PUBLIC.items() if not member.__doc__]
    for name, member in PUBLIC.items():
        is_constructor = inspect.isclass(member) and "from_pretrained" not in dir(member) and not is_typeddict(member)
        if (is_constructor or inspect.isroutine(member)) and not re.search(KERAS_CALLS_THESE, name):
            function = member.__init__ if is_constructor else member
            arguments = set(inspect.signature(function).parameters) - {"self"}
            missing += [f"{name}({each})" for each in arguments if not re.search(rf"\b{each}: ", member.__doc__ or "")]
    assert not missing, ", ".join(missing)


def test_tables_in_docstrings_are_whole():
    for name, member in PUBLIC.items():
        for table in re.findall(r"^\|.*(?:\n.+)*", inspect.getdoc(member), re.M):
            assert len({row.count("|") for row in table.splitlines()}) == 1, name


def test_the_reference_has_everything_public():
    pages = "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("api.md", "models.md"))
    assert sorted(re.findall(r"^::: tensorpiece\.(\w+)", pages, re.M)) == sorted(tp.__all__)


def test_editors_know_the_tokenizers_options():
    documented = re.findall(r"^ +(\w+): ", inspect.getdoc(tp.TokenizerOptions), re.M)
    assert set(documented) == set(tp.TokenizerOptions.__annotations__) == set(OPTION_NAMES)
    for kind, arguments in (
        (keywords.PretrainedKeywords, sources.PRETRAINED_ARGUMENTS),
        (keywords.VocabularyKeywords, sources.VOCABULARY_ARGUMENTS),
        (keywords.CopyKeywords, ROLE_ARGUMENTS),
    ):
        assert set(kind.__annotations__) == {*OPTION_NAMES, *arguments, *LAYER_ARGUMENTS, "output"}


def test_version_and_source():
    assert f"## {tp.__version__}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    for name in tp.__all__:
        assert name in inspect.getsource(getattr(tp, name))
