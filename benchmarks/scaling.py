"""Load times, eager calls, growth with size, memory, added tokens, and huge texts under a memory cap."""

import ctypes
import random
import re
import resource
import string
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import keras
import tensorflow as tf
import transformers
from corpora import BERT, GPT2
from timing import in_new_process, medians, megabytes, print_table, seconds_of, timer

import tensorpiece as tp

MEMORY_CAP = 8 * 2**30
Cost = tuple[float, float, bool]  # Seconds, extra megabytes, and whether a limit refused it.


def load_time(name: str, first_time: bool) -> float:
    transformers.AutoTokenizer, transformers.BertTokenizer  # noqa: B018  (They are imported on first use.)
    # An argument that no earlier load had misses the cache of specs.
    unseen = {"model_max_length": int(time.time())} if first_time else {}
    return seconds_of(tp.Tokenizer.from_pretrained, name, **unseen)


def load_times() -> list[dict[str, str]]:
    rows = []
    for name in (BERT, GPT2, corpora.T5, "FacebookAI/xlm-roberta-base"):
        with tempfile.TemporaryDirectory() as folder:
            text = keras.Input((), dtype="string")
            keras.Model(text, tp.Tokenizer.from_pretrained(name)(text, padding=False)).save(f"{folder}/model.keras")
            times = {
                "First `from_pretrained`": in_new_process(load_time, name, True),
                "Later ones": in_new_process(load_time, name, False),
                "`.keras` reload": in_new_process(seconds_of, keras.saving.load_model, f"{folder}/model.keras"),
            }
        rows.append({"Checkpoint": name} | {column: f"{seconds:.2f} s" for column, seconds in times.items()})
    return rows


def traced(tokenizer: tp.Tokenizer) -> Callable[..., Any]:
    return tf.function(tokenizer, input_signature=[tf.TensorSpec([None], tf.string)])


def measured(function: Callable[..., Any], arguments: tuple[Any, ...], tries: int) -> Cost:
    """With the process's memory capped."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    ctypes.CDLL(None).malloc_trim(0)  # Or a call would just reuse the memory of the one before.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    start = time.perf_counter()
    try:
        return min(timer(function, [arguments])(tries)), megabytes("VmHWM") - before, False
    except tf.errors.InvalidArgumentError as error:
        if "raise that option" not in error.message:
            raise
        return time.perf_counter() - start, megabytes("VmHWM") - before, True


def calls(name: str, batches: list[list[str]], tries: int) -> list[Cost]:
    """Of tokenizing each batch whole."""
    function = traced(tp.Tokenizer.from_pretrained(name, truncation=False, padding=False))
    function(tf.constant(["warm up " * 50_000]))
    return [measured(function, (tf.constant(texts),), tries) for texts in batches]


def answers(kind: str, texts: list[str]) -> list[Cost]:
    """The head is new, which costs what a trained one does."""
    warnings.simplefilter("ignore")
    labels = {"labels": ["O", "B-X"]} if kind == "TokenClassifier" else {}
    model = getattr(tp, kind).from_pretrained(corpora.SMALL_BERT, **labels)
    questions = ["Who?"] if kind == "QuestionAnswerer" else []
    model.infer(*questions, texts[0][:8000])
    return [measured(model.infer, (*questions, text), 2) for text in texts]


def growth(data: corpora.Corpora) -> list[dict[str, str]]:
    def row(label: str, small: Cost, large: Cost) -> dict[str, str]:
        return {
            "Ten times the input": label,
            "Time": f"{large[0] / small[0]:.1f}×",
            "Memory": f"{small[1]:,.0f} to {large[1]:,.0f} MB",
        }

    rows = []
    for name in (BERT, GPT2):
        for sizes in ([(8, 100_000), (8, 1_000_000)], [(2000, 700), (20_000, 700)]):
            batches = [data.documents(min(count, 200), size) * -(-count // 200) for count, size in sizes]
            costs = in_new_process(calls, name, batches, 2)
            rows.append(row(f"{name}: {sizes[0]} to {sizes[1]} (texts, bytes)", *costs))
    for kind in ("TokenClassifier", "QuestionAnswerer"):
        costs = in_new_process(answers, kind, [data.documents(1, size)[0] for size in (40_000, 400_000)])
        rows.append(row(f"{kind}: a text of 40 to 400 KB", *costs))
    return rows


def huge_texts() -> list[dict[str, str]]:
    choose = random.Random(0)
    units = {"One letter": "a", "A Cyrillic letter": "я", "One symbol": "-", "Spaces": " ", "Punctuation": ",;"}
    units |= {"Letters with marks": "e\u0301 ", "Special tokens": "[SEP]</s><|endoftext|>"}
    texts = {label: unit * (2**24 // len(unit.encode())) for label, unit in units.items()}

    def words(size: int, count: int) -> str:
        return " ".join("".join(choose.choices("aeinst", k=size - 9)) for _ in range(count))

    # The worst that the default limits let through: short runs without number, and as many long ones as fit.
    texts["Random words of 128 KiB"] = words(2**17, 128)
    texts["Three words of 1.25 MiB, and then of 128 KiB"] = words(5 * 2**18, 3) + " " + words(2**17, 98)
    texts["Three words of 2.5 MiB, and then of 128 KiB"] = words(5 * 2**19, 3) + " " + words(2**17, 68)
    rows = [{"16 MiB of": label} for label in texts]
    for name in (BERT, corpora.T5, GPT2, "answerdotai/ModernBERT-base", corpora.mistral()):
        costs = in_new_process(calls, name, [[text] for text in texts.values()], 1)
        for row, (seconds, memory, is_refused) in zip(rows, costs, strict=True):
            cost = f"{seconds:.1f} s, {memory:,.0f} MB"
            row[name] = f"Refused in {cost}" if is_refused else cost
    return rows


def repeated_calls(data: corpora.Corpora) -> list[dict[str, str]]:
    tokenizer = tp.Tokenizer.from_pretrained(BERT)
    run = timer(tokenizer, [(query,) for query in data.queries])
    first = run(1)[0]
    eager = medians({"eager": run})["eager"]
    new_options = seconds_of(tokenizer, data.queries[0], return_offsets_mapping=True, return_word_ids=True)
    before = megabytes("VmRSS")
    for _ in range(20):
        run(1000)
    grown = f"{megabytes('VmRSS') - before:.1f} MB"
    return [
        {
            "First call": f"{first:.2f} s",
            "With new options": f"{new_options:.2f} s",
            "Later calls": f"{eager * 1e3:.2f} ms",
            "Growth in 20,000": grown,
        }
    ]


def added_tokens(data: corpora.Corpora) -> list[dict[str, str]]:
    choose = random.Random(0)
    known = transformers.AutoTokenizer.from_pretrained(BERT).get_vocab()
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
    parts = {
        "loading": ("Loading, with files cached and imports done", lambda data: load_times()),
        "eager": ("Eager calls on one query", repeated_calls),
        "added": ("5,000 added tokens, on 32 paragraphs", added_tokens),
        "growth": ("Growth, with no truncation", growth),
        "huge": (f"One huge text, whole, with memory capped at {MEMORY_CAP >> 30} GiB", lambda data: huge_texts()),
    }
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    data = corpora.load(arguments.data)
    print(corpora.machine())
    for title, measure in map(parts.get, arguments.only):
        print_table(title, measure(data))


if __name__ == "__main__":
    main()
