"""Tokenizes the parts of a batch as independent ops, since each kernel runs on one thread."""

import os

import tensorflow as tf

from tensorpiece.common.graph import concat_loop
from tensorpiece.common.internals import is_in_parallel_map
from tensorpiece.common.rows import Rows, concat_rows, lengths_of, totals_before
from tensorpiece.tokenizer.text.tokens import Tokenize

# Below this, waking a second thread costs more than it saves.
SMALL_BATCH_BYTES = 6000
# As many of these run as there are threads, so a graph runs on any machine, whichever it was traced on.
_CHUNKS_AT_ONCE = 16


def free_cores() -> int:
    """The cores that one batch may use. A `Dataset.map` keeps the others busy, unless it is told to make one call."""
    if is_in_parallel_map():
        return 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, max(tf.config.threading.get_inter_op_parallelism_threads(), 0) or allowed)


def large_batch_bytes(cores: int) -> int:
    """A larger batch goes in chunks: from 128 KiB for two cores, down to 32 KiB for eight.

    That bounds the memory too, as the kernels need hundreds of bytes for each byte of text.
    """
    return 2**18 // min(max(cores, 2), 8)


def in_halves(tokenize: Tokenize, texts: tf.Tensor) -> Rows:
    sizes = tf.strings.length(texts)
    middles = tf.cumsum(sizes) * 2 - sizes
    first_count = tf.searchsorted(middles, tf.reduce_sum(sizes, keepdims=True))[0]
    # Not tf.split: Grappler makes a cycle of one that feeds stateful functions.
    return concat_rows(tokenize(texts[:first_count]), tokenize(texts[first_count:]))


def in_chunks(tokenize: tf.types.experimental.ConcreteFunction, chunk_bytes: int, texts: tf.Tensor) -> Rows:
    chunk_of_text = tf.cumsum(tf.strings.length(texts), exclusive=True) // chunk_bytes
    chunks, chunk_of_text = tf.unique(chunk_of_text)
    count = tf.maximum(tf.size(chunks), 1)
    bounds = tf.searchsorted(chunk_of_text, tf.range(count + 1))

    def tokenize_chunk(index: tf.Tensor) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        tokens = tokenize(texts[bounds[index] : bounds[index + 1]])
        return index + 1, tokens.fields | {"lengths": lengths_of(tokens.splits)}

    fields = concat_loop(lambda index: index < count, tokenize_chunk, tf.constant(0), _CHUNKS_AT_ONCE)
    return Rows(fields, totals_before(fields.pop("lengths")))
