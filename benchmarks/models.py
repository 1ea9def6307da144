"""Times strings to vectors with all-MiniLM-L6-v2 beside its peers, after checking that the vectors agree."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import keras
import numpy as np
import tensorflow as tf
from contenders import OURS, OutsidePeer, draw
from timing import Timer, medians, print_table, timer

import tensorpiece as tp

MODEL, LENGTH = corpora.MINILM, 256
PEERS = ("sentence-transformers", "ONNX Runtime")


def encoders() -> dict[str, Callable[[], Any]]:
    return {
        OURS: lambda: tp.Encoder.from_pretrained(MODEL, max_length=LENGTH),
        "Padded": lambda: tp.Encoder.from_pretrained(MODEL, max_length=LENGTH, padding_free=False),
        "BertEncoder": lambda: tp.BertEncoder.from_pretrained(MODEL, max_length=LENGTH),
    }


def mean_state(encoder: Any, text: Any) -> Any:
    outputs = encoder(text)
    return keras.layers.GlobalAveragePooling1D()(outputs["last_hidden_state"], mask=outputs["attention_mask"])


def embedding(data: corpora.Corpora, python: Path | None) -> list[dict[str, str]]:
    def traced(encoder: Any) -> Callable[..., Any]:
        embed = lambda text: tf.math.l2_normalize(mean_state(encoder, text), -1)  # noqa: E731
        return tf.function(embed, input_signature=[tf.TensorSpec([None], tf.string)])

    functions = {name: traced(make()) for name, make in encoders().items()}
    outside = {name: OutsidePeer(python, name, MODEL) for name in PEERS} if python else {}
    workloads = {"1 query": (data.queries, 1), "32 queries": (data.queries, 32), "32 paragraphs": (data.paragraphs, 32)}
    rows = []
    for workload, (texts, size) in workloads.items():
        batches = draw(texts, size)[: 7 if texts is data.queries else 2]
        tensors = [(tf.constant(texts),) for (texts,) in batches]
        timers = {name: timer(function, tensors) for name, function in functions.items()}
        vectors = {name: [function(*batch) for batch in tensors] for name, function in functions.items()}
        for name, peer in outside.items():
            timers[name], vectors[name] = peer.contender(LENGTH, batches)
        errors = {name: np.abs(np.subtract(values, vectors[OURS])).max() for name, values in vectors.items()}
        if errors.get(PEERS[0], 0) > 1e-4:
            raise SystemExit(f"{workload}: the vectors differ from PyTorch's by {errors[PEERS[0]]}.")
        # A turn's first call finds the processor's cache full of another contender's weights.
        seconds = medians(timers, rounds=14 if texts is data.queries else 5, seconds_a_turn=0.2)
        row = {name: f"{value / seconds[OURS]:.2f}× ({errors[name]:.0e})" for name, value in seconds.items()}
        rows.append({"Workload": workload} | row | {OURS: f"{seconds[OURS] * 1e3:.1f} ms"})
    return rows


def training(data: corpora.Corpora, steps: int | None) -> list[dict[str, str]]:
    """One epoch each, in turns of eight batches."""
    names = sorted(set(data.labels))
    examples = tf.data.Dataset.from_tensor_slices((data.queries, [names.index(label) for label in data.labels]))
    batches = list(examples.shuffle(len(examples), seed=0).batch(32, drop_remainder=True).take(steps or -1))
    timers: dict[str, Timer] = {}
    for name in (OURS, "BertEncoder"):
        text = keras.Input((), dtype="string")
        model = keras.Model(text, keras.layers.Dense(len(names))(mean_state(encoders()[name](), text)))
        model.compile(keras.optimizers.Adam(3e-5), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.train_on_batch(*batches[0])  # Tracing isn't training.
        timers[name] = timer(model.train_on_batch, batches)
    seconds = dict.fromkeys(timers, 0.0)
    for start in range(0, len(batches), 8):
        for name, run in timers.items():
            seconds[name] += sum(run(len(batches[start : start + 8])))
    ratio = f"{seconds['BertEncoder'] / seconds[OURS]:.2f}×"
    return [{"Shuffled batches of 32": str(len(batches)), OURS: f"{seconds[OURS]:.0f} s", "BertEncoder": ratio}]


def main() -> None:
    parser = corpora.argument_parser(__doc__)
    parser.add_argument("--peers-python", type=Path, help="a Python that has sentence-transformers and onnxruntime")
    parser.add_argument("--steps", type=int, help="train on this many batches (default: an epoch)")
    arguments = parser.parse_args()
    data = corpora.load(arguments.data)
    print(corpora.machine())
    print_table("Each peer's time over ours, and how far its vectors are off", embedding(data, arguments.peers_python))
    if arguments.steps != 0:
        print_table("Fine-tuning", training(data, arguments.steps))


if __name__ == "__main__":
    main()
