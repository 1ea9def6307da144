"""Times tensorpiece beside its peers, on the same batches, after checking its ids against the reference."""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import contenders
import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf
from contenders import FLOOR, KERAS_HUB, OURS, RECIPE, REFERENCE, Batch, Contender, draw
from corpora import BERT, GPT2, MULTILINGUAL, T5
from timing import medians, print_table

import tensorpiece as tp

MAPPED_BATCHES, MAPPED_TURNS = 300, 11


def race(workload: str, field: dict[str, Contender]) -> dict[str, Any]:
    wanted = np.concatenate(field[REFERENCE].ids)
    wrong = {name: (np.concatenate(c.ids) != wanted).any(axis=1).mean() for name, c in field.items() if c.ids}
    if wrong[OURS]:
        raise SystemExit(f"{workload}: tensorpiece differs from the reference on {wrong[OURS]:.2%} of the texts.")
    return {"workload": workload, "wrong": wrong, "seconds": medians({name: c.timer for name, c in field.items()})}


def graph_peers(name: str, length: int, batches: list[Batch]) -> dict[str, Contender]:
    return {
        OURS: contenders.ours(name, length, batches),
        RECIPE: contenders.in_graph(contenders.recipe(name, length), batches),
        KERAS_HUB: contenders.keras_hub_preprocessor(name, length, batches),
        REFERENCE: contenders.auto_tokenizer(name, length, batches),
    }


def with_reference(name: str, length: int, batches: list[Batch], **options: Any) -> dict[str, Contender]:
    makers = {OURS: contenders.ours, REFERENCE: contenders.auto_tokenizer}
    return {label: make(name, length, batches, **options) for label, make in makers.items()}


def cells(result: dict[str, Any]) -> dict[str, str]:
    ours, row = result["seconds"][OURS], {"Workload": result["workload"]}
    for name, seconds in result["seconds"].items():
        wrong = f", {result['wrong'][name]:.0%} wrong" if result["wrong"].get(name) else ""
        row[name] = f"{seconds * 1e3:.2f} ms" if name == OURS else f"{seconds / ours:.2f}×{wrong}"
    return row


def chart(results: list[dict[str, Any]], path: Path) -> None:
    figure, axes = plt.subplots(len(results), figsize=(8, 1.9 * len(results)), layout="constrained")
    for axis, result in zip(axes, results, strict=True):
        times = {name: seconds * 1e3 for name, seconds in result["seconds"].items() if name != FLOOR}
        bars = axis.barh(list(times), list(times.values()), color=["C0" if name == OURS else "0.7" for name in times])
        labels = [f"{ms:.2f} ms, {result['wrong'][name]:.0%} wrong" for name, ms in times.items()]
        axis.bar_label(bars, labels, padding=3, fontsize=8)
        axis.set(xlim=(0, max(times.values()) * 1.3), xticks=[])
        axis.set_title(result["workload"], loc="left", fontsize=10)
        axis.invert_yaxis()
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Median time for a batch (shorter is better)")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def through_dataset(mapped: tf.data.Dataset) -> tuple[float, float]:
    """The seconds until a new iterator's first batch, and for each batch once it is warm.

    An iterator prepares each route of a graph when a batch first takes it. Only three batches reach Python.
    """
    start = time.perf_counter()
    first, warm, last = (time.perf_counter() for _ in mapped.shard(MAPPED_BATCHES, 0).take(3))
    return first - start, (last - warm) / MAPPED_BATCHES


