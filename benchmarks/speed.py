"""Times tensorpiece beside its peers, on the same batches, after checking its ids against the reference."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import contenders
import matplotlib.pyplot as plt
import numpy as np
from contenders import KERAS_HUB, OURS, RECIPE, REFERENCE, Batch, Contender, draw
from corpora import BERT, GPT2, T5
from timing import medians, print_table, print_times


def race(workload: str, field: dict[str, Contender], wanted: list[Any]) -> dict[str, Any]:
    """`wanted` is the reference's ids for each batch."""
    wrong = {}
    for name, contender in field.items():
        if contender.ids:
            rows = [(ids != right).any(axis=1) for ids, right in zip(contender.ids, wanted, strict=True)]
            wrong[name] = np.concatenate(rows).mean()
    if wrong[OURS]:
        raise SystemExit(f"{workload}: tensorpiece differs from the reference on {wrong[OURS]:.2%} of the texts.")
    return {"workload": workload, "wrong": wrong, "seconds": medians({name: c.timer for name, c in field.items()})}


def at_fixed_length(
    workload: str, name: str, length: int, batches: list[Batch], peers: dict[str, Contender]
) -> dict[str, Any]:
    field = {OURS: contenders.ours(name, length, batches), **peers}
    return race(workload, field, contenders.auto_tokenizer(name, length, batches).ids)


def graph_peers(name: str, length: int, batches: list[Batch]) -> dict[str, Contender]:
    return {
        RECIPE: contenders.in_graph(contenders.recipe(name, length), batches),
        KERAS_HUB: contenders.keras_hub_preprocessor(name, length, batches),
    }


def report(title: str, results: list[dict[str, Any]]) -> None:
    print_times(title, {result["workload"]: result["seconds"] for result in results}, OURS)
    wrong = [
        {"Workload": result["workload"]} | {name: f"{share:.0%}" for name, share in result["wrong"].items()}
        for result in results
        if any(result["wrong"].values())
    ]
    if wrong:
        print_table(f"{title}: texts with wrong ids", wrong)


def chart(results: list[dict[str, Any]], path: Path) -> None:
    figure, axes = plt.subplots(len(results), figsize=(8, 1.9 * len(results)), layout="constrained")
    for axis, result in zip(axes, results, strict=True):
        times = {name: seconds * 1e3 for name, seconds in result["seconds"].items()}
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
    outside = outside_peers(arguments, ["tokenizers 1.0", "tokie"], BERT)
    results = []
    for workload, length, batches in workloads(data):
        peers = graph_peers(BERT, length, batches)
        peers |= {name: peer.contender(length, batches) for name, peer in outside.items()}
        results.append(at_fixed_length(workload, BERT, length, batches, peers))
    chart(results, arguments.chart)
    report("bert-base-uncased", results)
    print(f"\nThe chart is in {arguments.chart}.")


def gpt2(data: corpora.Corpora, arguments: Namespace) -> None:
    outside = outside_peers(arguments, ["tiktoken"], GPT2)
    results = []
    for workload, length, batches in workloads(data)[:4]:
        peers = {KERAS_HUB: contenders.keras_hub_gpt2(GPT2, length, batches)}
        peers |= {name: peer.contender(length, batches) for name, peer in outside.items()}
        results.append(at_fixed_length(workload, GPT2, length, batches, peers))
    report("GPT-2", results)


def auto(data: corpora.Corpora, arguments: Namespace) -> None:
    """Beside AutoTokenizer, padded to each batch's longest row, as most users pad."""
    for label, name in (("BERT", BERT), ("GPT-2", GPT2), ("T5", T5), ("Mistral", corpora.mistral())):
        results = []
        for workload, length, batches in workloads(data):
            field = {
                OURS: contenders.ours(name, length, batches, padding="longest"),
                REFERENCE: contenders.auto_tokenizer(name, length, batches, padding="longest"),
            }
            results.append(race(workload, field, field[REFERENCE].ids))
        report(f"{label}, padded to the longest row", results)


def main() -> None:
    parts = {part.__name__: part for part in (bert, gpt2, auto)}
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
