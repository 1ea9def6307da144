"""PyTorch's recorded numbers, and the tiny checkpoints that they are of."""

import functools
import json
import tempfile
from pathlib import Path

import numpy as np
from pytorch import tiny

_HERE = Path(__file__).with_name("pytorch")
FACTS = json.loads((_HERE / "facts.json").read_text())
NUMBERS = dict(np.load(_HERE / "numbers.npz"))
FAMILIES = list(tiny.CONFIGS)
PAIRS = (tiny.TEXTS, ["it"] * len(tiny.TEXTS))
_FOLDERS = tempfile.TemporaryDirectory()


def write_checkpoint(folder, family="bert", task="", **settings):
    return tiny.write(
        folder, family, FACTS["shapes"][f"{family}/{task}"], **(tiny.head_settings(task) if task else {}) | settings
    )


@functools.cache
def checkpoint(family="bert", task=""):
    return write_checkpoint(Path(_FOLDERS.name, family + task), family, task)


def real(values, mask):
    return np.asarray(values)[np.asarray(mask) > 0]
