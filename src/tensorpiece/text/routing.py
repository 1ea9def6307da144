"""Sends a batch by the cheapest route for its size.

The routes for larger batches are traced once and never inlined, so that a small batch skips each as one op. They
follow each other, for the reason that `graph.branch` gives.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import tensorflow as tf

from tensorpiece.graph import checked, traced
from tensorpiece.rows import Rows
from tensorpiece.text.cutting import Cutter, Progress, Truncation
from tensorpiece.text.sharding import CHUNK_BYTES, SMALL_BATCH_BYTES, in_chunks, in_halves
from tensorpiece.text.tokens import TEXTS

_BUDGET = tf.TensorSpec([], tf.int32)


class Limits(NamedTuple):
    text: int
    batch: int


class Router:
    """Tokenizes a small batch in one piece, and with `halve` a medium one in halves. A large one is first checked.

    With 200 bytes in all, the route is 0, and with 20,000 it is 1. With 20,000 of which truncation will drop most, or
    with 300,000, it is 2: `begin` cuts and tokenizes, and `finish` runs only if some cut is unproven.
    """

    def __init__(
        self, tokenize: tf.types.experimental.ConcreteFunction, cutter: Cutter, limits: Limits, halve: bool
    ) -> None:
        self._tokenize, self._cutter, self._limits = tokenize, cutter, limits
        self._medium = traced(partial(in_halves, tokenize), TEXTS, inline=False) if halve else tokenize
        self._large_routes = cache(self._trace_large_routes)

    def __call__(self, texts: tf.Tensor, truncation: Truncation | None) -> Rows:
        sizes = _sizes(texts)
        bounds = [min(most_bytes, *self._limits) + 0.5 for most_bytes in (SMALL_BATCH_BYTES, CHUNK_BYTES)]
        route = tf.raw_ops.Bucketize(input=tf.reduce_sum(sizes), boundaries=bounds)
        uncut = [partial(self._tokenize, texts), partial(self._medium, texts)]
        if truncation is None:
            (large,) = self._large_routes(None)
            return tf.switch_case(route, [*uncut, partial(large, texts)])
        begin, finish = self._large_routes(truncation._replace(budget=None))
        # Long texts send a medium batch on to the last route, which also takes any higher number.
        route *= tf.where(self._cutter.is_worthwhile(sizes, truncation), 2, 1)
        finished = [lambda tokenize=tokenize: Progress(tokenize(), tf.zeros([0], tf.int32)) for tokenize in uncut]
        progress = tf.switch_case(route, [*finished, lambda: begin(texts, truncation.budget)])
        return tf.cond(
            progress.is_unfinished(), lambda: finish(texts, truncation.budget, progress), lambda: progress.tokens
        )

    def _trace_large_routes(self, truncation: Truncation | None) -> tuple[Callable[..., Any], ...]:
        halves, chunks = partial(in_halves, self._tokenize), partial(in_chunks, self._tokenize)
        if truncation is None:
            return (traced(lambda texts: chunks(_within(self._limits, texts)), TEXTS, inline=False),)

        def begin(texts: tf.Tensor, budget: tf.Tensor) -> Progress:
            allowed = _within(self._limits, texts)
            return self._cutter.first_attempt(halves, allowed, truncation._replace(budget=budget), CHUNK_BYTES)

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
