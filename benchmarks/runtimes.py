"""Our ONNX and LiteRT files: all-MiniLM-L6-v2 beside its stock ONNX model, and the tokenizer's cost for each byte."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import huggingface_hub
import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from contenders import draw, reference
from onnxruntime.quantization import quantize_dynamic
from timing import in_new_process, medians, megabytes, print_table, print_times, timer

import tensorpiece as tp

STOCK = "Stock model"
LENGTH = 256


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


def embedding(data: corpora.Corpora) -> None:
    model = tp.TextEmbedder.from_pretrained(corpora.MINILM, max_length=LENGTH)
    with tempfile.TemporaryDirectory() as folder:
        paths = {"ONNX": Path(folder, "m.onnx"), "ONNX in int8": Path(folder, "q.onnx")}
        paths["LiteRT"] = Path(folder, "m.tflite")
        model.export(paths["ONNX"], format="onnx")
        model.export(paths["LiteRT"], format="litert")
        settings: dict[str, Any] = {"op_types_to_quantize": ["MatMul"], "extra_options": {"EnableSubgraph": True}}
        quantize_dynamic(paths["ONNX"], paths["ONNX in int8"], per_channel=True, **settings)
        print_table("Megabytes", [{name: f"{path.stat().st_size / 1e6:.1f}" for name, path in paths.items()}])
        functions = {STOCK: stock_embedder()} | {name: runner(path, "embedding") for name, path in paths.items()}

    workloads = {"1 query": (data.queries, 1), "32 queries": (data.queries, 32), "16 paragraphs": (data.paragraphs, 16)}
    seconds = {}
    cosines = []
    for workload, (texts, size) in workloads.items():
        batches = draw(texts, size)[: 7 if texts is data.queries else 1]
        vectors = {name: np.array([function(*batch) for batch in batches]) for name, function in functions.items()}
        if (error := np.abs(vectors["ONNX"] - vectors[STOCK]).max()) > 1e-4:
            raise SystemExit(f"{workload}: the vectors differ from the stock model's by {error}.")
        least = {name: (values * vectors[STOCK]).sum(-1).min() for name, values in vectors.items()}
        cosines.append({"Workload": workload} | {name: f"{cosine:.4f}" for name, cosine in least.items()})
        timers = {name: timer(function, batches) for name, function in functions.items()}
        seconds[workload] = medians(timers, rounds=14, seconds_a_turn=0.2)
    print_times("Strings to vectors", seconds, STOCK)
    print_table("The least cosine with the stock model's vectors", cosines)


def cost_of(path: Path, texts: list[str]) -> str:
    """Run in a new process, whose growth in memory it reports."""
    run = runner(path, "input_ids")
    run(["a"])
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    seconds = min(timer(run, [(texts,)])(3))
    size = sum(len(text.encode()) for text in texts)
    return f"{seconds / size * 1e9:.0f} ns, {(megabytes('VmHWM') - before) * 2**20 / size:.0f} B"


def long_texts(data: corpora.Corpora) -> None:
    tokenizer = tp.Tokenizer.from_pretrained(corpora.BERT)
    longest_token = max(tokenizer.get_vocab(), key=len)
    workloads = {
        "32 documents of 3 KB": data.documents(32, 3000),
        "32 documents of 30 KB": data.documents(32, 30_000),
        "The same size, of the longest token": [longest_token * (30_000 // len(longest_token))] * 32,
        "The same size, of special tokens": ["[SEP]" * 6000] * 32,
    }
    with tempfile.TemporaryDirectory() as folder:
        paths = {"onnx": Path(folder, "t.onnx"), "litert": Path(folder, "t.tflite")}
        for kind, path in paths.items():
            tokenizer.export(path, format=kind)
        print_table("Megabytes", [{kind: f"{path.stat().st_size / 1e6:.2f}" for kind, path in paths.items()}])
        rows = [
            {"Texts": name} | {kind: in_new_process(cost_of, path, texts) for kind, path in paths.items()}
            for name, texts in workloads.items()
        ]
    print_table("bert-base-uncased's tokenizer: time and memory for each byte", rows)


if __name__ == "__main__":
    corpora.run_parts(__doc__, embedding, long_texts)
