"""Unigram in plain ops, with the reference's own arithmetic, so that even ties come out the same."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tensorpiece.common.converting import is_converting
from tensorpiece.common.graph import constant
from tensorpiece.common.rows import gather, lengths_of, previous, row_sums, true_indices
from tensorpiece.tokenizer.portable import chains
from tensorpiece.tokenizer.portable.stream import TokenStarts, is_edge
from tensorpiece.tokenizer.portable.trie import ROOT, Trie, codes_of
from tensorpiece.tokenizer.spec import not_portable
from tensorpiece.tokenizer.text.normalizers.code_points import byte_sizes

_UNKNOWN_PENALTY = 10
_FLOAT64_BITS = 52
# Scores of float32 are whole multiples of 2^-32, and float64 adds such numbers without rounding.
_EXACT_BITS = 32
_IMPOSSIBLE = 2**63 - 1


class Viterbi:
    """Finds the cheapest pieces of all segments at once, one character a turn.

    A piece's cost is minus its score, as an int64 in small units: LiteRT has no float64. A segment is a word. If sums
    are exact, it also ends wherever no piece crosses, which makes even Chinese and Thai take few turns.
    """

    def __init__(self, tokens: Sequence[str | None], scores: Sequence[float], unknown_id: int) -> None:
        self._unknown_id = unknown_id
        self._no_piece = len(tokens)
        self._trie = Trie({codes_of(token): index for index, token in enumerate(tokens) if token}, self._no_piece)
        costs = -np.array([*scores, min(scores) - _UNKNOWN_PENALTY])
        bits = next((bits for bits in range(_FLOAT64_BITS + 2) if not (costs * 2.0**bits % 1).any()), None)
        largest = math.ceil(np.abs(costs).max())
        if bits is not None and bits <= _EXACT_BITS and largest * chains.LONGEST_RUN < 2 ** (_FLOAT64_BITS - bits):
            self._rounding = None
        elif bits is not None and costs.min() >= 0 and largest * (self._trie.depth + 2) < 2 ** (63 - bits):
            self._rounding = _Float64Rounding(bits, largest)
        else:
            raise not_portable("a Unigram model whose scores are too far apart to be added exactly in 64 bits")
        self._costs = constant((costs * 2.0**bits).astype(np.int64))

    def __call__(self, codes: tf.Tensor, max_word_bytes: int) -> TokenStarts:
        count = tf.size(codes)
        positions = tf.range(count)
        at_edge = is_edge(codes)
        lengths = tf.maximum(self._trie.longest_matches(codes)[1], 1)
        if self._rounding is None:
            # No piece crosses a position if all that start before it have ended.
            ended = tf.scatter_nd(tf.expand_dims(positions + lengths, 1), tf.ones_like(lengths), [count + 1])
            opens = tf.equal(tf.cumsum(ended)[:-1], positions)
        else:
            opens = at_edge | previous(at_edge)
        bounds = tf.concat([true_indices(opens), [count]], 0)
        bounds = chains.within_run_limit(bounds, lengths_of(bounds), "characters")
        if max_word_bytes < 4 * chains.LONGEST_RUN:
            sizes = row_sums(tf.where(at_edge, 0, byte_sizes(codes)), bounds)
            bounds = chains.within_word_limit(bounds, sizes, max_word_bytes)

        choices = self._best_last_pieces(codes, bounds, tf.reduce_max(lengths))
        firsts = positions - choices // (self._no_piece + 1)
        is_last = chains.reached(bounds[1:] - 1, tf.where(gather(opens, firsts), count, firsts - 1))
        lasts = true_indices(is_last)
        ids = gather(choices, lasts) % (self._no_piece + 1)
        ids = tf.where(ids < self._no_piece, ids, self._unknown_id)

        is_unknown = tf.equal(ids, self._unknown_id) & ~gather(at_edge, lasts)
        kept = true_indices(~(is_unknown & previous(is_unknown)))
        return TokenStarts(gather(gather(firsts, lasts), kept), gather(ids, kept))

    def _best_last_pieces(self, codes: tf.Tensor, bounds: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
        """For each position, the last piece of the best way to there, as `(length - 1) * (pieces + 1) + id`.

        Each segment has a row, whose column `k` is for the piece that began `k` characters ago. At the `c` of `abc`:

            nodes     c        bc      abc      The trie's node for that piece.
            earlier   cost(ab) cost(a) 0        The least cost of all before it.
        """
        columns = tf.range(width)
        # A single character may be unknown, and no longer piece may.
        piece_limits = tf.where(columns > 0, self._no_piece, self._no_piece + 1)
        first_choices = columns * (self._no_piece + 1)

        def turn(
            places: tf.Tensor, ends: tf.Tensor, nodes: tf.Tensor, earlier: tf.Tensor, *bases: tf.Tensor
        ) -> tuple[chains.State, tf.Tensor, tf.Tensor]:
            nodes = self._trie.step(nodes, tf.expand_dims(gather(codes, places), 1))
            pieces = self._trie.values(nodes)
            sums = tf.where(pieces < piece_limits, earlier + gather(self._costs, pieces), np.int64(_IMPOSSIBLE))
            best = highest_tie = _least(sums)
            if self._rounding is not None:
                best, highest_tie = self._rounding.rounded(best, *bases)
            # Of pieces that tie, the longest wins.
            choices = tf.reduce_max(tf.where(sums <= highest_tie, first_choices + pieces, 0), 1)

            earlier = tf.concat([best, earlier[:, :-1]], 1)
            others = [earlier] if self._rounding is None else self._rounding.rebased(earlier, best, *bases)
            nodes = tf.pad(nodes[:, :-1], [[0, 0], [1, 0]], constant_values=ROOT)
            next_places = places + tf.minimum(places, 1)
            going = true_indices(next_places < ends)
            return [gather(values, going) for values in (next_places, ends, nodes, *others)], places, choices

        # The first edge stays as the placeholder, and the others need no turn.
        starts = bounds[:-1]
        segments = true_indices(~is_edge(gather(codes, starts)) | (starts < 1))
        column = tf.zeros_like(tf.expand_dims(segments, 1))
        nodes = column + tf.where(columns > 0, 0, ROOT)
        state = [gather(starts, segments), gather(bounds, segments + 1), nodes, tf.zeros_like(nodes, tf.int64)]
        choices = chains.collected(turn, state if self._rounding is None else [*state, column], tf.size(codes))
        return tf.where(is_edge(codes), 0, choices)


def _least(sums: tf.Tensor) -> tf.Tensor:
    """Each row's least, as `[rows, 1]`. In Windows' TensorFlow, `reduce_min` of int64 gives long words other pieces."""
    if is_converting():
        return tf.reduce_min(sums, 1, keepdims=True)
    return tf.gather(sums, tf.expand_dims(tf.argmin(sums, 1), 1), batch_dims=1)


class _Float64Rounding:
    """Rounds sums as float64 does. That decides ties such as `0 00` against `00 0`, if scores use all their bits.

    A long word's cost in units of `2**-bits` would overflow. So a whole number, its `base`, is kept apart.
    """

    def __init__(self, bits: int, largest_cost: int) -> None:
        self._unit = 2**bits
        self._base_step = largest_cost
        exponents = np.arange(-1, (largest_cost * chains.LONGEST_RUN).bit_length())
        self._powers = (2 ** exponents[1:]).astype(np.int32)
        self._most_distance = min(2 ** (63 - bits) - 1, 2**30)
        # The distance between neighbouring floats, by how many powers of two a sum has reached.
        self._spacings = 2 ** np.maximum(exponents - _FLOAT64_BITS + bits, 0).astype(np.int64)

    def rounded(self, sums: tf.Tensor, bases: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The nearest float to each of `[segments, 1]` sums, and the highest sum that has the same one."""
        distances = tf.maximum(tf.minimum(self._powers - bases, self._most_distance), -self._most_distance)
        powers = tf.cast(distances, tf.int64) * self._unit

        def exponents_of(values: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(tf.cast(values >= powers, tf.int32), 1, keepdims=True)

        def highest_for(floats: tf.Tensor, exponents: tf.Tensor) -> tf.Tensor:
            """Halfway to the next float, which goes to the even one."""
            halves = self._spacings // 2
            is_even = tf.equal(floats % gather(2 * self._spacings, exponents), 0)
            return floats + tf.where(is_even, gather(halves, exponents), gather(np.maximum(halves - 1, 0), exponents))

        exponents = exponents_of(sums)
        spacings = gather(self._spacings, exponents)
        below = sums - sums % spacings
        nearest = tf.where(sums <= highest_for(below, exponents), below, below + spacings)
        return nearest, highest_for(nearest, exponents_of(nearest))

    def rebased(self, sums: tf.Tensor, best: tf.Tensor, bases: tf.Tensor) -> list[tf.Tensor]:
        step = np.int64(self._base_step * self._unit)
        is_large = best >= step
        return [sums - tf.where(is_large, step, np.int64(0)), bases + tf.where(is_large, self._base_step, 0)]
