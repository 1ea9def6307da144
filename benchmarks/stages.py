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
from tensorpiece.rows import Rows
from tensorpiece.text.sharding import in_halves
from tensorpiece.text.tokens import Wanted

Stages = dict[str, Callable[[tf.Tensor], Any]]


def wordpiece_stages(pipeline: Any) -> Stages:
    def kernels(texts: tf.Tensor) -> Rows:
        pieces = pipeline.model._text_kernel(pipeline.steps[-1].table.apply(texts))
        return Rows({"ids": pieces.indices}, pieces.splits)

    return {"WordPiece kernel": kernels, "The same in halves": lambda texts: in_halves(kernels, texts)}


def unigram_stages(pipeline: Any) -> Stages:
    def segments(texts: tf.Tensor) -> tf.Tensor:
        return pipeline.model.segments(pipeline.steps[-1].table.apply(texts), Wanted()).strings

    return {
        "Splitting into segments": segments,
        "Looking up whole segments": lambda texts: pipeline.model.whole_segments(segments(texts)),
    }


def profile(name: str, length: int, batches: list[Batch], model_stages: Callable[[Any], Stages]) -> dict[str, float]:
    tokenizer = tp.Tokenizer.from_pretrained(name, max_length=length, padding="max_length")
    encoder = tokenizer._runner.text
    stages: Stages = {
        "An empty call": tf.identity,
        "Normalizing kernel": encoder.pipeline.steps[-1].table.apply,
        **model_stages(encoder.pipeline),
        "All text stages": lambda texts: encoder.encode_texts(texts, tokenizer._options, None),
        "Truncation, template and padding": tokenizer,
    }
    return medians({stage: contenders.in_graph(function, batches, None).timer for stage, function in stages.items()})


def print_profiles(title: str, profiles: dict[str, dict[str, float]]) -> None:
    rows = [
        {"Up to and with": stage} | {label: f"{seconds[stage] * 1e3:.2f} ms" for label, seconds in profiles.items()}
        for stage in next(iter(profiles.values()))
    ]
    print_table(title, rows)


def main() -> None:
    data = corpora.load(corpora.argument_parser(__doc__).parse_args().data)
    print(corpora.machine())
    paragraphs = contenders.draw(data.paragraphs, 32)
    workloads = {
        "32 queries": (128, contenders.draw(data.queries, 32)),
        "32 paragraphs": (512, paragraphs),
        "256 texts": (512, contenders.draw(data.multilingual, 256)),
    }
    profiles = {label: profile(corpora.BERT, *workload, wordpiece_stages) for label, workload in workloads.items()}
    print_profiles(corpora.BERT, profiles)
    print_profiles(corpora.T5, {"32 paragraphs": profile(corpora.T5, 512, paragraphs, unigram_stages)})


if __name__ == "__main__":
    main()
