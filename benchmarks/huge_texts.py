"""The time and the memory that one text of 16 MiB takes, untruncated and under a memory cap."""

import ctypes
import random
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import tensorflow as tf
from corpora import BERT, GPT2
from timing import in_new_process, megabytes, print_table, seconds_of

import tensorpiece as tp

MEMORY_CAP = 8 * 2**30
Cost = tuple[float, float, bool]  # Seconds, extra megabytes, and whether a limit refused it.


def traced(tokenizer: tp.Tokenizer) -> Callable[..., Any]:
    return tf.function(tokenizer, input_signature=[tf.TensorSpec([None], tf.string)])


def measured(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Cost:
    """With the process's memory capped."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    ctypes.CDLL(None).malloc_trim(0)  # Or a call would just reuse the memory of the one before.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    start = time.perf_counter()
    try:
        return seconds_of(function, *arguments), megabytes("VmHWM") - before, False
    except tf.errors.InvalidArgumentError as error:
        if "raise that option" not in error.message:
            raise
        return time.perf_counter() - start, megabytes("VmHWM") - before, True


def calls(name: str, batches: list[list[str]]) -> list[Cost]:
    """Of tokenizing each batch whole."""
    function = traced(tp.Tokenizer.from_pretrained(name, truncation=False, padding=False))
    function(tf.constant(["warm up " * 50_000]))
    return [measured(function, (tf.constant(texts),)) for texts in batches]


def huge_texts() -> list[dict[str, str]]:
    choose = random.Random(0)
    units = {"One letter": "a", "A Cyrillic letter": "я", "An emoji": "🙂", "Punctuation": ",;"}
    texts = {label: unit * (2**24 // len(unit.encode())) for label, unit in units.items()}

    def words(size: int, count: int) -> str:
        return " ".join("".join(choose.choices("aeinst", k=size - 9)) for _ in range(count))

    # The worst that the default limits let through: short runs without number, and as many long ones as fit.
    texts["Three words of 1.25 MiB, and then of 128 KiB"] = words(5 * 2**18, 3) + " " + words(2**17, 98)
    rows = [{"16 MiB of": label} for label in texts]
    for name in (BERT, corpora.T5, GPT2, corpora.mistral()):
        costs = in_new_process(calls, name, [[text] for text in texts.values()])
        for row, (seconds, memory, is_refused) in zip(rows, costs, strict=True):
            cost = f"{seconds:.1f} s, {memory:,.0f} MB"
            row[name] = f"Refused in {cost}" if is_refused else cost
    return rows


if __name__ == "__main__":
    print(corpora.machine())
    print_table(f"One huge text, with memory capped at {MEMORY_CAP >> 30} GiB", huge_texts())
