"""Sends a batch by the cheapest route for its size.

The routes for larger batches are traced once and never inlined, so that a small batch skips each as one op. They
follow each other, for the reason that `graph.branch` gives.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from tensorpiece.graph import checked, traced
from tensorpiece.rows import Rows
from tensorpiece.text.cutting import Cutter, Progress, Truncation
from tensorpiece.text.sharding import SMALL_BATCH_BYTES, in_chunks, in_halves, large_batch_bytes
from tensorpiece.text.tokens import TEXTS

Traced: TypeAlias = tf.types.experimental.ConcreteFunction
_BUDGET = tf.TensorSpec([], tf.int32)


class Limits(NamedTuple):
    text: int
    batch: int


class Router:
    """Tokenizes a small batch in one piece, a medium one in halves if there are `cores`, and a large one in chunks.

    With 200 bytes in all the route is the first, and with 20,000 the second. With 20,000 of which truncation will drop
    most, or with 300,000, it is the last: `begin` cuts and tokenizes, and `finish` runs if some cut is unproven.
    """

    def __init__(self, tokenize: Traced, tokenize_cut: Traced, cutter: Cutter, limits: Limits, cores: int) -> None:
        """`tokenize_cut` may give `opens_word` too, which only the proof of a cut needs."""
        self._tokenize, self._tokenize_cut, self._cutter, self._limits = tokenize, tokenize_cut, cutter, limits
        self._halve, self._large_bytes = cores > 1, large_batch_bytes(cores)
        # Two routes call one trace, since each copy of the pipeline adds to the wait for a first batch.
        self._halves = cache(lambda tokenize: traced(partial(in_halves, tokenize), TEXTS, inline=False))
        self._large_routes = cache(self._trace_large_routes)

    def __call__(self, texts: tf.Tensor, truncation: Truncation | None) -> Rows:
        sizes = _sizes(texts)
        most_bytes = [SMALL_BATCH_BYTES, self._large_bytes] if self._halve else [self._large_bytes]
        bounds = [min(most, *self._limits) + 0.5 for most in most_bytes]
        route = tf.raw_ops.Bucketize(input=tf.reduce_sum(sizes), boundaries=bounds)
        uncut = [partial(self._tokenize, texts)]
        if self._halve:
            uncut.append(partial(self._halves(self._tokenize), texts))
        if truncation is None:
            (large,) = self._large_routes(None)
            return tf.switch_case(route, [*uncut, partial(large, texts)])
        begin, finish = self._large_routes(truncation._replace(budget=None))
        route = tf.where(self._cutter.is_worthwhile(sizes, truncation), len(uncut), route)
        finished = [lambda tokenize=tokenize: self._finished(tokenize()) for tokenize in uncut]
        progress = tf.switch_case(route, [*finished, lambda: begin(texts, truncation.budget)])
        return tf.cond(
            progress.is_unfinished(), lambda: finish(texts, truncation.budget, progress), lambda: progress.tokens
        )

    def _finished(self, tokens: Rows) -> Progress:
        nothing = tf.zeros([0], tf.int32)
        unused = dict.fromkeys(self._tokenize_cut.structured_outputs.fields, nothing)
        return Progress(Rows(unused | tokens.fields, tokens.splits), nothing)

    def _trace_large_routes(self, truncation: Truncation | None) -> tuple[Callable[..., Any], ...]:
        # A chunk isn't halved: the loops around it are the deepest nest of calls already.
        chunks = partial(in_chunks, self._tokenize_cut, self._large_bytes // (4 if self._halve else 2))
        if truncation is None:
            return (traced(lambda texts: chunks(_within(self._limits, texts)), TEXTS, inline=False),)

        def begin(texts: tf.Tensor, budget: tf.Tensor) -> Progress:
            allowed = _within(self._limits, texts)
            at_once = self._halves(self._tokenize_cut) if self._halve else self._tokenize_cut
            return self._cutter.first_attempt(at_once, allowed, truncation._replace(budget=budget), self._large_bytes)

        def finish(texts: tf.Tensor, budget: tf.Tensor, progress: Progress) -> Rows:
            return self._cutter.finish(chunks, texts, truncation._replace(budget=budget), progress)

        traced_begin = traced(begin, TEXTS, _BUDGET, inline=False)
        progress_type = tf.nest.map_structure(tf.TensorSpec.from_tensor, traced_begin.structured_outputs)
        return traced_begin, traced(finish, TEXTS, _BUDGET, progress_type, inline=False)


def _sizes(texts: tf.Tensor) -> tf.Tensor:
    # A text of 2 GiB or more has a negative length in int32.
    return tf.cast(tf.bitcast(tf.strings.length(texts), tf.uint32), tf.int64)


def _within(limits: Limits, texts: tf.Tensor) -> tf.Tensor:
    sizes = _sizes(texts)
    texts = checked(
        texts,
        tf.reduce_max(sizes) <= limits.text,
        f"A text is longer than max_text_bytes={limits.text}. Split it, or raise that option.",
    )
    return checked(
        texts,
        tf.reduce_sum(sizes) <= limits.batch,
        f"The batch is larger than max_batch_bytes={limits.batch}. Use smaller batches, or raise that option.",
    )
