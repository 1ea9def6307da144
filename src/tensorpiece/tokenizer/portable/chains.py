"""Loops that work on all positions of a batch at once."""

from collections.abc import Callable

import tensorflow as tf

from tensorpiece.common.graph import checked, loop
from tensorpiece.common.rows import gather, totals_before, true_indices

State = list[tf.Tensor]
# The most characters for Unigram, or bytes for BPE, that take turns of one loop. The cost of each grows with them.
LONGEST_RUN = 2**14
_TURNS_IN_A_ROUND = 64


def repeat(condition: Callable[..., tf.Tensor], step: Callable[..., State], state: State) -> State:
    """A loop whose tensors may change in size."""
    shapes = [tf.TensorShape([None] * each.shape.rank) for each in state]
    return loop(lambda each: condition(*each), lambda each: step(*each), state, shapes)


def reached(seeds: tf.Tensor, jumps: tf.Tensor) -> tf.Tensor:
    """Whether each position lies on a chain from one of the `seeds`. A jump to the number of positions ends a chain.

    Each turn doubles the jumps. From the seed 0, the jumps `1 2 3 4` reach `1`. As `2 3 4 4`, they then reach `2 3`.
    """
    count = tf.size(jumps)
    jumps = tf.concat([jumps, [count]], 0)

    def extend(found: tf.Tensor, targets: tf.Tensor, jumps: tf.Tensor) -> State:
        found = tf.concat([found, gather(targets, true_indices(targets < count))], 0)
        jumps = gather(jumps, jumps)
        return [found, gather(jumps, found), jumps]

    start = [seeds, gather(jumps, seeds), jumps]
    found, _, _ = repeat(lambda _, targets, __: tf.reduce_min(targets) < count, extend, start)
    return tf.scatter_nd(tf.expand_dims(found, 1), tf.ones_like(found), [count]) > 0


def leftmost(lengths: tf.Tensor) -> tf.Tensor:
    """The starts of the matches that a scan from the left finds, given the length of the one at each position, or 0.

    In `aaaaa`, the pattern `aa` has the lengths `2 2 2 2 0`, which give `0 2`. There must be a match.
    """
    starts = true_indices(lengths > 0)
    ends = starts + gather(lengths, starts)
    # From each match to the first one that starts at its end or later.
    is_chosen = reached(tf.zeros([1], tf.int32), gather(totals_before(tf.minimum(lengths, 1)), ends))
    return gather(starts, true_indices(is_chosen))


def collected(turn: Callable[..., tuple[State, tf.Tensor, tf.Tensor]], state: State, count: tf.Tensor) -> tf.Tensor:
    """Runs `turn` until the first tensor of the state has one entry left, and gives `[count]` results.

    A turn gives the next state, some positions, and their results. All other positions get 0. Position 0 is a
    placeholder that stays in the state, so that no tensor in the loop is empty. Its result means nothing.
    """

    def goes_on(_: tf.Tensor, first: tf.Tensor, *__: tf.Tensor) -> tf.Tensor:
        return tf.size(first) > 1

    def add_turn(turns: tf.Tensor, places: tf.Tensor, values: tf.Tensor, *state: tf.Tensor) -> State:
        next_state, new_places, new_values = turn(*state)
        return [turns + 1, tf.concat([places, new_places], 0), tf.concat([values, new_values], 0), *next_state]

    # Each turn copies the results of its round. Without rounds, one long run would copy the whole batch's each time.
    def add_round(results: tf.Tensor, *state: tf.Tensor) -> State:
        nothing = tf.zeros([1], tf.int32)
        _, places, values, *next_state = repeat(
            lambda turns, _, *others: (turns < _TURNS_IN_A_ROUND) & goes_on(*others),
            add_turn,
            [tf.constant(0), nothing, nothing, *state],
        )
        return [results + tf.scatter_nd(tf.expand_dims(places, 1), values, [count]), *next_state]

    return repeat(goes_on, add_round, [tf.zeros([count], tf.int32), *state])[0]


def within_run_limit(value: tf.Tensor, lengths: tf.Tensor, unit: str) -> tf.Tensor:
    problem = f"A text has an unbroken run of over {LONGEST_RUN} {unit}. Split it, or use TF Text's kernels."
    return checked(value, tf.reduce_max(lengths) <= LONGEST_RUN, problem)


def within_word_limit(value: tf.Tensor, sizes: tf.Tensor, limit: int) -> tf.Tensor:
    problem = f"A text has an unbroken run longer than max_word_bytes={limit}. Split it, or raise that option."
    return checked(value, tf.reduce_max(sizes) <= limit, problem)
