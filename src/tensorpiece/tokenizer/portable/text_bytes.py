"""Texts as one vector of bytes, and that as code points."""

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import gather, previous, true_indices
from tensorpiece.tokenizer.kernels.character_table import REPLACEMENT_CHARACTER
from tensorpiece.tokenizer.spec import CODE_POINTS

# What ends a text: one more than any byte, and then one more than any code point.
_END_BYTE = 256
END_OF_TEXT = CODE_POINTS


class TextBytes:
    """Stands in for strings, and makes a `Tokenizer` take the portable route.

    `texts` are strings as `[rows]`, or their UTF-8 as uint8 `[rows, bytes]`, padded with zeros.
    """

    def __init__(self, texts: tf.Tensor) -> None:
        self.texts = texts

    def joined(self) -> tf.Tensor:
        """All bytes as int32, with `_END_BYTE` after each text."""
        if self.texts.dtype == tf.string:
            data = tf.io.decode_raw(tf.strings.reduce_join(tf.strings.join([self.texts, "\0"])), tf.uint8)
            ends = tf.cumsum(tf.strings.length(self.texts) + 1) - 1
            return tf.tensor_scatter_nd_add(tf.cast(data, tf.int32), ends[:, None], tf.fill(tf.shape(ends), _END_BYTE))
        data = tf.reshape(tf.pad(tf.cast(self.texts, tf.int32), [[0, 0], [0, 1]], constant_values=_END_BYTE), [-1])
        # BERT deletes NUL, but one still parts the letters of a special token. So the first of each run stays.
        return gather(data, true_indices(data + previous(data) > 0))


def after_prompt(prompt: str | tf.Tensor, texts: tf.Tensor | TextBytes) -> tf.Tensor | TextBytes:
    if not isinstance(texts, TextBytes):
        return tf.strings.join([prompt, texts])
    if texts.texts.dtype == tf.string:
        return TextBytes(tf.strings.join([prompt, texts.texts]))
    prompts = tf.tile(tf.constant([list(prompt.encode())], tf.int32), [tf.shape(texts.texts)[0], 1])
    return TextBytes(tf.concat([prompts, tf.cast(texts.texts, tf.int32)], 1))


def _by_first_byte() -> np.ndarray:
    """For each byte that starts a character: its bits, the character's bytes, and its lowest and highest code point."""
    table = np.tile(np.array([REPLACEMENT_CHARACTER, 1, 0, END_OF_TEXT], np.int32), (_END_BYTE + 1, 1))
    table[:0x80, 0] = range(0x80)
    table[_END_BYTE, 0] = END_OF_TEXT
    for size, first, stop, lowest in ((2, 0xC0, 0xE0, 0x80), (3, 0xE0, 0xF0, 0x800), (4, 0xF0, 0xF8, 0x10000)):
        table[first:stop] = [(bits, size, lowest, CODE_POINTS - 1) for bits in range(stop - first)]
    return np.ascontiguousarray(table.T)


_BITS, _SIZES, _LOWEST, _HIGHEST = _by_first_byte()


def code_points(data: tf.Tensor) -> tf.Tensor:
    """A byte that is part of no character gives U+FFFD. An encoded surrogate stays, and is deleted later."""
    is_ascii = tf.reduce_max(tf.where(data < _END_BYTE, data, 0)) < 0x80
    return tf.cond(is_ascii, lambda: gather(_BITS, data), lambda: _decoded(data))


def _decoded(data: tf.Tensor) -> tf.Tensor:
    """`61 C3 A9 FF` has the sizes `1 2 1 1`. `C3` takes the bits of `A9` and uses it up, which gives `61 E9 FFFD`."""
    count = tf.size(data)
    sizes = gather(_SIZES, data)
    codes = gather(_BITS, data)
    is_valid = sizes > 0
    ahead = tf.pad(data - 0x80, [[0, 3]], constant_values=-1)
    for distance in (1, 2, 3):
        bits = tf.slice(ahead, [distance], [count])
        is_needed = sizes > distance
        codes = tf.where(is_needed, codes * 64 + bits, codes)
        is_valid &= ~is_needed | ((bits >= 0) & (bits < 64))
    is_valid &= (codes >= gather(_LOWEST, data)) & (codes <= gather(_HIGHEST, data))

    behind = tf.pad(tf.where(is_valid, sizes, 1), [[3, 0]])
    is_used_up = (behind[2:-1] > 1) | (behind[1:-2] > 2) | (behind[:-3] > 3)
    return gather(tf.where(is_valid, codes, REPLACEMENT_CHARACTER), true_indices(~is_used_up))
