"""PyTorch's recorded numbers, and the tiny checkpoints that they are of."""

import functools
import json
import tempfile
from pathlib import Path

import numpy as np
from pytorch import tiny
from serving import Served

import tensorpiece as tp

_HERE = Path(__file__).with_name("pytorch")
FACTS = json.loads((_HERE / "facts.json").read_text())
NUMBERS = dict(np.load(_HERE / "numbers.npz"))
FAMILIES = tiny.ENCODERS
PAIRS = (tiny.TEXTS, ["it"] * len(tiny.TEXTS))
SEQUENCE, TOKEN, ANSWER, MASKED = tiny.TASKS
GENERATION = "Generation"
TASKS = {
    tp.TextClassifier: SEQUENCE,
    tp.TextEmbedder: "",
    tp.TokenClassifier: TOKEN,
    tp.QuestionAnswerer: ANSWER,
    tp.MaskedLM: MASKED,
    tp.TextGenerator: GENERATION,
    tp.ZeroShotClassifier: SEQUENCE,
}
_FOLDERS = tempfile.TemporaryDirectory()


def write_checkpoint(folder, family="bert", task="", **settings):
    own = tiny.head_settings(task) if task in tiny.TASKS else {}
    return tiny.write(folder, family, FACTS["shapes"][f"{family}/{task}"], **own | settings)


@functools.cache
def checkpoint(family="bert", task=""):
    return write_checkpoint(Path(_FOLDERS.name, family + task), family, task)


def real(values, mask):
    return np.asarray(values)[np.asarray(mask) > 0]


@functools.cache
def nli_checkpoint(family="bert"):
    labels = {"id2label": {0: "contradiction", 1: "neutral", 2: "entailment"}}
    return write_checkpoint(Path(_FOLDERS.name, f"{family}NLI"), family, SEQUENCE, **labels)


def load(kind, family=None, **options):
    """A tiny model of this class, with no dropout."""
    options = {"max_length": 32, "dropout": 0} | options
    if family == "qwen2":  # transformers gives this family its own kind of tokenizer, whatever the folder says.
        options["tokenizer"] = checkpoint("llama", GENERATION)
    if kind is tp.ZeroShotClassifier:
        return kind.from_pretrained(
            nli_checkpoint(family or "bert"), **{"labels": ["O", "B-X"], "hypothesis_template": "{}"} | options
        )
    return kind.from_pretrained(
        checkpoint(family or ("t5" if kind is tp.TextGenerator else "bert"), TASKS[kind]), **options
    )


def close(actual, wanted, tolerance=2e-5):
    np.testing.assert_allclose(np.asarray(actual, np.float32), wanted, atol=tolerance, rtol=1e-5)


def assert_answers_equal(actual, wanted, padded=False):
    """With `padded`, `actual` is from a batch with wider rows."""
    assert actual.keys() == wanted.keys()
    if padded:
        actual = {name: np.asarray(each)[(..., *map(slice, np.shape(wanted[name])))] for name, each in actual.items()}
    for name, values in wanted.items():
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(actual[name], values, atol=2e-5)
        else:
            assert np.asarray(actual[name]).tolist() == np.asarray(values).tolist()


def served(folder, **inputs):
    """What an export answers, as `infer` would give it."""
    return Served(folder)(**inputs)
