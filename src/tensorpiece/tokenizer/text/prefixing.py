"""Puts a prefix before texts. It counts as part of their first character."""

import tensorflow as tf

from tensorpiece.common.rows import gather, previous, row_ids, spans
from tensorpiece.tokenizer.portable.stream import Stream, is_edge
from tensorpiece.tokenizer.text.steps import Rewriter, Texts
from tensorpiece.tokenizer.text.tokens import Rewritten


class Prefixer(Rewriter):
    """An empty text gets no prefix. With `once`, nor does one that has it, and with `first_only`, any but the first."""

    def __init__(self, prefix: str, once: bool, first_only: bool = False) -> None:
        self._prefix = prefix.encode()
        self._once = once
        self.needs_first_character = first_only

    def rewrite(self, texts: Texts, with_sources: bool) -> Rewritten:
        beginning = tf.strings.substr(texts.strings, 0, len(self._prefix))
        gets_prefix = tf.not_equal(beginning, b"")
        if self._once:
            gets_prefix &= tf.not_equal(beginning, self._prefix)
        if self.needs_first_character:
            gets_prefix &= tf.greater(texts.first_character_bytes, 0)
        prefixed = tf.strings.join([tf.where(gets_prefix, self._prefix, b""), texts.strings])
        if not with_sources:
            return Rewritten(prefixed)
        lengths = tf.strings.length(prefixed)
        positions, splits = spans(tf.zeros_like(lengths), lengths)
        added = gather(tf.cast(gets_prefix, tf.int32) * len(self._prefix), row_ids(splits))
        return Rewritten(prefixed, tf.maximum(positions - added, 0), splits)

    def portable(self, stream: Stream) -> Stream:
        """For a prefix of one character."""
        code = ord(self._prefix.decode())
        at_edge = is_edge(stream.codes)
        gets_prefix = previous(at_edge) & ~at_edge
        if self._once:
            gets_prefix &= tf.not_equal(stream.codes, code)
        if self.needs_first_character:
            assert stream.origins is not None
            gets_prefix &= tf.equal(stream.origins[:, 0], 0)
        return stream.with_code_before(code, gets_prefix)
