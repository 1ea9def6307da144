"""Strings to ragged tokens, by the cheapest route for the size of the batch."""

import functools
from typing import NamedTuple

import tensorflow as tf

from tensorpiece.graph import branch, checked, out_of_line, traced
from tensorpiece.options import Options
from tensorpiece.rows import Rows, row_ids, take
from tensorpiece.spec import Spec
from tensorpiece.text.cutting import Cutter, Need
from tensorpiece.text.pipeline import Pipeline
from tensorpiece.text.sharding import CHUNK_BYTES, SMALL_BATCH_BYTES, in_chunks, in_halves
from tensorpiece.text.tokens import TEXTS


class _Limits(NamedTuple):
    text: int
    batch: int


class TextEncoder:
    def __init__(self, spec: Spec) -> None:
        self._pipeline = Pipeline(spec)
        self._cutter = Cutter(spec, self._pipeline)
        # Most options don't reach the text stages, so their traces are shared.
        self._traced_pipeline = functools.cache(
            lambda request: traced(lambda texts: self._pipeline(texts, *request), TEXTS)
        )
        self._traced_route = functools.cache(
            lambda *settings: traced(functools.partial(self._route, *settings), TEXTS, tf.TensorSpec([], tf.int32))
        )

    def encode_texts(self, texts: tf.Tensor, options: Options, need: Need | None) -> Rows:
        """Rows with `ids`, and `word_ids` and `offsets` if the options ask. `need` allows cutting long texts."""
        counts_from_start = options.return_word_ids or options.return_offsets_mapping
        if not self._cutter.reach_is_bounded or (need and need.side == "left" and counts_from_start):
            need = None
        tokens = self._tokenize(texts, options, options.return_word_ids, need)
        if not options.return_word_ids:
            return tokens
        words = tf.cumsum(tokens.fields["opens_word"])
        word_ids = words - take(words, take(tokens.splits, row_ids(tokens.splits)))
        return Rows(tokens.fields | {"word_ids": word_ids}, tokens.splits)

    def encode_words(self, words: tf.Tensor, word_splits: tf.Tensor, options: Options) -> Rows:
        """The same for texts that are split into words. Each word is tokenized alone."""
        tokens = self._tokenize(words, options, False, None)
        if options.return_word_ids:
            positions = tf.range(tf.size(words)) - take(word_splits, row_ids(word_splits))
            tokens.fields["word_ids"] = take(positions, row_ids(tokens.splits))
        return Rows(tokens.fields, take(tokens.splits, word_splits))

    def _tokenize(self, texts: tf.Tensor, options: Options, words: bool, need: Need | None) -> Rows:
        request = (
            options.split_special_tokens,
            words,
            options.offset_unit if options.return_offsets_mapping else None,
        )
        limits = _Limits(options.max_text_bytes, options.max_batch_bytes)
        route = self._traced_route(request, limits, need and need._replace(budget=None))
        return route(texts, need.budget if need else tf.constant(0))

    def _route(self, request: tuple, limits: _Limits, need: Need | None, texts: tf.Tensor, budget: tf.Tensor) -> Rows:
        tokenize = self._traced_pipeline(request)
        need = need and need._replace(budget=budget)
        sizes = tf.strings.length(texts)
        # A text of 2 GiB or more has a negative length in int32.
        wide_sizes = tf.cast(tf.bitcast(sizes, tf.uint32), tf.int64)
        total = tf.reduce_sum(wide_sizes)

        def any_size(parts: tf.Tensor) -> Rows:
            is_large = tf.reduce_sum(tf.strings.length(parts)) > CHUNK_BYTES
            return branch(is_large, lambda: in_chunks(tokenize, parts), lambda: in_halves(tokenize, parts))

        def large() -> Rows:
            allowed = _within_limits(texts, wide_sizes, limits)
            if need is None:
                return in_chunks(tokenize, allowed)
            return self._cutter.tokenize_enough(traced(any_size, TEXTS), allowed, need)

        def medium() -> Rows:
            is_large = total > min(CHUNK_BYTES, *limits)
            if need:
                is_large |= self._cutter.has_long_text(sizes, need)
            return branch(is_large, large, out_of_line(lambda: in_halves(tokenize, texts)))

        return tf.cond(total > min(SMALL_BATCH_BYTES, *limits), medium, lambda: tokenize(texts))


def _within_limits(texts: tf.Tensor, sizes: tf.Tensor, limits: _Limits) -> tf.Tensor:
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
