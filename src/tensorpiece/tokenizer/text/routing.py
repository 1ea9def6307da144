"""Sends a batch by the cheapest route for its size.

The routes for larger batches are traced once and never inlined, so that a small batch skips each as one op. They
follow each other, for the reason that `graph.branch` gives.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from tensorpiece.common.graph import checked, traced
from tensorpiece.common.rows import Rows
from tensorpiece.tokenizer.text.cutting import Cutter, Progress, Truncation
from tensorpiece.tokenizer.text.sharding import SMALL_BATCH_BYTES, in_chunks, in_halves, large_batch_bytes
from tensorpiece.tokenizer.text.tokens import TEXTS

Traced: TypeAlias = tf.types.experimental.ConcreteFunction
# A string's place in a flat batch -> the row of the user's input that it is from.
RowOf: TypeAlias = Callable[[tf.Tensor], tf.Tensor]
_BUDGET = tf.TensorSpec([], tf.int32)


class Limits(NamedTuple):
    text: int
    batch: int


class Router:
    """Tokenizes a small batch in one piece, a medium one in halves if there are `cores`, and a large one in chunks.

    A batch of 200 bytes needs only `tokenize`. One of 20,000 goes to `begin`, which cuts the texts if truncation will
    drop most of them, and tokenizes. `finish` runs if a cut is unproven, or if 300,000 bytes are left after cutting.
    """

    def __init__(self, tokenize: Traced, tokenize_cut: Traced, cutter: Cutter, limits: Limits, cores: int) -> None:
        """`tokenize_cut` may give `opens_word` too, which only the proof of a cut needs."""
        self._tokenize = tokenize
        self._tokenize_cut = tokenize_cut
        self._cutter = cutter
        self._limits = limits
        self._halve = cores > 1
        self._large_bytes = large_batch_bytes(cores)
        self._larger_routes = cache(self._trace_larger_routes)

    def __call__(self, texts: tf.Tensor, truncation: Truncation | None, row_of: RowOf) -> Rows:
        # Not within a route: tf.data runs a plain `map` in parallel only if no function that it calls has an Assert.
        allowed = partial(within_limits, self._limits, texts, row_of)
        sizes = _sizes(texts)
        is_small = tf.reduce_sum(sizes) <= min(SMALL_BATCH_BYTES if self._halve else self._large_bytes, *self._limits)
        if truncation is None:
            (larger,) = self._larger_routes(None)
            return tf.cond(is_small, lambda: self._tokenize(texts), lambda: larger(allowed()))
        if not self._halve:
            is_small &= ~self._cutter.is_worthwhile(sizes, truncation)
        begin, finish = self._larger_routes(truncation._replace(budget=None))
        progress = tf.cond(
            is_small, lambda: self._finished(self._tokenize(texts)), lambda: begin(allowed(), truncation.budget)
        )
        return tf.cond(
            progress.is_unfinished(), lambda: finish(texts, truncation.budget, progress), lambda: progress.tokens
        )

    def _finished(self, tokens: Rows) -> Progress:
        nothing = tf.zeros([0], tf.int32)
        unused = dict.fromkeys(self._tokenize_cut.structured_outputs.fields, nothing)
        return Progress(Rows(unused | tokens.fields, tokens.splits), nothing)

    def _trace_larger_routes(self, truncation: Truncation | None) -> tuple[Callable[..., Any], ...]:
        at_once = partial(in_halves, self._tokenize_cut) if self._halve else self._tokenize_cut
        chunks = partial(in_chunks, self._tokenize_cut, self._large_bytes // (4 if self._halve else 2))

        def uncut(texts: tf.Tensor) -> Rows:
            fits = tf.reduce_sum(tf.strings.length(texts)) <= self._large_bytes
            return tf.cond(fits, lambda: at_once(texts), lambda: chunks(texts))

        if truncation is None:
            return (traced(uncut if self._halve else chunks, TEXTS, inline=False),)

        def begin(texts: tf.Tensor, budget: tf.Tensor) -> Progress:
            return self._cutter.first_attempt(at_once, texts, truncation._replace(budget=budget), self._large_bytes)

        def finish(texts: tf.Tensor, budget: tf.Tensor, progress: Progress) -> Rows:
            return self._cutter.finish(chunks, texts, truncation._replace(budget=budget), progress)

        traced_begin = traced(begin, TEXTS, _BUDGET, inline=False)
        progress_type = tf.nest.map_structure(tf.TensorSpec.from_tensor, traced_begin.structured_outputs)
        return traced_begin, traced(finish, TEXTS, _BUDGET, progress_type, inline=False)


def _sizes(texts: tf.Tensor) -> tf.Tensor:
    # A text of 2 GiB or more has a negative length in int32.
    return tf.cast(tf.bitcast(tf.strings.length(texts), tf.uint32), tf.int64)


def _text_problem(limit: int) -> str:
    return f"A text is longer than max_text_bytes={limit}. Split it, or raise that option."


def _batch_problem(limit: int) -> str:
    return f"The batch is larger than max_batch_bytes={limit}. Use smaller batches, or raise that option."


def _within_text_limit(limit: int, texts: tf.Tensor, row_of: RowOf) -> tf.Tensor:
    sizes = tf.pad(_sizes(texts), [[0, 1]])  # `argmax` needs one.
    longest = tf.argmax(sizes, output_type=tf.int32)
    size = tf.reduce_max(sizes)
    return checked(texts, size <= limit, f"{_text_problem(limit)} Its row and its bytes:", row_of(longest), size)


def within_limits(limits: Limits, texts: tf.Tensor, row_of: RowOf = tf.identity) -> tf.Tensor:
    sizes = _sizes(texts)
    texts = _within_text_limit(limits.text, texts, row_of)
    return checked(texts, tf.reduce_sum(sizes) <= limits.batch, _batch_problem(limits.batch))


def sizes_within_limits(limits: Limits, sizes: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """`value`, if texts with these sizes in bytes are allowed."""
    value = checked(value, tf.reduce_max(sizes) <= limits.text, _text_problem(limits.text))
    return checked(value, tf.reduce_sum(sizes) <= limits.batch, _batch_problem(limits.batch))
