"""Our ONNX and LiteRT files: their speed beside a stock ONNX model, their tokenizers' cost, and that of exporting."""

import random
import tempfile
from collections.abc import Callable
from pathlib import Path

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import huggingface_hub
import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from contenders import draw, reference
from timing import in_new_process, medians, megabytes, print_table, print_times, seconds_of, timer

import tensorpiece as tp
from tensorpiece.tokenizer.portable.chains import LONGEST_RUN

STOCK = "Stock model"
LENGTH = 256
ENDINGS = {"onnx": ".onnx", "litert": ".tflite"}
PARAPHRASE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ROBERTA = "distilbert/distilroberta-base"
XLMR = "FacebookAI/xlm-roberta-base"


def as_bytes(texts: list[str]) -> np.ndarray:
    return np.array([text.encode() for text in texts]).view(np.uint8).reshape(len(texts), -1)


def session_of(path: Path | str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Otherwise one session's idle threads would slow the next contender.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options)


def runner(path: Path, output: str) -> Callable[[list[str]], np.ndarray]:
    if path.suffix == ".onnx":
        session = session_of(path)
        return lambda texts: session.run([output], {"text": as_bytes(texts)})[0]
    run = Interpreter(str(path), num_threads=2).get_signature_runner("serving_default")
    return lambda texts: run(text=as_bytes(texts))[output]


def stock_embedder() -> Callable[[list[str]], np.ndarray]:
    session = session_of(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    def embed(texts: list[str]) -> np.ndarray:
        tokens = reference(corpora.MINILM)(texts, padding=True, truncation=True, max_length=LENGTH, return_tensors="np")
        sums = (tokens["attention_mask"][:, None].astype("f") @ session.run(None, dict(tokens))[0])[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return embed


def workloads_of(data: corpora.Corpora) -> dict[str, list[tuple]]:
    return {
        "1 query": draw(data.queries, 1)[:7],
        "32 queries": draw(data.queries, 32)[:7],
        "16 paragraphs": draw(data.paragraphs, 16)[:1],
    }


def embedding(data: corpora.Corpora) -> None:
    model = tp.TextEmbedder.from_pretrained(corpora.MINILM, max_length=LENGTH)
    with tempfile.TemporaryDirectory() as folder:
        paths = {}
        for suffix in ("", " in int8"):
            if suffix:
                model.quantize("int8")
            for name, (kind, ending) in zip(("ONNX", "LiteRT"), ENDINGS.items(), strict=True):
                paths[name + suffix] = Path(folder, name + suffix + ending)
                model.export(paths[name + suffix], format=kind)
        print_table("Megabytes", [{name: f"{path.stat().st_size / 1e6:.1f}" for name, path in paths.items()}])
        functions = {STOCK: stock_embedder()} | {name: runner(path, "embedding") for name, path in paths.items()}

    seconds = {}
    cosines = []
    for workload, batches in workloads_of(data).items():
        vectors = {name: np.array([function(*batch) for batch in batches]) for name, function in functions.items()}
        if (error := np.abs(vectors["ONNX"] - vectors[STOCK]).max()) > 1e-4:
            raise SystemExit(f"{workload}: the vectors differ from the stock model's by {error}.")
        least = {name: (values * vectors[STOCK]).sum(-1).min() for name, values in vectors.items()}
        cosines.append({"Workload": workload} | {name: f"{cosine:.4f}" for name, cosine in least.items()})
        timers = {name: timer(function, batches) for name, function in functions.items()}
        seconds[workload] = medians(timers, rounds=14, seconds_a_turn=0.2)
    print_times("Strings to vectors", seconds, STOCK)
    print_table("The least cosine with the stock model's vectors", cosines)


def shares(data: corpora.Corpora) -> None:
    rows = []
    for name in (PARAPHRASE, ROBERTA):
        model = tp.TextEmbedder.from_pretrained(name, max_length=LENGTH)
        with tempfile.TemporaryDirectory() as folder:
            model.export(Path(folder, "m.onnx"), format="onnx")
            model.tokenizer.export(Path(folder, "t.onnx"), format="onnx")
            embed = runner(Path(folder, "m.onnx"), "embedding")
            functions = {"whole": embed, "tokenizer": runner(Path(folder, "t.onnx"), "input_ids")}
        row = {"Model": name}
        for workload, batches in workloads_of(data).items():
            (texts,) = batches[0]
            if (error := np.abs(embed(texts) - model.infer(texts)["embedding"]).max()) > 1e-4:
                raise SystemExit(f"{name}, {workload}: the vectors differ from those of `infer` by {error}.")
            timers = {part: timer(function, batches) for part, function in functions.items()}
            whole, part = medians(timers, rounds=7, seconds_a_turn=0.2).values()
            row[workload] = f"{part * 1e3:.1f} of {whole * 1e3:.1f} ms, {part / whole:.0%}"
        rows.append(row)
    print_table("The tokenizer's share of the time in ONNX Runtime", rows)


def cost_of(path: Path, texts: list[str]) -> str:
    """Run in a new process, whose growth in memory it reports."""
    run = runner(path, "input_ids")
    run(["a"])
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    seconds = min(timer(run, [(texts,)])(2))
    return f"{seconds:.2f} s, {megabytes('VmHWM') - before:.0f} MB"


def _joined(texts: list[str], separator: str, size: int) -> list[str]:
    """32 texts of `size` bytes, each from another random order of `texts`."""
    choose = random.Random(0)
    return [
        separator.join(choose.choices(texts, k=size // 10)).encode()[:size].decode(errors="ignore") for _ in range(32)
    ]


def long_texts(data: corpora.Corpora) -> None:
    def in_script(first: str, last: str) -> list[str]:
        return [text for text in data.multilingual if sum(first <= char <= last for char in text) > len(text) / 2]

    letters = "".join(filter(str.isalpha, " ".join(data.documents(1, 60_000)).encode("ascii", "ignore").decode()))
    workloads = {
        "32 texts of 30 KB in English": data.documents(32, 30_000),
        "In Thai": _joined(in_script("\u0e00", "\u0e7f"), " ", 30_000),
        "In Chinese, with no spaces": _joined(
            [text.replace(" ", "") for text in in_script("\u4e00", "\u9fff")], "", 30_000
        ),
        "One run at the limit, of one letter": ["a" * (LONGEST_RUN - 1)],
        "Of English with no spaces": [letters[: LONGEST_RUN - 1]],
    }
    for name in (corpora.BERT, XLMR, PARAPHRASE, ROBERTA):
        tokenizer = tp.Tokenizer.from_pretrained(name)
        with tempfile.TemporaryDirectory() as folder:
            paths = {kind: Path(folder, "t" + ending) for kind, ending in ENDINGS.items()}
            for kind, path in paths.items():
                tokenizer.export(path, format=kind)
            rows = [
                {"Texts": workload} | {kind: in_new_process(cost_of, path, texts) for kind, path in paths.items()}
                for workload, texts in workloads.items()
            ]
            print_table(f"{name}'s tokenizer, of {paths['onnx'].stat().st_size / 1e6:.1f} MB: time and memory", rows)


def cost_of_exporting(kind: str) -> dict[str, str]:
    model = tp.TextEmbedder.from_pretrained(corpora.MINILM, max_length=LENGTH)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    with tempfile.TemporaryDirectory() as folder:
        seconds = seconds_of(model.export, Path(folder, "m" + ENDINGS[kind]), format=kind)
    return {"Format": kind, "Seconds": f"{seconds:.1f}", "Megabytes": f"{megabytes('VmHWM') - before:.0f}"}


def exporting(data: corpora.Corpora) -> None:
    print_table("Exporting all-MiniLM-L6-v2", [in_new_process(cost_of_exporting, kind) for kind in ENDINGS])


if __name__ == "__main__":
    corpora.run_parts(__doc__, embedding, shares, long_texts, exporting)
