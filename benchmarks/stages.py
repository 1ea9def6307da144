"""Where a traced call spends its time. Each row does the work of the row above it, and more."""

from collections.abc import Callable
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import contenders
import tensorflow as tf
from contenders import Batch
from timing import medians, print_table

import tensorpiece as tp
from tensorpiece.common.graph import without_rare_branches
from tensorpiece.common.rows import Rows
from tensorpiece.tokenizer.text.sharding import in_halves
from tensorpiece.tokenizer.text.steps import ByTable
from tensorpiece.tokenizer.text.tokens import TEXTS, Wanted

Stages = dict[str, Callable[[tf.Tensor], Any]]


def table_of(pipeline: Any) -> Any:
    return [step for step in pipeline.steps if isinstance(step, ByTable)][-1].table


def op_count(function: Callable[[tf.Tensor], Any]) -> int:
    """The ops that the outputs depend on, but for constants and the branches that a small batch skips."""
    traced = tf.function(lambda texts: without_rare_branches(lambda: function(texts)), autograph=False)
    pending = [tensor.op for tensor in traced.get_concrete_function(TEXTS).outputs]
    seen = set()
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            pending += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return sum(op.type not in ("Const", "Identity", "Placeholder", "NoOp") for op in seen)


def wordpiece_stages(pipeline: Any) -> Stages:
    def kernels(texts: tf.Tensor) -> Rows:
        pieces = pipeline.model._text_kernel(table_of(pipeline).apply(texts))
        return Rows({"ids": pieces.indices}, pieces.splits)

    return {"WordPiece kernel": kernels, "The same in halves": lambda texts: in_halves(kernels, texts)}


def segment_stages(pipeline: Any) -> Stages:
    def segments(texts: tf.Tensor) -> tf.Tensor:
        return pipeline.model.segments(table_of(pipeline).apply(texts), Wanted()).strings

    return {
        "Splitting into segments": segments,
        "Looking up whole segments": lambda texts: pipeline.model.whole_segments(segments(texts)),
    }


def profile(name: str, length: int, batches: list[Batch], model_stages: Callable[[Any], Stages]) -> dict[str, str]:
    tokenizer = tp.Tokenizer.from_pretrained(
        name, max_length=length, padding="max_length", pad_token=contenders.reference(name).pad_token
    )
    encoder = tokenizer._runner.text
    stages: Stages = {
        "An empty call": tf.identity,
        "Normalizing kernel": table_of(encoder.pipeline).apply,
        **model_stages(encoder.pipeline),
        "All text stages": lambda texts: encoder.encode_texts(texts, tokenizer._options, None),
        "Truncation, template and padding": lambda texts: tokenizer(texts),
    }
    timers = {stage: contenders.in_graph(function, batches, None).timer for stage, function in stages.items()}
    cells = {stage: f"{seconds * 1e3:.2f} ms" for stage, seconds in medians(timers, rounds=21).items()}
    return cells | {"Ops in the text stages": str(op_count(lambda texts: encoder.pipeline(texts, Wanted())))}


def print_profiles(title: str, profiles: dict[str, dict[str, str]]) -> None:
    rows = [
        {"Up to and with": stage} | {label: cells[stage] for label, cells in profiles.items()}
        for stage in next(iter(profiles.values()))
    ]
    print_table(title, rows)


def main() -> None:
    data = corpora.load(corpora.argument_parser(__doc__).parse_args().data)
    print(corpora.machine())
    workloads = {
        "32 queries": (128, contenders.draw(data.queries, 32)),
        "32 paragraphs": (512, contenders.draw(data.paragraphs, 32)),
    }
    for name, stages in (
        (corpora.BERT, wordpiece_stages),
        (corpora.GPT2, segment_stages),
        (corpora.T5, segment_stages),
    ):
        print_profiles(name, {label: profile(name, *workload, stages) for label, workload in workloads.items()})


if __name__ == "__main__":
    main()
