"""Strings to ragged tokens."""

import functools

import tensorflow as tf

from tensorpiece.graph import traced
from tensorpiece.options import Options
from tensorpiece.rows import Rows, gather, row_ids
from tensorpiece.spec import Spec
from tensorpiece.text.cutting import Cutter, Truncation
from tensorpiece.text.pipeline import Pipeline
from tensorpiece.text.reach import Reach
from tensorpiece.text.routing import Limits, Router
from tensorpiece.text.tokens import TEXTS, Wanted


class TextEncoder:
    def __init__(self, spec: Spec) -> None:
        self.pipeline = Pipeline(spec)
        self._reach = Reach(spec, self.pipeline)
        self._cutter = Cutter(self._reach, self.pipeline.model.opens_word)
        # Most options don't reach the text stages, so their traces are shared.
        self._traced_pipeline = functools.cache(
            lambda *asked: traced(lambda texts: self.pipeline(texts, *asked), TEXTS)
        )
        self._router = functools.cache(Router)

    def encode_texts(self, texts: tf.Tensor, options: Options, truncation: Truncation | None) -> Rows:
        """Rows with `ids`, and `word_ids` and `offsets` if the options ask. `truncation` allows cutting long texts."""
        counts_from_start = options.return_word_ids or options.return_offsets_mapping
        if truncation and (
            truncation.side not in self._reach.sides or (truncation.side == "left" and counts_from_start)
        ):
            truncation = None
        return self._tokenize(texts, options, options.return_word_ids, truncation)

    def encode_words(self, words: tf.Tensor, word_splits: tf.Tensor, options: Options) -> Rows:
        """The same for texts that are split into words. Each word is tokenized alone."""
        tokens = self._tokenize(words, options, False, None)
        if options.return_word_ids:
            positions = tf.range(tf.size(words)) - gather(word_splits, row_ids(word_splits))
            tokens.fields["word_ids"] = gather(positions, row_ids(tokens.splits))
        return Rows(tokens.fields, gather(tokens.splits, word_splits))

    def _tokenize(self, texts: tf.Tensor, options: Options, word_ids: bool, truncation: Truncation | None) -> Rows:
        counts_words = truncation is not None and self.pipeline.model.opens_word is None
        wanted = Wanted(options.split_special_tokens, counts_words, max_word_bytes=options.max_word_bytes)
        tokenize = self._traced_pipeline(
            wanted, word_ids, options.offset_unit if options.return_offsets_mapping else None
        )
        limits = Limits(options.max_text_bytes, options.max_batch_bytes)
        return self._router(tokenize, self._cutter, limits, not self.pipeline.model.uses_all_cores)(texts, truncation)
