"""Exports in a `Session`, as TensorFlow Serving runs them: one query, the first request, memory and compiled caches."""

import functools
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
from contenders import draw
from timing import in_new_process, medians, megabytes, print_table, print_times, seconds_of, timer

import tensorpiece as tp
from tensorpiece.networks.backbone import Backbone
from tensorpiece.networks.blocks.context import NO_RECORDER

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from serving import Served


def served(model: Any, **options: Any) -> Served:
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, **options)
        return Served(folder)


def text_timer(export: Served, batches: list[tuple[list[str], ...]]) -> Any:
    return timer(lambda texts: export(text=texts), batches)


def one_query(data: corpora.Corpora) -> None:
    model = tp.TextEmbedder.from_pretrained(corpora.MINILM)
    exports = {"Default": served(model)}
    with mock.patch.object(Backbone, "states", functools.partialmethod(Backbone._states, recorder=NO_RECORDER)):
        exports["Always packed"] = served(model)
    timers = {name: text_timer(export, draw(data.queries, 1)) for name, export in exports.items()}
    print_times("all-MiniLM-L6-v2", {"1 query": medians(timers, seconds_a_turn=0.2)}, "Default")


def first_and_usual(folder: str, texts: list[str], warms_up: bool) -> tuple[float, float, float]:
    """Run in a new process. The seconds of the warm-up, of the first request, and of later ones."""
    export = Served(folder)
    requests = list(export.warmup_requests()) if warms_up else []
    warm_up = sum(seconds_of(export, name, **inputs) for name, inputs in requests)
    first, *later = text_timer(export, [(texts,)])(10)
    return warm_up, first, statistics.median(later)


def first_request(data: corpora.Corpora) -> None:
    embedder = tp.TextEmbedder.from_pretrained(corpora.MINILM)
    translator = tp.TextGenerator.from_pretrained(corpora.T5, max_source_length=64)
    cases = {
        "BERT's tokenizer": (tp.Tokenizer.from_pretrained(corpora.BERT), {}),
        "MiniLM": (embedder, {}),
        "MiniLM, compiled": (embedder, {"jit_compile": True}),
        "t5-small": (translator, {}),
        "t5-small, compiled": (translator, {"jit_compile": True}),
    }
    rows = []
    for name, (model, options) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            model.export(folder, **options)
            _, cold, _ = in_new_process(first_and_usual, folder, data.queries[:8], False)
            warm_up, first, usual = in_new_process(first_and_usual, folder, data.queries[:8], True)
        times = {"First, cold": cold, "The warm-up": warm_up, "First, after it": first, "Usual": usual}
        rows.append({"Export": name} | {column: f"{seconds * 1e3:,.1f}" for column, seconds in times.items()})
    print_table("Milliseconds for a request of 8 queries", rows)


def added_megabytes(folder: str, requests: dict[str, list[str]]) -> dict[str, str]:
    """Run in a new process. How far each request takes the memory above that after the warm-up."""
    export = Served(folder)
    for name, inputs in export.warmup_requests():
        export(name, **inputs)
    before = megabytes("VmRSS")
    added = {}
    for name, texts in requests.items():
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        if "context" in export.signatures["serving_default"].inputs:
            export(question=["What is it?"] * len(texts), context=texts)
        else:
            export(text=texts)
        added[name] = f"{megabytes('VmHWM') - before:.0f}"
    return added


def memory(data: corpora.Corpora) -> None:
    small = corpora.SMALL_BERT
    with tempfile.TemporaryDirectory() as nli:
        tp.TextClassifier.from_pretrained(small, labels=["contradiction", "neutral", "entailment"]).save_pretrained(nli)
        zero_shot = tp.ZeroShotClassifier.from_pretrained(nli, labels=sorted(set(data.labels))[:10])
    models = [
        tp.TextClassifier.from_pretrained(small, labels=2),
        zero_shot,
        tp.TextEmbedder.from_pretrained(small),
        tp.TokenClassifier.from_pretrained(small, labels=["O", "B-PER", "I-PER"]),
        tp.QuestionAnswerer.from_pretrained(small),
        tp.MaskedLM.from_pretrained(small),
        tp.TextGenerator.from_pretrained(corpora.T5, truncation=True),
    ]
    queries = [f"{query} [MASK]" for query in data.queries * (1 + 10_000 // len(data.queries))]
    requests = {"1,000 queries": queries[:1000], "10,000 queries": queries[:10_000]}
    requests["One text of 2 MB"] = [f"{data.documents(1, 2_000_000)[0]} [MASK]"]
    rows = []
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            model.export(folder, **({"max_new_tokens": 2} if isinstance(model, tp.TextGenerator) else {}))
            rows.append({"Export": type(model).__name__} | in_new_process(added_megabytes, folder, requests))
    print_table("Megabytes that a request adds", rows)


def compiled_cache(data: corpora.Corpora) -> None:
    model = tp.TextGenerator.from_pretrained(corpora.SMOLLM, chat=True)
    question = "What is the capital of France? Answer in one sentence."

    def answering(text: str, most: int) -> Any:
        return timer(lambda: model.infer(text, max_new_tokens=most, jit_compile=True), [()])

    answer = model.infer(question, max_new_tokens=32, jit_compile=True)
    if not answer["finished"]:
        raise SystemExit(f"The answer doesn't end by itself: {answer['text']!r}")
    timers = {f"max_new_tokens={most}": answering(question, most) for most in (32, 1024)}
    print_times("SmolLM2, compiled", {f"{answer['count']} tokens": medians(timers, rounds=5)}, "max_new_tokens=32")
    timers = {f"{words} words": answering("a " * words, 8) for words in (4000, 4100)}
    print_times("SmolLM2, compiled", {"A long prompt": medians(timers, rounds=1)}, "4000 words")


if __name__ == "__main__":
    corpora.run_parts(__doc__, one_query, first_request, memory, compiled_cache)
