"""Times strings to vectors with all-MiniLM-L6-v2 beside its peers, after checking that the vectors agree."""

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
from timing import medians, print_table, print_times, seconds_of, timer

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
        seconds[workload] = medians(timers, rounds=6 if texts is data.queries else 3, seconds_a_turn=0.2)
    print_times("Strings to vectors", seconds | {"First call": first_calls}, OURS)
    print_table("The least cosine with our default's vectors", cosines)


def main() -> None:
    parser = corpora.argument_parser(__doc__)
    parser.add_argument("--peers-python", type=Path, help="a Python that has sentence-transformers and onnxruntime")
    arguments = parser.parse_args()
    print(corpora.machine())
    embedding(corpora.load(arguments.data), arguments)


if __name__ == "__main__":
    main()
