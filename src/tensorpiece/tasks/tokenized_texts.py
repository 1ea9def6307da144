"""Texts as the tasks see them before any truncation: all their tokens, with their characters and words."""

from typing import Unpack

import tensorflow as tf

from tensorpiece.common.rows import (
    Rows,
    flatten,
    gather,
    lengths_of,
    opens_row,
    previous,
    row_ids,
    slices,
    totals_before,
    true_indices,
)
from tensorpiece.tokenizer.keywords import TokenizerOptions
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.portable.code_table import within
from tensorpiece.tokenizer.portable.stream import is_edge
from tensorpiece.tokenizer.portable.text_bytes import TextBytes, decoded
from tensorpiece.tokenizer.sequence.truncation import Span
from tensorpiece.tokenizer.spec_layer import definition_of
from tensorpiece.tokenizer.text.normalizers import code_points
from tensorpiece.tokenizer.text.repair import repaired

_SCRIPTS_WITHOUT_SPACES = (
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan and Myanmar.
    (0x1780, 0x17FF),  # Khmer.
    (0x2E80, 0x312F),  # From here on, the scripts and punctuation of Chinese and Japanese.
    (0x3190, 0xA4CF),
    (0xF900, 0xFAFF),
    (0xFF61, 0xFF9F),
    (0x20000, 0x3FFFF),
)
# The options that give all tokens of each text, with no special tokens or padding, whatever the user has set.
WHOLE_TEXTS: TokenizerOptions = {
    "padding": False,
    "truncation": False,
    "add_special_tokens": False,
    "is_split_into_words": False,
    "return_overflowing_tokens": False,
    "return_token_type_ids": False,
    "return_attention_mask": False,
    "offset_unit": "character",
}


def token_ids(tokenizer: Tokenizer, texts: tf.Tensor, **options: Unpack[TokenizerOptions]) -> Rows:
    fields = tokenizer(texts, **WHOLE_TEXTS | options)
    _, splits = flatten(fields["input_ids"])
    return Rows({name: values.values for name, values in fields.items()}, splits)


class TokenizedTexts:
    """The tokens of a batch of texts, end to end. Characters are counted across the batch too.

    Each text is followed by one extra character, so that its end is a character's position too. The texts `ab c` and
    `d`, with the tokens `a`, `##b`, `c` and `d`, give:

        characters    a b _ c . d .
        splits        0 3 4            Where each text's tokens start.
        origins       0 5              Where each text's characters start.
        rows          0 0 0 1          Each token's text.
        starts        0 1 3 5          Each token's characters, without white space at either end.
        ends          1 2 4 6
        opens_word    1 0 1 1

    A word ends where the tokenizer's does, and also at each token in a script that is written without spaces.
    """

    def __init__(self, tokenizer: Tokenizer, texts: tf.Tensor | TextBytes) -> None:
        fields, self.splits = token_ids(tokenizer, texts, return_offsets_mapping=True, return_word_ids=True)
        self.ids = fields["input_ids"]
        self.rows = row_ids(self.splits)
        self._texts = texts
        if isinstance(texts, TextBytes):
            codes = decoded(texts.joined(texts.sizes())).codes
            self.origins = previous(true_indices(is_edge(codes)) + 1)
            codes = tf.where(is_edge(codes), ord("."), codes)
        else:
            ended = tf.strings.join([repaired(texts), "."])
            self._joined = tf.strings.reduce_join(ended)
            codes, self._byte_offsets, _ = code_points.decode(self._joined[None])
            self.origins = tf.cumsum(tf.strings.length(ended, "UTF8_CHAR"), exclusive=True)
        self._codes = codes

        # A start moves forward and an end moves back, to the nearest character that is no white space.
        is_visible = ~within(definition_of(tokenizer).spec.whitespace, codes)
        visible = true_indices(is_visible)
        visible_before = totals_before(tf.cast(is_visible, tf.int32))
        offsets = fields["offset_mapping"] + tf.expand_dims(gather(self.origins, self.rows), 1)
        self.starts = gather(visible, gather(visible_before, offsets[:, 0]))
        self.ends = gather(tf.concat([[0], visible + 1], 0), gather(visible_before, offsets[:, 1]))
        self.is_blank = self.ends <= self.starts

        is_spaceless = within(_SCRIPTS_WITHOUT_SPACES, codes)
        touches_spaceless = gather(is_spaceless | previous(is_spaceless), self.starts)
        # Several byte tokens may share one character. Only the first of them opens a word.
        opens_character = self.starts >= previous(self.ends)
        # After a blank token, a word's first real one opens it.
        is_new_word = tf.not_equal(fields["word_ids"], previous(fields["word_ids"])) | previous(self.is_blank)
        self.opens_word = opens_row(self.splits) | is_new_word | (touches_spaceless & opens_character)

    def whole(self) -> Span:
        return Span(self.splits[:-1], lengths_of(self.splits))

    def word_bounds(self) -> tuple[tf.Tensor, tf.Tensor]:
        """For each token, the start and the end of its word."""
        words = tf.cumsum(tf.cast(self.opens_word, tf.int32)) - 1
        word_starts = tf.math.unsorted_segment_min(self.starts, words, tf.size(words))
        word_ends = tf.math.unsorted_segment_max(self.ends, words, tf.size(words))
        return gather(word_starts, words), gather(word_ends, words)

    def text(self, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        """The characters from each start to its end."""
        if isinstance(self._texts, TextBytes):
            zeros = tf.zeros_like(self._codes)
            joined = code_points.encode(self._codes, zeros, zeros, 1).texts[0]
            byte_offsets = totals_before(code_points.byte_sizes(self._codes))
        else:
            joined, byte_offsets = self._joined, self._byte_offsets
        return slices(joined, gather(byte_offsets, starts), gather(byte_offsets, ends))
