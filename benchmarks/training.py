"""Times a step of fine-tuning all-MiniLM-L6-v2 from strings, beside transformers on PyTorch."""

import itertools
import statistics
import time
from pathlib import Path

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import keras
from contenders import OURS, OutsidePeer, draw
from timing import print_times

import tensorpiece as tp

LENGTH = 128
TURNS = 8


def seconds_of_steps(model: keras.Model, batches: list[tuple[list[str]]]) -> list[float]:
    """The first counts from the call of `fit`."""
    texts = [text for (batch,) in batches for text in batch]
    ends = [time.perf_counter()]
    clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter()))
    model.fit(texts, [len(text) % 2 for text in texts], callbacks=[clock], shuffle=False, verbose=0)
    return [end - start for start, end in itertools.pairwise(ends)]


def main() -> None:
    parser = corpora.argument_parser(__doc__)
    parser.add_argument("--peers-python", type=Path, required=True, help="a Python that has transformers and PyTorch")
    arguments = parser.parse_args()
    print(corpora.machine())
    batches = draw(corpora.load(arguments.data).queries, 32)
    peer = OutsidePeer(arguments.peers_python, "PyTorch training", corpora.MINILM)
    peers_steps, (peers_first, *_) = peer.contender(LENGTH, batches)
    model = tp.TextClassifier.from_pretrained(corpora.MINILM, labels=2, max_length=LENGTH)
    model.compile()
    first = {OURS: seconds_of_steps(model, batches)[0], "PyTorch": float(peers_first)}
    steps: dict[str, list[float]] = {OURS: [], "PyTorch": []}
    for _ in range(TURNS):
        steps[OURS] += seconds_of_steps(model, batches)[1:]
        steps["PyTorch"] += peers_steps(len(batches))[1:]
    usual = {name: statistics.median(seconds) for name, seconds in steps.items()}
    print_times("Fine-tuning on 32 queries", {"The first step": first, "A later step": usual}, OURS)


if __name__ == "__main__":
    main()
