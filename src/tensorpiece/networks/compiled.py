"""Runs an encoder under XLA without computing padding, and in few shapes.

XLA compiles anew for each shape. So the texts go end to end into chunks, each chunk is padded up to one of a few
sizes, and attention keeps the texts of a chunk apart. With room for 8 tokens and the sizes 4 and 8, texts of
`3 2 2 4` tokens run as two chunks:

    a a a b b c c .        d d d d
"""

import tensorflow as tf

from tensorpiece.common.graph import concat_loop
from tensorpiece.common.rows import gather, row_ids, totals_before, true_indices
from tensorpiece.networks.blocks.context import Context
from tensorpiece.networks.blocks.layouts import Padded
from tensorpiece.networks.network import Network

# Several texts share a chunk of up to this many tokens. XLA lays the weights out anew for each chunk, and attention's
# cost for each token grows with the chunk. On MiniLM, both 128 and 512 are slower.
_SHARED_CHUNK = 256
_FINE_SIZES = (16, 24, 32, 48, 64, 96, 128, 160, 192, 256, 384, 512)
MOST_SHAPES = len(_FINE_SIZES)


def chunk_sizes(longest: int, count: int = MOST_SHAPES) -> list[int]:
    """At most `count` sizes. The last is for the longest text."""
    longest = max(longest, _SHARED_CHUNK)
    sizes = [size for size in _FINE_SIZES if size < longest]
    while (sizes[-1] * 2) < longest:
        sizes.append(sizes[-1] * 2)
    sizes.append(longest)
    while len(sizes) > count:
        # The size that goes is the one whose neighbours are closest, since its texts then get the least padding.
        gaps = [after / before for before, after in zip([_FINE_SIZES[0] / 2, *sizes], sizes[1:], strict=False)]
        del sizes[gaps.index(min(gaps))]
    return sizes


def rounded_up(count: tf.Tensor, sizes: list[int]) -> tf.Tensor:
    """The first of `sizes` that is at least `count`. Beyond them, the next multiple of the last."""
    beyond = -(-count // sizes[-1]) * sizes[-1]
    return tf.reduce_min(tf.where(count <= sizes, sizes, beyond))


class CompiledEncoder:
    def __init__(self, network: Network, sizes: list[int], body_only: bool = False) -> None:
        self.sizes = sizes
        self._width = network.width
        encode = network.body if body_only else network.encode

        def encode_chunk(tokens: tf.Tensor) -> tf.Tensor:
            ids, types, positions, texts = tf.unstack(tokens, 4, axis=1)
            layout = Padded(texts[None] > 0, texts[None])
            return tf.cast(encode(ids, types, Context(layout, positions)), tf.float32)

        signature = [tf.TensorSpec([None, 4], tf.int32)]
        self._encode_chunk = tf.function(encode_chunk, signature, jit_compile=True, autograph=False)

    def run_on_zeros(self, size: tf.Tensor) -> tf.Tensor:
        """Compiles the network for chunks of this size."""
        return self._encode_chunk(tf.zeros([size, 4], tf.int32))

    def __call__(self, ids: tf.Tensor, types: tf.Tensor, positions: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
        """`[rows, length]` inputs, whose masks have no holes -> the last states as `[rows, length, width]`."""
        splits = totals_before(tf.reduce_sum(tf.cast(is_real, tf.int32), 1))
        real = true_indices(tf.reshape(is_real, [-1]))
        columns = [gather(tf.reshape(values, [-1]), real) for values in (ids, types, positions)]
        tokens = tf.stack([*columns, row_ids(splits) + 1], 1)  # Padding will have the text 0.

        def run_chunk(row: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            last_fitting = tf.searchsorted(splits, [splits[row] + _SHARED_CHUNK], side="right")[0] - 1
            next_row = tf.maximum(last_fitting, row + 1)
            chunk = tokens[splits[row] : splits[next_row]]
            size = tf.shape(chunk)[0]
            states = self._encode_chunk(tf.pad(chunk, [[0, rounded_up(size, self.sizes) - size], [0, 0]]))
            return next_row, tf.ensure_shape(states[:size], [None, self._width])

        states = concat_loop(lambda row: row < tf.shape(ids)[0], run_chunk, tf.constant(0), parallel_iterations=2)
        places = tf.reshape(tf.cumsum(tf.reshape(tf.cast(is_real, tf.int32), [-1])), tf.shape(is_real))
        return gather(tf.pad(states, [[1, 0], [0, 0]]), tf.where(is_real, places, 0))  # Padding gets the zeros.
