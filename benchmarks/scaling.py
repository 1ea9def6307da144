"""Load times, eager calls, growth with size, memory, added tokens, and huge texts under a memory cap."""

import ctypes
import multiprocessing
import random
import re
import resource
import string
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import keras
import tensorflow as tf
import transformers
from corpora import BERT
from timing import medians, print_table, timer

import tensorpiece as tp

MEMORY_CAP = 8 * 2**30


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds_of(function: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    return timer(lambda: function(*arguments, **options), [()])(1)[0]


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def load_time(name: str, first_time: bool) -> float:
    transformers.AutoTokenizer, transformers.BertTokenizer  # noqa: B018  (They are imported on first use.)
    # An argument that no earlier load had misses the cache of specs.
    unseen = {"model_max_length": int(time.time())} if first_time else {}
    return seconds_of(tp.Tokenizer.from_pretrained, name, **unseen)


def load_times() -> list[dict[str, str]]:
    rows = []
    for name in (BERT, corpora.MULTILINGUAL, corpora.T5, "FacebookAI/xlm-roberta-base"):
        with tempfile.TemporaryDirectory() as folder:
            text = keras.Input((), dtype="string")
            keras.Model(text, tp.Tokenizer.from_pretrained(name)(text)).save(f"{folder}/model.keras")
            times = {
                "First `from_pretrained`": in_new_process(load_time, name, True),
                "Later ones": in_new_process(load_time, name, False),
                "`.keras` reload": in_new_process(seconds_of, keras.saving.load_model, f"{folder}/model.keras"),
            }
        rows.append({"Checkpoint": name} | {column: f"{seconds:.2f} s" for column, seconds in times.items()})
    return rows


def traced(tokenizer: tp.Tokenizer) -> Callable[..., Any]:
    return tf.function(tokenizer, input_signature=[tf.TensorSpec([None], tf.string)])


def one_call(name: str, texts: list[str], truncation: bool, tries: int) -> tuple[float, float]:
    """The seconds and the extra megabytes of a call, with the process's memory capped."""
    function = traced(tp.Tokenizer.from_pretrained(name, truncation=truncation))
    function(tf.constant(["warm up " * 50_000]))
    batch = tf.constant(texts)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    ctypes.CDLL(None).malloc_trim(0)  # Or a small call would just reuse the warm-up's memory.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    seconds = min(timer(function, [(batch,)])(tries))
    return seconds, megabytes("VmHWM") - before


def growth(data: corpora.Corpora) -> list[dict[str, str]]:
    rows = []
    for label, sizes in (("text", [(8, 100_000), (8, 1_000_000)]), ("batch", [(2000, 700), (20_000, 700)])):
        batches = [data.documents(min(count, 200), size) * -(-count // 200) for count, size in sizes]
        small, large = (in_new_process(one_call, BERT, texts, False, 3) for texts in batches)
        ratios = {"Time": f"{large[0] / small[0]:.1f}×", "Memory": f"{large[1] / small[1]:.1f}×"}
        rows.append({"Ten times the": f"{label}: {sizes[0]} to {sizes[1]} (texts, bytes)", **ratios})
    return rows


def huge_texts() -> list[dict[str, str]]:
    rows = []
    for name, label, unit in (
        (BERT, "one word", "a"),
        (corpora.T5, "one word", "a"),
        (BERT, "punctuation", ",;"),
        (corpora.T5, "punctuation", ",;"),
        (BERT, "special tokens", "[SEP]"),
    ):
        row = {"16 MiB of": label, "Checkpoint": name}
        for column, truncation in (("Truncated to 512", True), ("Whole", False)):
            seconds, memory = in_new_process(one_call, name, [unit * (2**24 // len(unit))], truncation, 1)
            row[column] = f"{seconds:.2f} s, {memory:,.0f} MB"
        rows.append(row)
    return rows


def repeated_calls(data: corpora.Corpora) -> list[dict[str, str]]:
    tokenizer = tp.Tokenizer.from_pretrained(BERT)
    run = timer(tokenizer, [(query,) for query in data.queries])
    first, eager = run(1)[0], medians({"eager": run})["eager"]
    before = megabytes("VmRSS")
    for _ in range(100):
        run(1000)
    grown = f"{megabytes('VmRSS') - before:.1f} MB"
    return [{"First call": f"{first:.1f} s", "Later calls": f"{eager * 1e3:.2f} ms", "Growth in 100,000": grown}]


def added_tokens(data: corpora.Corpora) -> list[dict[str, str]]:
    choose, known = random.Random(0), transformers.AutoTokenizer.from_pretrained(BERT).get_vocab()
    words = sorted(set(re.findall("[a-z]{5,}", " ".join(data.paragraphs + data.multilingual).lower())) - known.keys())
    english = set(re.findall("[a-z]{5,}", " ".join(data.paragraphs).lower()))
    kinds = {
        "none": [],
        "markers such as `<entity_7>`": [f"<entity_{number}>" for number in range(5000)],
        "random letters": ["".join(choose.choices(string.ascii_lowercase, k=8)) for _ in range(5000)],
        "real words, with all that the text has": sorted(words, key=lambda word: word not in english)[:5000],
    }
    timers = {}
    for kind, tokens in kinds.items():
        reference = transformers.AutoTokenizer.from_pretrained(BERT)
        reference.add_tokens(tokens)
        function = traced(tp.Tokenizer.from_tokenizer(reference, padding="max_length"))
        timers[kind] = timer(function, [(tf.constant(data.paragraphs[at : at + 32]),) for at in range(0, 224, 32)])
    seconds = medians(timers)
    return [{"Added tokens": kind, "Time": f"{value / seconds['none']:.2f}×"} for kind, value in seconds.items()]


def main() -> None:
    parser = corpora.argument_parser(__doc__)
    data = corpora.load(parser.parse_args().data)
    print(corpora.machine())
    print_table("Loading, with files cached and imports done", load_times())
    print_table("Eager calls on one query", repeated_calls(data))
    print_table("5,000 added tokens, on 32 paragraphs", added_tokens(data))
    print_table("Growth, with no truncation", growth(data))
    print_table(f"One huge text, with memory capped at {MEMORY_CAP >> 30} GiB", huge_texts())


if __name__ == "__main__":
    main()
