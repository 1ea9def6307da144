"""The few shapes in which generation runs under XLA, which compiles anew for each."""

from collections.abc import Iterator

import tensorflow as tf

from tensorpiece.networks.compiled import chunk_sizes

# A step costs in proportion to its cache's width, however little is in it. So the cache moves up through these.
_DECODER_WIDTHS = [
    64,
    128,
    256,
    512,
    1024,
    2048,
    4096,
    *(2**power * part for power in range(10, 18) for part in (5, 6, 8)),
]
# Beside an encoder's states, the decoder's own cache matters less.
_TARGET_WIDTHS = [64, 256, 1024, *_DECODER_WIDTHS[5:]]
_SHORT_SOURCE = 96
_SOURCE_WIDTHS = [32, _SHORT_SOURCE, 256, *_DECODER_WIDTHS[3:]]
_ENCODER_SHAPES = 4
_ROWS = 8
_ROWS_OF_SHORT_SOURCES = 16
_LONGEST_BESIDE_OTHERS = 1024
# A warm-up makes each cache, so it leaves out those that could exhaust a server's memory before any request does.
_WIDEST_WARMED_UP = 8192


class Shapes:
    def __init__(self, has_encoder: bool, longest_prompt: int) -> None:
        self._has_encoder = has_encoder
        self._longest_prompt = longest_prompt
        self.cache_widths = _TARGET_WIDTHS if has_encoder else _DECODER_WIDTHS
        self.source_widths = [width for width in _SOURCE_WIDTHS if width < longest_prompt] + [longest_prompt]
        short_chunks = chunk_sizes(min(longest_prompt, 512), _ENCODER_SHAPES)
        self.chunk_sizes = (*short_chunks, *(width for width in self.source_widths if width > short_chunks[-1]))

    def row_count(self, count: tf.Tensor, longest: tf.Tensor) -> tf.Tensor:
        """For `count` prompts of at most `longest` tokens. Very long ones go one at a time."""
        several = tf.where((longest <= _SHORT_SOURCE) & self._has_encoder, _ROWS_OF_SHORT_SOURCES, _ROWS)
        return tf.where((count > 1) & (longest <= _LONGEST_BESIDE_OTHERS), several, 1)

    def least_source_width(self, rows: tf.Tensor) -> tf.Tensor:
        """Short sources have a row count of their own."""
        return tf.where(tf.equal(rows, _ROWS), _SHORT_SOURCE + 1, 1)

    def reachable(self, most_new_tokens: int, positions: int) -> Iterator[tuple[int, int, int]]:
        """Each row count, cache width and source width that a request can lead to."""
        if not self._has_encoder:
            alone = min(self._longest_prompt + most_new_tokens, positions)
            beside_others = min(self._longest_prompt, _LONGEST_BESIDE_OTHERS) + min(most_new_tokens, positions)
            for rows, widest in ((1, alone), (_ROWS, beside_others)):
                yield from ((rows, width, 0) for width in _up_to(self.cache_widths, widest))
            return
        for source_width in _up_to(self.source_widths, self._longest_prompt):
            several = _ROWS_OF_SHORT_SOURCES if source_width <= _SHORT_SOURCE else _ROWS
            for rows in (1, several) if source_width <= _LONGEST_BESIDE_OTHERS else (1,):
                yield from ((rows, width, source_width) for width in _up_to(self.cache_widths, 1 + most_new_tokens))


def _up_to(widths: list[int], needed: int) -> list[int]:
    """The widths up to the first that is at least `needed`."""
    return widths[: sum(width < min(needed, _WIDEST_WARMED_UP) for width in widths) + 1]
