"""Strings to ragged tokens."""

import functools

import tensorflow as tf

from tensorpiece.common import internals
from tensorpiece.common.graph import traced
from tensorpiece.common.rows import Rows, gather, row_ids
from tensorpiece.tokenizer.kernels.longest_match import LONGEST_TOKEN_BYTES
from tensorpiece.tokenizer.options import Options
from tensorpiece.tokenizer.portable.pipeline import PortablePipeline
from tensorpiece.tokenizer.spec import NotPortableError, Spec, unsupported
from tensorpiece.tokenizer.text.cutting import Cutter, Truncation
from tensorpiece.tokenizer.text.pipeline import Pipeline
from tensorpiece.tokenizer.text.reach import Reach
from tensorpiece.tokenizer.text.routing import Limits, Router, RowOf
from tensorpiece.tokenizer.text.sharding import free_cores
from tensorpiece.tokenizer.text.tokens import TEXTS, Wanted


class BatchTokenizer:
    """Tokenizes a batch in one piece."""

    def __init__(self, pipeline: Pipeline | PortablePipeline) -> None:
        self.pipeline = pipeline

    def encode_texts(self, texts: tf.Tensor, options: Options, truncation: Truncation | None, row_of: RowOf) -> Rows:
        """Rows with `ids`, and `word_ids` and `offsets` if the options ask. `truncation` allows cutting long texts."""
        return self._tokenize(texts, options, options.return_word_ids, truncation, row_of)

    def encode_words(self, words: tf.Tensor, word_splits: tf.Tensor, options: Options, row_of: RowOf) -> Rows:
        """The same for texts that are split into words. Each word is tokenized alone."""

        def row_of_word(place: tf.Tensor) -> tf.Tensor:
            return row_of(tf.searchsorted(word_splits, [place], side="right")[0] - 1)

        tokens = self._tokenize(words, options, False, None, row_of_word)
        if options.return_word_ids:
            positions = tf.range(tf.size(words)) - gather(word_splits, row_ids(word_splits))
            tokens.fields["word_ids"] = gather(positions, row_ids(tokens.splits))
        return Rows(tokens.fields, gather(tokens.splits, word_splits))

    def _tokenize(
        self, texts: tf.Tensor, options: Options, word_ids: bool, truncation: Truncation | None, row_of: RowOf
    ) -> Rows:
        return self.pipeline(texts, *asked_of_pipeline(options, word_ids))


class RoutingTokenizer(BatchTokenizer):
    """Also checks the limits, cuts long texts and shares a large batch out over the cores."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(_pipeline_for(spec))
        self._opens_word = None
        self._uses_all_cores = True  # Plain ops have their own threads.
        if isinstance(self.pipeline, Pipeline):
            self._opens_word = self.pipeline.model.opens_word
            self._uses_all_cores = self.pipeline.model.uses_all_cores
        self._reach = Reach(spec, self.pipeline)
        self._cutter = Cutter(self._reach, self._opens_word)
        # Most options don't reach the text stages, so their traces are shared.
        self._traced_pipeline = functools.cache(
            lambda *asked: traced(lambda texts: self.pipeline(texts, *asked), TEXTS)
        )
        self._router = functools.cache(Router)

    def _tokenize(
        self, texts: tf.Tensor, options: Options, word_ids: bool, truncation: Truncation | None, row_of: RowOf
    ) -> Rows:
        counts_from_start = word_ids or options.return_offsets_mapping
        if truncation and truncation.side not in self._reach.sides - ({"left"} if counts_from_start else set()):
            truncation = None
        wanted, *asked = asked_of_pipeline(options, word_ids)
        tokenize = tokenize_cut = self._traced_pipeline(wanted, *asked)
        if truncation is not None and self._opens_word is None:
            tokenize_cut = self._traced_pipeline(wanted._replace(words=True), *asked)
        limits = Limits(options.max_text_bytes, options.max_batch_bytes)
        cores = 1 if self._uses_all_cores else free_cores()
        return self._router(tokenize, tokenize_cut, self._cutter, limits, cores)(texts, truncation, row_of)


def _pipeline_for(spec: Spec) -> Pipeline | PortablePipeline:
    """TF Text's kernels where they are installed, and otherwise plain ops."""
    # Only the kernels have this limit. It holds for both, so that a file saved without them loads with them.
    for token in spec.added_tokens:
        if "\0" in token.pattern or len(token.pattern.encode()) > LONGEST_TOKEN_BYTES:
            raise unsupported(f"the added token {token.content!r}: it has U+0000 or over {LONGEST_TOKEN_BYTES} bytes")
    if internals.HAS_TF_TEXT:
        return Pipeline(spec)
    try:
        return PortablePipeline(spec)
    except NotPortableError as error:
        raise ValueError(
            f"This tokenizer needs TF Text, which isn't installed, because plain ops can't reproduce {error.what}. "
            "Install tensorflow-text. It has no build for Windows, so use WSL there."
        ) from None


def asked_of_pipeline(options: Options, word_ids: bool) -> tuple[Wanted, bool, str | None]:
    wanted = Wanted(options.split_special_tokens, max_word_bytes=options.max_word_bytes)
    return wanted, word_ids, options.offset_unit if options.return_offsets_mapping else None
