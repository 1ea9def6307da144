"""Plain ops, which tokenize where there is no TF Text, against its kernels. It measures the CPU time of all threads."""

import time
from collections.abc import Callable
from unittest import mock

import corpora
import tensorflow as tf
from timing import Timer, medians, print_table

import tensorpiece as tp
from tensorpiece.common import internals


def cpu_timer(function: Callable[[tf.Tensor], object], texts: tf.Tensor) -> Timer:
    def run(calls: int) -> list[float]:
        start = time.process_time()
        for _ in range(calls):
            function(texts)
        return [(time.process_time() - start) / calls] if calls else []

    return run


def traced_tokenizer(name: str, has_tf_text: bool) -> Callable[[tf.Tensor], object]:
    import transformers

    reference = transformers.AutoTokenizer.from_pretrained(name)
    with mock.patch.object(internals, "HAS_TF_TEXT", has_tf_text):
        tokenizer = tp.Tokenizer.from_tokenizer(reference, padding=False, max_length=512)
    return tf.function(tokenizer).get_concrete_function(tf.TensorSpec([None], tf.string))


def tokenizing(data: corpora.Corpora) -> None:
    workloads = {
        "One query": data.queries[:1],
        "32 queries": data.queries[:32],
        "32 paragraphs": data.paragraphs[:32],
        "32 documents of 30 KB": data.documents(32, 30_000),
    }
    rows = {work: {"Workload": work} for work in workloads}
    for name in (corpora.BERT, corpora.GPT2, corpora.T5):
        routes = {"kernels": traced_tokenizer(name, True), "plain": traced_tokenizer(name, False)}
        for work, texts in workloads.items():
            batch = tf.constant(texts)
            assert routes["kernels"](batch)["input_ids"].to_list() == routes["plain"](batch)["input_ids"].to_list()
            seconds = medians({route: cpu_timer(function, batch) for route, function in routes.items()}, rounds=9)
            kernels, plain = seconds["kernels"] * 1e3, seconds["plain"] * 1e3
            rows[work][name] = f"{kernels:.2f} and {plain:.2f} ({plain / kernels:.1f} times)"
    print_table("Milliseconds of CPU for the kernels and for plain ops, truncated to 512 tokens", list(rows.values()))


if __name__ == "__main__":
    corpora.run_parts(__doc__, tokenizing)
