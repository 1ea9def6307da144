"""Joins a network's decoder to a search: from prompts as ids to new ids, in bounded memory and few shapes."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.rows import gather, lengths_of
from tensorpiece.generation.beam_search import beam_search
from tensorpiece.generation.problem import NO_TOKEN, Problem, Result, loop
from tensorpiece.generation.sampling import sample
from tensorpiece.generation.settings import Search
from tensorpiece.networks.backbone import Mode
from tensorpiece.networks.blocks.cache import Cache
from tensorpiece.networks.compiled import rounded_up
from tensorpiece.networks.decoder_steps import Decoder
from tensorpiece.tokenizer.sequence.padding import pad_rows

# Rows run a few at a time, so that their caches hold about this many tokens.
_TOKENS_AT_ONCE = 2**13
# A prompt goes into the cache this many columns at a time, which bounds attention's scores.
_COLUMNS_AT_ONCE = 256

# Under XLA there are at most 12 shapes. A decoder alone has 6 widths, each for one row and for several. With an encoder
# there are 4 widths of the source, each for one row and for several, and the encoder has 4 shapes of its own.
_ENCODER_SHAPES = 4
_SHORT_SOURCE = 96
_ROWS_OF_SHORT_SOURCES = 16
_ROWS = 8
_TARGET_WIDTHS = [64, 256, 1024]


class Rows(NamedTuple):
    """Each has an entry for each prompt."""

    ids: tf.RaggedTensor  # For a network with an encoder, the sources.
    limits: tf.Tensor
    minimums: tf.Tensor
    draws: tf.Tensor


class Generator:
    def __init__(
        self,
        decoder: Decoder,
        head: Callable[[tf.Tensor], tf.Tensor],
        search: Search,
        start_token: int | None,
        longest_row: int,
        compiled: bool,
    ) -> None:
        """`longest_row` is the most tokens in a source, or without an encoder, in a prompt and its new tokens."""
        self._decoder = decoder
        self._head = head
        self._search = search
        self._start_token = start_token
        self._compiled = compiled
        sizes = [32, _SHORT_SOURCE, 256] if decoder.has_encoder else [64, 128, 256, 1024, 4096]
        self._widths = [size for size in sizes if size < longest_row] + [longest_row]

    def __call__(self, rows: Rows, numbers: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """`[rows, steps]` new tokens with `NO_TOKEN` after them, and their counts."""
        count = tf.size(rows.limits)
        steps = tf.maximum(tf.reduce_max(rows.limits), 0)
        longest = tf.cast(tf.maximum(tf.reduce_max(rows.ids.row_lengths()), 1), tf.int32)
        size = tf.maximum(_TOKENS_AT_ONCE // (self._search.num_beams * (longest + steps)), 1)
        if self._compiled:
            size = self._compiled_row_count(count, longest)

        def run_part(start: tf.Tensor, tokens: tf.Tensor, counts: tf.Tensor) -> list[tf.Tensor]:
            part = Rows(*(values[start : start + size] for values in rows))
            new_tokens, new_counts = self._generate(part, dict(numbers), steps, size)
            return [start + size, tf.concat([tokens, new_tokens], 0), tf.concat([counts, new_counts], 0)]

        nothing = [tf.constant(0), tf.zeros([0, steps], tf.int32), tf.zeros([0], tf.int32)]
        shapes = [tf.TensorShape([]), tf.TensorShape([None, None]), tf.TensorShape([None])]
        _, tokens, counts = tf.while_loop(lambda start, *_: start < count, run_part, nothing, shapes, 1)
        return tokens, counts

    def _compiled_row_count(self, count: tf.Tensor, longest: tf.Tensor) -> tf.Tensor:
        """One, or a number that follows from the rounded width. Very long rows go one at a time."""
        several = tf.where((longest <= _SHORT_SOURCE) & self._decoder.has_encoder, _ROWS_OF_SHORT_SOURCES, _ROWS)
        return tf.where((count > 1) & (longest * _ROWS <= _TOKENS_AT_ONCE), several, 1)

    def _generate(
        self, rows: Rows, numbers: dict[str, tf.Tensor], steps: tf.Tensor, size: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        count = tf.size(rows.limits)
        splits = tf.cast(rows.ids.row_splits, tf.int32)
        longest = tf.reduce_max(lengths_of(splits))
        source: tuple[tf.Tensor, ...] = ()
        if self._decoder.has_encoder:
            source = self._encoded(pad_rows(rows.ids.values, splits, longest, NO_TOKEN, "right"), size)
            prompts = tf.fill([count, 1], self._start_token)
            width = rounded_up(1 + steps, _TARGET_WIDTHS) if self._compiled else 1 + steps
        else:
            prompts = pad_rows(rows.ids.values, splits, longest, NO_TOKEN, "left")
            width = rounded_up(longest + steps, self._widths) if self._compiled else longest + steps

        prompt_width = tf.shape(prompts)[1]
        problem = Problem(
            tokens=tf.pad(prompts, [[0, 0], [0, width - prompt_width]], constant_values=NO_TOKEN),
            prompt_width=prompt_width,
            limits=rows.limits,
            minimums=rows.minimums,
            draws=tf.pad(rows.draws, [[0, 0], [0, width - tf.shape(rows.draws)[1]]]),
            numbers=numbers,
        )
        if self._compiled:
            # The rows that round up the shape repeat the first, and have a limit of 0.
            numbered = tf.range(size)
            repeated = tf.where(numbered < count, numbered, 0)
            problem = problem._replace(
                tokens=gather(problem.tokens, repeated),
                limits=tf.pad(problem.limits, [[0, size - count]]),
                minimums=gather(problem.minimums, repeated),
                draws=gather(problem.draws, repeated),
            )
            result = self._compiled_solve(problem, tuple(gather(values, repeated) for values in source))
        else:
            result = self._solve(problem, source)
        return result.tokens[:count, prompt_width : prompt_width + steps], result.counts[:count]

    def _encoded(self, ids: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The encoder's states, and which of them are real."""
        if self._compiled:
            width = tf.shape(ids)[1]
            least = tf.where(tf.equal(size, _ROWS), _SHORT_SOURCE + 1, 1)  # Short sources have their own row count.
            ids = tf.pad(
                ids, [[0, 0], [0, rounded_up(tf.maximum(width, least), self._widths) - width]], constant_values=NO_TOKEN
            )
        is_real = ids > NO_TOKEN
        tokens = {"input_ids": ids, "attention_mask": tf.cast(is_real, tf.int32)}
        return self._decoder.encode(tokens, Mode(compiled=self._compiled), _ENCODER_SHAPES), is_real

    @functools.cached_property
    def _compiled_solve(self) -> Callable[..., Result]:
        return tf.function(self._solve, jit_compile=True, autograph=False)

    def _solve(self, problem: Problem, source: tuple[tf.Tensor, ...]) -> Result:
        starts = tf.argmax(tf.cast(problem.tokens > NO_TOKEN, tf.int32), 1, tf.int32)
        cache = self._decoder.empty_cache(starts, tf.shape(problem.tokens)[1], source)
        if not self._decoder.has_encoder:
            cache = self._with_prompts(cache, problem)

        def step(tokens: tf.Tensor, cache: Cache, index: tf.Tensor) -> tuple[tf.Tensor, Cache]:
            states, cache = self._decoder.step(tf.reshape(tokens, [-1, 1]), cache, index)
            return tf.cast(self._head(states), tf.float32), cache

        search = beam_search if self._search.num_beams > 1 else sample
        return search(step, cache, problem, self._search)

    def _with_prompts(self, cache: Cache, problem: Problem) -> Cache:
        """The cache with all but the prompts' last column, which is the first step's input."""
        end = problem.prompt_width - 1
        width = tf.shape(problem.tokens)[1]
        ids = tf.maximum(problem.tokens, 0)

        def add_columns(state: tuple[tf.Tensor, Cache]) -> tuple[tf.Tensor, Cache]:
            index, cache = state
            if self._compiled:
                # All slices have one size, so the last may run past the prompts. Later steps overwrite those columns.
                size = tf.minimum(tf.clip_by_value(width // 4, 16, _COLUMNS_AT_ONCE), width)
                index = tf.minimum(index, width - size)
                columns = tf.gather(ids, index + tf.range(size), axis=1)
            else:
                size = tf.minimum(end - index, _COLUMNS_AT_ONCE)
                columns = ids[:, index : index + size]
            return index + size, self._decoder.step(columns, cache, index)[1]

        return loop(lambda state: state[0] < end, add_columns, (tf.constant(0), cache))[1]
