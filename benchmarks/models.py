"""Times strings to vectors with all-MiniLM-L6-v2 beside its peers, after checking that the vectors agree."""

import math
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import contenders
import numpy as np
import tensorflow as tf
from contenders import OURS, OutsidePeer, draw
from timing import in_new_process, medians, megabytes, print_table, print_times, seconds_of, timer

import tensorpiece as tp

MODEL = corpora.MINILM
LENGTH = 256
PEERS = ("sentence-transformers", "ONNX Runtime", "ONNX Runtime int8")


def embedders() -> dict[str, Callable[[tf.Tensor], tf.Tensor]]:
    """Ours run as they are served, from an export."""

    def served(int8: bool = False, jit_compile: bool | None = None, **options: Any) -> Callable[..., tf.Tensor]:
        model = tp.TextEmbedder.from_pretrained(MODEL, max_length=LENGTH, **options)
        serve = contenders.exported(model, int8, jit_compile=jit_compile)
        return lambda texts: serve(texts)["embedding"]

    return {
        OURS: served(),
        "Compiled": served(jit_compile=True),
        "int8": served(int8=True),
        "mixed_bfloat16": served(dtype="mixed_bfloat16"),
        "Padded": served(padding_free=False),
    }


def embedding(data: corpora.Corpora, arguments: Namespace) -> None:
    functions = embedders()
    python = arguments.peers_python
    first_calls = {name: seconds_of(function, tf.constant(data.queries[:1])) for name, function in functions.items()}
    outside = {name: OutsidePeer(python, name, MODEL) for name in PEERS} if python else {}
    workloads = {"1 query": (data.queries, 1), "32 queries": (data.queries, 32), "16 paragraphs": (data.paragraphs, 16)}
    seconds = {}
    cosines = []
    for workload, (texts, size) in workloads.items():
        batches = draw(texts, size)[: 7 if texts is data.queries else 1]
        tensors = [(tf.constant(texts),) for (texts,) in batches]
        timers = {name: timer(function, tensors) for name, function in functions.items()}
        vectors = {name: [function(*batch) for batch in tensors] for name, function in functions.items()}
        for name, peer in outside.items():
            timers[name], vectors[name] = peer.contender(LENGTH, batches)
        if python and (error := np.abs(np.subtract(vectors[PEERS[0]], vectors[OURS])).max()) > 1e-4:
            raise SystemExit(f"{workload}: the vectors differ from PyTorch's by {error}.")
        least = {name: np.multiply(values, vectors[OURS]).sum(-1).min() for name, values in vectors.items()}
        cosines.append({"Workload": workload} | {name: f"{cosine:.4f}" for name, cosine in least.items()})
        # A turn's first call finds the processor's cache full of another contender's weights.
        seconds[workload] = medians(timers, rounds=10 if texts is data.queries else 3, seconds_a_turn=0.2)
    print_times("Strings to vectors", seconds | {"First call": first_calls}, OURS)
    print_table("The least cosine with our default's vectors", cosines)


def step_cost(texts: list[str], lora: bool) -> dict[str, str]:
    """Run in a new process, whose peak memory it reports."""
    model = tp.TextClassifier.from_pretrained(corpora.BERT, labels=["a", "b"], max_length=128)
    if lora:
        model.enable_lora(8)
    model.compile()
    seconds = timer(model.train_on_batch, [(texts, [number % 2 for number in range(len(texts))])])(6)[1:]
    return {
        "Training": "LoRA of rank 8" if lora else "All weights",
        "Weights that train": f"{sum(math.prod(weight.shape) for weight in model.trainable_weights):,}",
        "Seconds a step": f"{np.median(seconds):.2f}",
        "Peak memory": f"{megabytes('VmHWM'):,.0f} MB",
    }


def lora(data: corpora.Corpora, arguments: Namespace) -> None:
    rows = [in_new_process(step_cost, data.queries[:32], lora) for lora in (False, True)]
    print_table("bert-base-uncased, on 32 queries", rows)


def main() -> None:
    parts = {part.__name__: part for part in (embedding, lora)}
    parser = corpora.argument_parser(__doc__)
    parser.add_argument("--peers-python", type=Path, help="a Python that has sentence-transformers and onnxruntime")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    data = corpora.load(arguments.data)
    print(corpora.machine())
    for name in arguments.only:
        parts[name](data, arguments)


if __name__ == "__main__":
    main()
