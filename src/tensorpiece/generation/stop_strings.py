"""Finds the token in which a stop string ends, with gathers alone, so that it also runs under XLA.

An automaton reads a row's last tokens. Its state is the longest start of a stop string with which the bytes so far
end. With the stop string `ab`, the tokens `xa` and `by` lead from the state `` to `a`, and then through `ab` to ``.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tensorpiece.generation.problem import NO_TOKEN


class StopStrings:
    def __init__(self, strings: Sequence[str], token_bytes: Sequence[bytes]) -> None:
        """`token_bytes` has an entry for each id that the model can give."""
        stops = [string.encode() for string in strings]
        self._reach = max(map(len, stops))  # A token has at least one byte.
        # The first token stands for `NO_TOKEN`. Tokens that act alike share a column.
        table, kinds = np.unique(_by_token(stops, [b"", *token_bytes]), axis=1, return_inverse=True)
        self._table = table.astype(np.int32)
        self._kinds = kinds.reshape(-1).astype(np.int32)

    def end_at(self, tokens: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
        """For `[..., width]` tokens, and one column for all rows or one for each."""
        paddings = [*[[0, 0]] * (tokens.shape.rank - 1), [self._reach - 1, 0]]
        padded = tf.pad(tokens, paddings, constant_values=NO_TOKEN)
        last = tf.gather(padded, column[..., None] + tf.range(self._reach), axis=-1, batch_dims=column.shape.rank)
        table = tf.constant(self._table.reshape(-1))
        entries = 0
        for kinds in tf.unstack(tf.gather(self._kinds, last - NO_TOKEN), self._reach, axis=-1):
            entries = tf.gather(table, entries // 2 * self._table.shape[1] + kinds)
        return entries % 2 > 0


def _by_token(stops: list[bytes], tokens: list[bytes]) -> np.ndarray:
    """`[states, tokens]`: twice the state after each token, plus 1 if a stop string ended within it."""
    states = sorted({stop[:length] for stop in stops for length in range(len(stop) + 1)})
    numbers = {state: number for number, state in enumerate(states)}
    by_byte = np.zeros((len(states), 256), np.int32)
    for number, state in enumerate(states):
        for byte in set(b"".join(stops)):
            text = state + bytes([byte])
            by_byte[number, byte] = next(numbers[text[cut:]] for cut in range(len(text) + 1) if text[cut:] in numbers)
    is_stop = np.array([state.endswith(tuple(stops)) for state in states])

    lengths = np.array(list(map(len, tokens)))
    starts = np.cumsum(lengths) - lengths
    all_bytes = np.frombuffer(b"".join(tokens), np.uint8)
    reached = np.repeat(np.arange(len(states), dtype=np.int32)[:, None], len(tokens), 1)
    has_stopped = np.zeros(reached.shape, bool)
    for place in range(lengths.max()):
        (longer,) = np.nonzero(lengths > place)
        reached[:, longer] = by_byte[reached[:, longer], all_bytes[starts[longer] + place]]
        has_stopped[:, longer] |= is_stop[reached[:, longer]]
    return np.where(has_stopped, 2 * reached + 1, 2 * reached)
