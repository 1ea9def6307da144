"""Strings to ragged tokens."""

import functools

import tensorflow as tf

from tensorpiece.graph import traced
from tensorpiece.options import Options
from tensorpiece.rows import Rows, row_ids, take
from tensorpiece.spec import Spec
from tensorpiece.text.cutting import Cutter, Need
from tensorpiece.text.pipeline import Pipeline
from tensorpiece.text.routing import Limits, Router
from tensorpiece.text.tokens import TEXTS


class TextEncoder:
    def __init__(self, spec: Spec) -> None:
        self._pipeline = Pipeline(spec)
        self._cutter = Cutter(spec, self._pipeline)
        # Most options don't reach the text stages, so their traces are shared.
        self._traced_pipeline = functools.cache(
            lambda request: traced(lambda texts: self._pipeline(texts, *request), TEXTS)
        )
        self._router = functools.cache(Router)

    def encode_texts(self, texts: tf.Tensor, options: Options, need: Need | None) -> Rows:
        """Rows with `ids`, and `word_ids` and `offsets` if the options ask. `need` allows cutting long texts."""
        counts_from_start = options.return_word_ids or options.return_offsets_mapping
        if not self._cutter.reach_is_bounded or (need and need.side == "left" and counts_from_start):
            need = None
        tokens = self._tokenize(texts, options, options.return_word_ids, need)
        if not options.return_word_ids:
            return tokens
        words = tf.cumsum(tokens.fields["opens_word"])
        word_ids = words - take(words, take(tokens.splits, row_ids(tokens.splits)))
        return Rows(tokens.fields | {"word_ids": word_ids}, tokens.splits)

    def encode_words(self, words: tf.Tensor, word_splits: tf.Tensor, options: Options) -> Rows:
        """The same for texts that are split into words. Each word is tokenized alone."""
        tokens = self._tokenize(words, options, False, None)
        if options.return_word_ids:
            positions = tf.range(tf.size(words)) - take(word_splits, row_ids(word_splits))
            tokens.fields["word_ids"] = take(positions, row_ids(tokens.splits))
        return Rows(tokens.fields, take(tokens.splits, word_splits))

    def _tokenize(self, texts: tf.Tensor, options: Options, words: bool, need: Need | None) -> Rows:
        offset_unit = options.offset_unit if options.return_offsets_mapping else None
        tokenize = self._traced_pipeline((options.split_special_tokens, words, offset_unit))
        limits = Limits(options.max_text_bytes, options.max_batch_bytes)
        return self._router(tokenize, self._cutter, limits, not self._pipeline.uses_all_cores)(texts, need)
