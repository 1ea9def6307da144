"""Texts as one vector of bytes, and that as code points."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import gather, true_indices
from tensorpiece.tokenizer.kernels.character_table import REPLACEMENT_CHARACTER
from tensorpiece.tokenizer.portable.stream import END_OF_TEXT, shifted

# What ends a text: one more than any byte.
END_BYTE = 256


class TextBytes:
    """Stands in for strings, and makes a `Tokenizer` take the portable route.

    `texts` are strings as `[rows]`, or their UTF-8 as uint8 `[rows, bytes]`, padded with zeros.
    """

    def __init__(self, texts: tf.Tensor) -> None:
        self.texts = texts

    def sizes(self) -> tf.Tensor:
        """The bytes of each text. NULs at its end can't be told from padding."""
        if self.texts.dtype == tf.string:
            return tf.strings.length(self.texts)
        data = self._with_end_bytes()
        is_text = (data > 0) & (data < END_BYTE)
        return tf.reduce_max(tf.where(is_text, tf.range(tf.shape(data)[1]) + 1, 0), 1)

    def joined(self, sizes: tf.Tensor) -> tf.Tensor:
        """All bytes as int32, with `END_BYTE` after each text."""
        if self.texts.dtype == tf.string:
            data = tf.io.decode_raw(tf.strings.reduce_join(tf.strings.join([self.texts, "\0"])), tf.uint8)
            ends = tf.cumsum(sizes + 1) - 1
            return tf.tensor_scatter_nd_add(tf.cast(data, tf.int32), ends[:, None], tf.fill(tf.shape(ends), END_BYTE))
        data = self._with_end_bytes()
        is_kept = (tf.range(tf.shape(data)[1]) < tf.expand_dims(sizes, 1)) | (data >= END_BYTE)
        return gather(tf.reshape(data, [-1]), true_indices(tf.reshape(is_kept, [-1])))

    def _with_end_bytes(self) -> tf.Tensor:
        return tf.pad(tf.cast(self.texts, tf.int32), [[0, 0], [0, 1]], constant_values=END_BYTE)


def after_prompt(prompt: str | tf.Tensor, texts: tf.Tensor | TextBytes) -> tf.Tensor | TextBytes:
    if not isinstance(texts, TextBytes):
        return tf.strings.join([prompt, texts])
    if texts.texts.dtype == tf.string:
        return TextBytes(tf.strings.join([prompt, texts.texts]))
    prompts = tf.tile(tf.constant([list(prompt.encode())], tf.int32), [tf.shape(texts.texts)[0], 1])
    return TextBytes(tf.concat([prompts, tf.cast(texts.texts, tf.int32)], 1))


def _by_first_byte() -> np.ndarray:
    """For each byte that starts a character: its bits, the character's bytes, and the range of its second byte."""
    table = np.tile(np.array([REPLACEMENT_CHARACTER, 1, 0x80, 0xBF], np.int32), (END_BYTE + 1, 1))
    table[:0x80, 0] = range(0x80)
    table[END_BYTE, 0] = END_OF_TEXT
    for size, first, stop in ((2, 0xC2, 0xE0), (3, 0xE0, 0xF0), (4, 0xF0, 0xF5)):
        table[first:stop, 0] = np.arange(first, stop) % (0x80 >> size)
        table[first:stop, 1] = size
    # These would give an overlong form, a surrogate, or a number past the last code point.
    table[[0xE0, 0xF0], 2] = 0xA0, 0x90
    table[[0xED, 0xF4], 3] = 0x9F, 0x8F
    return np.ascontiguousarray(table.T)


_BITS, _SIZES, _LOWEST_SECOND, _HIGHEST_SECOND = _by_first_byte()


class Decoded(NamedTuple):
    codes: tf.Tensor
    starts: tf.Tensor  # Each character's position among the bytes.


def decoded(data: tf.Tensor) -> Decoded:
    """As in Python, invalid UTF-8 gives one U+FFFD for each stray byte, and one for each character that breaks off."""
    is_ascii = tf.reduce_max(data % END_BYTE) < 0x80
    return tf.cond(is_ascii, lambda: Decoded(gather(_BITS, data), tf.range(tf.size(data))), lambda: _decoded(data))


def _decoded(data: tf.Tensor) -> Decoded:
    """`61 C3 A9 FF` has the sizes `1 2 1 1`. `C3` takes the bits of `A9` and uses it up, which gives `61 E9 FFFD`."""
    sizes = gather(_SIZES, data)
    codes = gather(_BITS, data)
    is_valid = sizes > 0
    is_used_up = ~is_valid
    for distance in (1, 2, 3):
        byte = shifted(data, distance)
        lowest, highest = 0x80, 0xBF
        if distance == 1:
            lowest, highest = gather(_LOWEST_SECOND, data), gather(_HIGHEST_SECOND, data)
        is_needed = sizes > distance
        is_taken = is_valid & is_needed & (byte >= lowest) & (byte <= highest)
        codes = tf.where(is_taken, codes * 64 + (byte - 0x80), codes)
        is_valid &= is_taken | ~is_needed
        is_used_up |= shifted(is_taken, -distance)
    starts = true_indices(~is_used_up)
    return Decoded(gather(tf.where(is_valid, codes, REPLACEMENT_CHARACTER), starts), starts)
