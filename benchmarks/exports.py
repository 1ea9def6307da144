"""Exports in a `Session`, as TensorFlow Serving runs them: their speed, the waits, memory and compiled caches."""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import tensorflow as tf
from contenders import draw
from timing import in_new_process, medians, megabytes, print_table, print_times, seconds_of, timer

import tensorpiece as tp

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from serving import Served


def text_timer(export: Served, batches: list[tuple[list[str], ...]]) -> Any:
    return timer(lambda texts: export(text=texts), batches)


def first_seconds(folder: str, texts: list[str]) -> float:
    """Run in a new process."""
    return seconds_of(Served(folder), text=texts)


def bare_graph(data: corpora.Corpora) -> None:
    """An export against `model(text)` in one `tf.function`, which has no limits and doesn't bound its memory."""
    model = tp.TextEmbedder.from_pretrained(corpora.MINILM)
    with tempfile.TemporaryDirectory() as parent:
        folders = {"Export": f"{parent}/export", "Bare graph": f"{parent}/bare"}
        model.export(folders["Export"])
        bare = tf.function(model).get_concrete_function(tf.TensorSpec([None], tf.string, "text"))
        tf.saved_model.save(tf.train.Checkpoint(weights=list(bare.variables)), folders["Bare graph"], bare)
        firsts: dict[str, list[float]] = {name: [] for name in folders}
        for _ in range(3):
            for name, folder in folders.items():
                firsts[name].append(in_new_process(first_seconds, folder, data.queries[:8]))
        exports = {name: Served(folder) for name, folder in folders.items()}
    seconds = {"The first request": {name: statistics.median(each) for name, each in firsts.items()}}
    for work, count in (("1 query", 1), ("8 queries", 8), ("32 queries", 32)):
        timers = {name: text_timer(export, draw(data.queries, count)) for name, export in exports.items()}
        seconds[work] = medians(timers, seconds_a_turn=0.2)
    print_times("all-MiniLM-L6-v2", seconds, "Bare graph")


def first_infer_and_export(kind: type, name: str, texts: list[str]) -> dict[str, str]:
    """Run in a new process. Each has a model of its own, so that neither uses the other's traces."""
    with tempfile.TemporaryDirectory() as folder:
        exporting = seconds_of(kind.from_pretrained(name).export, folder)
    inferring = seconds_of(kind.from_pretrained(name).infer, texts)
    return {"The first `infer`": f"{inferring:.1f}", "`export`": f"{exporting:.1f}"}


def waits(data: corpora.Corpora) -> None:
    models = {corpora.MINILM: tp.TextEmbedder, corpora.T5: tp.TextGenerator}
    rows = [
        {"Model": name} | in_new_process(first_infer_and_export, kind, name, data.queries[:8])
        for name, kind in models.items()
    ]
    print_table("Seconds", rows)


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
    requests = {f"{count:,} queries": queries[:count] for count in (1000, 10_000)}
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


if __name__ == "__main__":
    corpora.run_parts(__doc__, bare_graph, waits, first_request, memory, compiled_cache)
