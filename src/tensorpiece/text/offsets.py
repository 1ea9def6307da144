"""Turns the byte positions of tokens into the reference's offsets."""

import numpy as np
import tensorflow as tf

from tensorpiece.graph import constant
from tensorpiece.rows import Rows, row_ids, take, true_indices
from tensorpiece.spec import Spec, from_ranges
from tensorpiece.text.tokens import Rewritten


class Offsets:
    def __init__(self, spec: Spec) -> None:
        self._template = spec.template
        if spec.template.trim_offsets:
            # RoBERTa's post-processor takes its byte-level spelling of a space for one in any vocabulary.
            spaces = "".join(map(chr, from_ranges(spec.whitespace))) + "Ġ"
            tokens = [token or "" for token in spec.spellings()]
            self._leading = constant(np.array([len(t) - len(t.lstrip(spaces)) for t in tokens], np.int32))
            self._trailing = constant(np.array([len(t) - len(t.rstrip(spaces)) for t in tokens], np.int32))

    def __call__(self, tokens: Rows, repaired: Rewritten, unit: str) -> tf.Tensor:
        """`[tokens, 2]` half-open spans of the texts as they were before their repair."""
        # One more byte for each text lines the bytes up with `repaired.sources`.
        data = tf.io.decode_raw(tf.strings.reduce_join(tf.strings.join([repaired.texts, " "])), tf.int8)
        opens_character = data >= -64  # Continuation bytes are 0x80 to 0xBF.
        characters = tf.cumsum(tf.cast(opens_character, tf.int32))
        origins = take(repaired.splits, row_ids(tokens.splits))
        first_characters = take(characters, origins)
        starts = take(characters, origins + tokens.fields["first"]) - first_characters
        ends = take(characters, origins + tokens.fields["last"]) - first_characters + 1
        if self._template.trim_offsets:
            starts, ends = self._trimmed(tokens.fields, starts, ends)
        offsets = tf.stack([starts, ends], axis=1)
        if unit == "byte":
            character_starts = take(repaired.sources, true_indices(opens_character))
            return take(character_starts, offsets + first_characters[:, None] - 1)
        return offsets

    def _trimmed(self, fields: dict[str, tf.Tensor], starts: tf.Tensor, ends: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        leading = take(self._leading, fields["ids"]) + fields["grown_left"]
        trailing = take(self._trailing, fields["ids"]) + fields["grown_right"]
        if self._template.keep_first_space:
            leading = tf.where(tf.equal(starts, 0) & tf.equal(leading, 1), 0, leading)
        starts = tf.minimum(starts + leading, ends)
        return starts, tf.where(ends >= trailing, tf.maximum(ends - trailing, starts), ends)
