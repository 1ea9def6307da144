"""Turns the byte positions of tokens into the reference's offsets."""

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import constant
from tensorpiece.common.rows import Rows, gather, row_ids, true_indices
from tensorpiece.tokenizer.spec import Spec, from_ranges
from tensorpiece.tokenizer.text.tokens import Rewritten

UNTRIMMED_BYTES = "untrimmed bytes"


class Offsets:
    def __init__(self, spec: Spec) -> None:
        self._template = spec.template
        if spec.template.trim_offsets:
            # The reference takes the byte-level spelling of a space for one in any vocabulary.
            spaces = "".join(map(chr, from_ranges(spec.whitespace))) + "Ġ"
            tokens = [token or "" for token in spec.spellings()]
            self._leading = constant(np.array([len(t) - len(t.lstrip(spaces)) for t in tokens], np.int32))
            self._trailing = constant(np.array([len(t) - len(t.rstrip(spaces)) for t in tokens], np.int32))
            self._is_blank = constant(np.array([not t.strip(spaces) for t in tokens], np.int32))

    def __call__(self, tokens: Rows, repaired: Rewritten, unit: str) -> dict[str, tf.Tensor]:
        """`offsets`: `[tokens, 2]` half-open spans of the texts as they were before their repair.

        Where a row's first token is trimmed less than others, `opening_offsets` has each token's span as the first.
        """
        # One more byte for each text lines the bytes up with `repaired.sources`.
        data = tf.io.decode_raw(tf.strings.reduce_join(tf.strings.join([repaired.texts, " "])), tf.int8)
        opens_character = data >= -64  # Continuation bytes are 0x80 to 0xBF.
        characters = tf.cumsum(tf.cast(opens_character, tf.int32))
        origins = gather(repaired.splits, row_ids(tokens.splits))
        first_characters = gather(characters, origins)
        starts = gather(characters, origins + tokens.fields["first"]) - first_characters
        ends = gather(characters, origins + tokens.fields["last"]) - first_characters + 1
        spans = self.in_characters(tokens.fields, starts, ends, trims=unit != UNTRIMMED_BYTES)
        if unit == "character":
            return spans
        character_starts = gather(repaired.sources, true_indices(opens_character))
        return {
            name: tf.reshape(gather(character_starts, offsets + first_characters[:, None] - 1), [-1, 2])
            for name, offsets in spans.items()
        }

    def in_characters(
        self, fields: dict[str, tf.Tensor], starts: tf.Tensor, ends: tf.Tensor, trims: bool = True
    ) -> dict[str, tf.Tensor]:
        """The same from each token's first character and its end."""
        spans = {"offsets": (starts, ends)}
        if self._template.trim_offsets and trims:
            spares_space = self._template.keep_first_space
            spans["offsets"] = self._trimmed(fields, starts, ends, tf.equal(starts, 0) & spares_space)
            if spares_space:
                spans["opening_offsets"] = self._trimmed(fields, starts, ends, True)
        return {name: tf.reshape(tf.stack(span, axis=1), [-1, 2]) for name, span in spans.items()}

    def _trimmed(
        self, fields: dict[str, tf.Tensor], starts: tf.Tensor, ends: tf.Tensor, spares_space: tf.Tensor | bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        ids = fields["ids"]
        left = fields["grown_left"]
        right = fields["grown_right"]
        is_blank = gather(self._is_blank, ids) > 0
        leading = gather(self._leading, ids) + left + tf.where(is_blank, right, 0)
        trailing = gather(self._trailing, ids) + right + tf.where(is_blank, left, 0)
        starts = tf.minimum(starts + tf.where(tf.equal(leading, 1) & spares_space, 0, leading), ends)
        return starts, tf.where(ends >= trailing, tf.maximum(ends - trailing, starts), ends)
