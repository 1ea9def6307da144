"""The memory that a server and `fit` gain under oneDNN, which keeps something for each shape that it has seen."""

import itertools
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
from timing import in_new_process, megabytes, print_table

import tensorpiece as tp

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from serving import Served

# As on a server with many cores. The processes that measure inherit these.
os.environ |= {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_NUM_INTEROP_THREADS": "8"}
TOTALS = (40_000, 100_000, 200_000)
STEPS = 600


def serve(folder: str, queries: list[str], totals: tuple[int, ...]) -> list[dict[str, str]]:
    """Run in a new process. Each request has 1 to 64 queries."""
    export = Served(folder)
    for name, inputs in export.warmup_requests():
        export(name, **inputs)
    before = megabytes("VmRSS")
    draws = random.Random(0)
    rows = []
    count = 0
    start = time.perf_counter()
    for total in totals:
        while count < total:
            count += len(export(text=draws.sample(queries, draws.randint(1, 64)))["label"])
        figures = {
            "Megabytes added": megabytes("VmRSS") - before,
            "Texts a second": count / (time.perf_counter() - start),
        }
        rows.append({"Queries": f"{total:,}"} | {name: f"{figure:,.0f}" for name, figure in figures.items()})
    return rows


def server(data: corpora.Corpora) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tp.TextClassifier.from_pretrained(corpora.SMALL_BERT, labels=2).export(folder)
        print_table("The small BERT's export in a Session", in_new_process(serve, folder, data.queries, TOTALS))


def train(queries: list[str], labels: list[str]) -> dict[str, str]:
    """Run in a new process. It counts from the end of the first step."""
    model = tp.TextClassifier.from_pretrained(corpora.SMALL_BERT, labels=sorted(set(labels)))
    model.compile()
    model.fit(queries[:32], labels[:32], verbose=0)
    before = megabytes("VmRSS")
    texts, names = (list(itertools.islice(itertools.cycle(column), 32 * STEPS)) for column in (queries, labels))
    model.fit(texts, names, verbose=0)
    return {"Steps": str(STEPS), "Megabytes added": f"{megabytes('VmRSS') - before:,.0f}"}


def fit(data: corpora.Corpora) -> None:
    print_table("`fit` of the small BERT", [in_new_process(train, data.queries, data.labels)])


if __name__ == "__main__":
    corpora.run_parts(__doc__, server, fit)