def dataset_throughput(data: corpora.Corpora) -> list[dict[str, str]]:
    functions = {
        OURS: tp.Tokenizer.from_pretrained(BERT, max_length=128, padding="max_length"),
        RECIPE: contenders.recipe(BERT, 128),
    }
    rows = []
    for label, texts in (("queries", data.queries), ("paragraphs", data.paragraphs)):
        batches = tf.data.Dataset.from_tensor_slices(texts).repeat().batch(32).take(100).cache().repeat()
        for calls in (None, 2):
            mapped = [batches.map(function, num_parallel_calls=calls) for function in functions.values()]
            waits, seconds = np.median([list(map(through_dataset, mapped)) for _ in range(MAPPED_TURNS)], axis=0).T
            row = {"Workload": f"32 {label}, length 128", "Parallel calls": str(calls or "None")}
            for name, wait, each in zip(functions, waits, seconds, strict=True):
                row[name] = f"{32 / each:,.0f} texts/s after {wait:.2f} s"
            rows.append(row | {"Ratio": f"{seconds[1] / seconds[0]:.2f}×"})
    return rows


def workloads(data: corpora.Corpora) -> list[tuple[str, int, list[Batch]]]:
    return [
        ("1 query, length 128", 128, draw(data.queries, 1)),
        ("32 queries, length 128", 128, draw(data.queries, 32)),
        ("32 paragraphs, length 512", 512, draw(data.paragraphs, 32)),
        ("256 texts in 12 languages, length 512", 512, draw(data.multilingual, 256)),
        ("32 documents of 30 KB, length 128", 128, draw(data.documents(128, 30_000), 32)),
    ]


def outside_peers(arguments: Namespace, names: list[str], checkpoint: str) -> dict[str, contenders.OutsidePeer]:
    python = arguments.peers_python
    return {name: contenders.OutsidePeer(python, name, checkpoint) for name in names} if python else {}


def bert(data: corpora.Corpora, arguments: Namespace) -> None:
    outside, results = outside_peers(arguments, ["tokenizers 1.0", "tokie"], BERT), []
    for workload, length, batches in workloads(data):
        field = graph_peers(BERT, length, batches)
        field |= {name: peer.contender(length, batches) for name, peer in outside.items()}
        results.append(race(workload, field | {FLOOR: contenders.bare_kernels(BERT, batches)}))
    print_table("bert-base-uncased: each peer's time over ours", list(map(cells, results)))
    chart(results, arguments.chart)
    print(f"\nThe chart is in {arguments.chart}.")


def gpt2(data: corpora.Corpora, arguments: Namespace) -> None:
    outside, rows = outside_peers(arguments, ["tiktoken"], GPT2), []
    for workload, length, batches in workloads(data)[:4]:
        field = with_reference(GPT2, length, batches) | {KERAS_HUB: contenders.keras_hub_gpt2(GPT2, length, batches)}
        rows.append(cells(race(workload, field | {name: p.contender(length, batches) for name, p in outside.items()})))
    print_table("GPT-2: each peer's time over ours", rows)


def others(data: corpora.Corpora, arguments: Namespace) -> None:
    paragraphs, mixed = draw(data.paragraphs, 32), draw(data.multilingual, 256)
    fields = {
        "32 pairs in 12 languages, length 384": lambda: graph_peers(BERT, 384, draw(data.question_pairs, 32)),
        "32 paragraphs with offsets": lambda: with_reference(BERT, 512, paragraphs, return_offsets_mapping=True),
        "256 texts, multilingual cased BERT": lambda: graph_peers(MULTILINGUAL, 512, mixed),
        "32 paragraphs, T5": lambda: with_reference(T5, 512, paragraphs),
    }
    print_table("Other workloads", [cells(race(workload, field())) for workload, field in fields.items()])


def mapped(data: corpora.Corpora, arguments: Namespace) -> None:
    print_table("Through Dataset.map", dataset_throughput(data))


def main() -> None:
    parts = {part.__name__: part for part in (bert, gpt2, others, mapped)}
    parser = corpora.argument_parser(__doc__)
    parser.add_argument("--peers-python", type=Path, help="a Python that has tokenizers 1.0, tokie and tiktoken")
    parser.add_argument("--chart", type=Path, default=Path("build/speed.png"))
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    data = corpora.load(arguments.data)
    print(f"{corpora.machine()}. Data: {arguments.data or 'the bundled sample'}.")
    for name in arguments.only:
        parts[name](data, arguments)


if __name__ == "__main__":
    main()
