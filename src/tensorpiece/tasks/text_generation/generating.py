"""Joins a network's decoder to a search: from prompts as ids to new ids, in bounded memory and few shapes."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.graph import checked
from tensorpiece.common.rows import gather, lengths_of
from tensorpiece.generation.beam_search import Beams
from tensorpiece.generation.problem import NO_TOKEN, Problem, is_among, search_loop, with_width
from tensorpiece.generation.sampling import Sampling
from tensorpiece.generation.settings import Search
from tensorpiece.generation.stop_strings import StopStrings
from tensorpiece.networks.backbone import Mode
from tensorpiece.networks.blocks.cache import Cache, KeyValues
from tensorpiece.networks.compiled import rounded_up
from tensorpiece.networks.decoder_steps import DecoderSteps
from tensorpiece.tasks.inference import MOST_ROWS, longest_from
from tensorpiece.tasks.serving import NAN_PROBLEM
from tensorpiece.tasks.text_generation.shapes import Shapes
from tensorpiece.tokenizer.sequence.padding import pad_rows

# Rows run a few at a time, so that their caches hold about this many tokens.
_TOKENS_AT_ONCE = 2**13
# A prompt goes into the cache this many columns at a time, which bounds attention's scores.
_COLUMNS_AT_ONCE = 256
# A compiled search starts with room for this many new tokens, and gets more only when it has used them.
_FIRST_ROOM = 32

State = Beams | Sampling
Layers = tuple[KeyValues, ...]
Source = tuple[tf.Tensor, ...]  # Empty, or an encoder's states and which of them are real.


class PromptRows(NamedTuple):
    """Each has an entry for each prompt. `Problem` says what they mean."""

    ids: tf.RaggedTensor  # For a network with an encoder, the sources.
    limits: tf.Tensor
    minimums: tf.Tensor
    draws: tf.Tensor
    temperatures: tf.Tensor
    top_ps: tf.Tensor


class Generated(NamedTuple):
    tokens: tf.Tensor  # `[rows, steps]`: the new ones, with `NO_TOKEN` after them.
    counts: tf.Tensor
    has_stop_string: tf.Tensor


class Generator:
    def __init__(
        self,
        decoder: DecoderSteps,
        head: Callable[[tf.Tensor], tf.Tensor],
        search: Search,
        stop_strings: StopStrings | None,
        start_token: int | None,
        shapes: Shapes | None,
    ) -> None:
        """With `shapes`, it runs under XLA."""
        self._decoder = decoder
        self._head = head
        self._search = search
        self._state_class = Beams if search.num_beams > 1 else Sampling
        self._stop_strings = stop_strings
        self._start_token = start_token
        self._shapes = shapes

    def __call__(self, rows: PromptRows, numbers: Mapping[str, tf.Tensor]) -> Generated:
        count = tf.size(rows.limits)
        steps = tf.maximum(tf.reduce_max(rows.limits), 0)
        lengths = tf.cast(rows.ids.row_lengths(), tf.int32)

        def run_part(state: tuple[tf.Tensor, Generated]) -> tuple[tf.Tensor, Generated]:
            start, done = state
            longest = longest_from(lengths, start)
            if self._shapes is None:
                size = tf.clip_by_value(_TOKENS_AT_ONCE // (self._search.num_beams * (longest + steps)), 1, MOST_ROWS)
            else:
                size = self._shapes.row_count(count, longest)
            part = PromptRows(*(values[start : start + size] for values in rows))
            new = self._generate(part, dict(numbers), steps, size)
            return start + size, Generated(*(tf.concat(both, 0) for both in zip(done, new, strict=True)))

        nothing = Generated(tf.zeros([0, steps], tf.int32), tf.zeros([0], tf.int32), tf.zeros([0], tf.bool))
        return search_loop(lambda state: state[0] < count, run_part, (tf.constant(0), nothing))[1]

    def run_on_zeros(
        self, numbers: Mapping[str, tf.Tensor], rows: tf.Tensor, width: tf.Tensor, source_width: tf.Tensor
    ) -> tf.Tensor:
        """Compiles the search for this shape. It has no open row, so it makes no step."""
        integers = tf.zeros([rows], tf.int32)
        floats = tf.ones([rows])
        tokens = tf.zeros([rows, width], tf.int32)
        problem = Problem(
            tokens, tf.ones_like(rows), integers, integers, tf.zeros([rows, width]), floats, floats, dict(numbers)
        )
        source: Source = ()
        if self._decoder.has_encoder:
            source = (tf.zeros([rows, source_width, self._decoder.width]), tf.ones([rows, source_width], tf.bool))
        state, layers = self._start(problem)
        return self._compiled_stage(problem, source, state, layers, width)[0].tokens

    def _generate(
        self, rows: PromptRows, numbers: dict[str, tf.Tensor], steps: tf.Tensor, size: tf.Tensor
    ) -> Generated:
        count = tf.size(rows.limits)
        splits = tf.cast(rows.ids.row_splits, tf.int32)
        longest = tf.reduce_max(lengths_of(splits))
        source: Source = ()
        if self._decoder.has_encoder:
            source = self._encoded(pad_rows(rows.ids.values, splits, longest, NO_TOKEN, "right"), size)
            prompts = tf.fill([count, 1], self._start_token)
        else:
            prompts = pad_rows(rows.ids.values, splits, longest, NO_TOKEN, "left")
        prompt_width = tf.shape(prompts)[1]
        problem = Problem(prompts, prompt_width, *rows[1:], numbers)
        if self._shapes is None:
            problem = problem.with_width(prompt_width + steps)
            state, _ = self._advanced(problem, source, *self._start(problem))
        else:
            state = self._in_stages(problem, source, size, self._shapes.cache_widths)

        tokens, counts = (values[:count] for values in state.result())
        counts = checked(counts, ~state.saw_nan, NAN_PROBLEM)
        has_stop_string = tf.zeros([count], tf.bool)
        if self._stop_strings is not None:
            has_stop_string = self._stop_strings.end_at(tokens, prompt_width + counts - 1)
        return Generated(with_width(tokens[:, prompt_width:], steps), counts, has_stop_string)

    def _encoded(self, ids: tf.Tensor, size: tf.Tensor) -> Source:
        chunk_sizes: tuple[int, ...] = ()
        if self._shapes is not None:
            chunk_sizes = self._shapes.chunk_sizes
            width = tf.maximum(tf.shape(ids)[1], self._shapes.least_source_width(size))
            ids = with_width(ids, rounded_up(width, self._shapes.source_widths))
        is_real = ids > NO_TOKEN
        tokens = {"input_ids": ids, "attention_mask": tf.cast(is_real, tf.int32)}
        return self._decoder.encode(tokens, Mode(compiled=self._shapes is not None), chunk_sizes), is_real

    def _start(self, problem: Problem) -> tuple[State, Layers]:
        layers = self._decoder.empty_layers(tf.size(problem.limits) * self._search.num_beams)
        return self._state_class.start(problem, self._search), layers

    def _in_stages(self, problem: Problem, source: Source, size: tf.Tensor, widths: list[int]) -> State:
        """Runs the compiled search until its cache is full, moves it into the next wider one, and so on."""
        # The rows that round up the shape repeat the first, and have a limit of 0.
        is_real = tf.range(size) < tf.size(problem.limits)
        repeated = tf.where(is_real, tf.range(size), 0)
        problem, source = tf.nest.map_structure(
            lambda values: gather(values, repeated) if values.shape.rank else values, (problem, source)
        )
        problem = problem._replace(limits=tf.where(is_real, problem.limits, 0))

        def run_stage(stage: tuple[tf.Tensor, State, Layers]) -> tuple[tf.Tensor, State, Layers]:
            needed, state, layers = stage
            width = rounded_up(needed, widths)
            return width + 1, *self._compiled_stage(problem, source, state, layers, width)

        first = problem.prompt_width + tf.minimum(tf.reduce_max(problem.limits), _FIRST_ROOM)
        return search_loop(lambda stage: tf.reduce_any(stage[1].is_open), run_stage, (first, *self._start(problem)))[1]

    def _compiled_stage(
        self, problem: Problem, source: Source, state: State, layers: Layers, width: tf.Tensor
    ) -> tuple[State, Layers]:
        inputs = (
            problem.with_width(width),
            source,
            state.with_width(width),
            tuple(each.with_width(width) for each in layers),
        )
        # With open shapes, the warm-up and the requests call the same trace, and so share what XLA has compiled.
        specs = tf.nest.map_structure(lambda each: tf.TensorSpec([None] * each.shape.rank, each.dtype), inputs)
        return self._compiled_advanced.get_concrete_function(*specs)(*inputs)

    @functools.cached_property
    def _compiled_advanced(self) -> tf.types.experimental.PolymorphicFunction:
        return tf.function(self._advanced, jit_compile=True, autograph=False)

    def _advanced(self, problem: Problem, source: Source, state: State, layers: Layers) -> tuple[State, Layers]:
        """`layers` has a row for each beam. Before the first step, it gets the prompts."""
        beams = self._search.num_beams
        starts = tf.argmax(tf.cast(problem.tokens > NO_TOKEN, tf.int32), 1, tf.int32)
        is_first = tf.equal(state.step, 0)
        cache = self._decoder.cache(tf.nest.map_structure(lambda values: values[::beams], layers), starts, source)
        if not self._decoder.has_encoder:
            cache = self._with_prompts(cache, problem.tokens, tf.where(is_first, problem.prompt_width - 1, 0))
        if beams > 1:
            cache = cache.select(tf.range(tf.size(starts) * beams) // beams)
        if beams > 1 and self._shapes is not None:
            kept = tf.nest.map_structure(lambda new, old: tf.where(is_first, new, old), cache.layers, layers)
            cache = cache._replace(layers=kept)

        def step(tokens: tf.Tensor, cache: Cache, index: tf.Tensor) -> tuple[tf.Tensor, Cache]:
            states, cache = self._decoder.step(tf.reshape(tokens, [-1, 1]), cache, index)
            return tf.cast(self._head(states), tf.float32), cache

        state, cache = state.advanced(step, cache, problem, self._search, self._ends)
        return state, cache.layers

    def _ends(self, tokens: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
        is_end = is_among(tf.gather(tokens, column, axis=-1), self._search.end_tokens)
        return is_end if self._stop_strings is None else is_end | self._stop_strings.end_at(tokens, column)

    def _with_prompts(self, cache: Cache, tokens: tf.Tensor, end: tf.Tensor) -> Cache:
        """The cache with the columns before `end`. The prompts' last column is the first step's input."""
        width = tf.shape(tokens)[1]
        ids = tf.maximum(tokens, 0)

        def add_columns(state: tuple[tf.Tensor, Cache]) -> tuple[tf.Tensor, Cache]:
            index, cache = state
            if self._shapes is not None:
                # All slices have one size, so the last may run past the prompts. Later steps overwrite those columns.
                size = tf.minimum(tf.clip_by_value(width // 4, 16, _COLUMNS_AT_ONCE), width)
                index = tf.minimum(index, width - size)
                columns = tf.gather(ids, index + tf.range(size), axis=1)
            else:
                size = tf.minimum(end - index, _COLUMNS_AT_ONCE)
                columns = ids[:, index : index + size]
            return index + size, self._decoder.step(columns, cache, index)[1]

        return search_loop(lambda state: state[0] < end, add_columns, (tf.constant(0), cache))[1]
