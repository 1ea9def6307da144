"""The record that passes between text stages: `Rows` with these per-token fields.

- `ids`
- `opens_word`: 1 on the first token of a word, else 0. Where cuts are proven by segments, `OPENS_SEGMENT` on the first
  token of a word's later segments.
- `first`, `last`: the positions of a token's first and last byte, in the text that the stage was given.
- `grown_left`, `grown_right`: how many white-space characters an added token took from its neighbours.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.rows import Rows, gather, row_ids
from tensorpiece.tokenizer.options import NO_WORD_LIMIT

TEXTS = tf.TensorSpec([None], tf.string)
Tokenize = Callable[[tf.Tensor], Rows]
# Stands for a word that has no token, until words have been counted.
NO_TOKEN = -1
OPENS_SEGMENT = 2


class Wanted(NamedTuple):
    """What to compute, and how. A field that nobody asks for costs nothing."""

    split_special_tokens: bool = False
    words: bool = False
    offsets: bool = False
    max_word_bytes: int = NO_WORD_LIMIT

    def pick(self, fields: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        picked = {"ids": fields["ids"]}
        if self.words:
            picked["opens_word"] = fields["opens_word"]
        if self.offsets:
            picked |= {"first": fields["first"], "last": fields["last"]}
            for name in ("grown_left", "grown_right"):
                picked[name] = fields[name] if name in fields else tf.zeros_like(fields["ids"])
        return picked


class Rewritten(NamedTuple):
    """New texts, and on request for each of their bytes its position in the old text."""

    texts: tf.Tensor
    sources: tf.Tensor | None = None
    splits: tf.Tensor | None = None


def shift(tokens: Rows, amounts: tf.Tensor) -> Rows:
    """Adds each row's amount to the positions of its tokens."""
    amounts = gather(amounts, row_ids(tokens.splits))
    moved = {name: tokens.fields[name] + amounts for name in ("first", "last")}
    return Rows(tokens.fields | moved, tokens.splits)


def trace_back(tokens: Rows, rewritten: Rewritten) -> Rows:
    """Turns positions in the rewritten texts into positions in the old ones."""
    if rewritten.sources is None:
        return tokens
    fields = shift(tokens, rewritten.splits).fields
    moved = {name: gather(rewritten.sources, fields[name]) for name in ("first", "last")}
    return Rows(fields | moved, tokens.splits)
