"""Times 32 greedy tokens from strings beside PyTorch and CTranslate2, after comparing the tokens."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import contenders
import numpy as np
import tensorflow as tf
from contenders import OURS, Batch, Contender, OutsidePeer, draw
from timing import medians, print_table, print_times, seconds_of, timer

import tensorpiece as tp

NEW_TOKENS = 32
PEERS = ("PyTorch", "CTranslate2", "CTranslate2 int8")


def workloads(data: corpora.Corpora) -> dict[str, dict[str, list[Batch]]]:
    to_translate = [f"translate English to German: {query}" for query in data.queries]
    return {
        corpora.T5: {"1 sentence": draw(to_translate, 1)[:1], "16 sentences": draw(to_translate, 16)[:1]},
        corpora.SMOLLM: {"1 prompt": draw(data.queries, 1)[:1]},
    }


def generators(name: str) -> dict[str, Callable[[tf.Tensor], Any]]:
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    model = tp.TextGenerator.from_pretrained(name)
    return {
        OURS: contenders.exported(model, **lengths),
        "Compiled": contenders.exported(model, jit_compile=True, **lengths),
        "int8": contenders.exported(model, int8=True, **lengths),
    }


def race(name: str, workloads: dict[str, list[Batch]], python: Path | None, rounds: int) -> None:
    functions = generators(name)
    outside = {peer: OutsidePeer(python, peer, name) for peer in PEERS} if python else {}
    seconds = {}
    first_calls = {}
    agreement = []
    for workload, batches in workloads.items():
        tensors = [(tf.constant(texts),) for (texts,) in batches]
        field = {}
        for label, function in functions.items():
            first_calls.setdefault(label, seconds_of(function, *tensors[0]))
            field[label] = Contender(timer(function, tensors), [function(*batch)["token_ids"] for batch in tensors])
        field |= {label: peer.contender(NEW_TOKENS, batches) for label, peer in outside.items()}
        same = {label: np.equal(each.ids, field[OURS].ids).all(-1).mean() for label, each in field.items() if each.ids}
        if same.get("PyTorch", 1) < 1 or same["Compiled"] < 1:
            raise SystemExit(f"{name}, {workload}: the tokens differ. The shares of equal rows are {same}.")
        agreement.append({"Workload": workload} | {label: f"{share:.0%}" for label, share in same.items()})
        seconds[workload] = medians({label: each.timer for label, each in field.items()}, rounds, seconds_a_turn=0.2)
    for peer in outside.values():
        peer.close()
    print_times(name, seconds | {"First call": first_calls}, OURS)
    print_table(f"{name}: rows whose tokens are all those of our default", agreement)


def main() -> None:
    parser = corpora.argument_parser(__doc__)
    parser.add_argument("--peers-python", type=Path, help="a Python that has PyTorch, transformers and CTranslate2")
    parser.add_argument("--models", nargs="+", default=[corpora.T5, corpora.SMOLLM])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    every_workload = workloads(corpora.load(arguments.data))
    print(corpora.machine())
    for name in arguments.models:
        race(name, every_workload[name], arguments.peers_python, arguments.rounds)


if __name__ == "__main__":
    main()
