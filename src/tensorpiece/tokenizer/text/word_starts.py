"""Finds where words start among stored ids, for whole-word masking without `word_ids`."""

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import constant
from tensorpiece.common.rows import gather, join_rows, previous, row_ids, totals_before, true_indices
from tensorpiece.tokenizer.portable.pipeline import PortablePipeline
from tensorpiece.tokenizer.spec import Spec
from tensorpiece.tokenizer.text.models.wordpiece import WordPiece
from tensorpiece.tokenizer.text.offsets import UNTRIMMED_BYTES
from tensorpiece.tokenizer.text.pipeline import Pipeline
from tensorpiece.tokenizer.text.pre_tokenizers.byte_level import ByteLevel, bytes_of
from tensorpiece.tokenizer.text.pre_tokenizers.metaspace import Metaspace
from tensorpiece.tokenizer.text.pre_tokenizers.whitespace_split import WhitespaceSplit
from tensorpiece.tokenizer.text.tokens import Wanted


class WordStarts:
    def __init__(self, spec: Spec, pipeline: Pipeline | PortablePipeline) -> None:
        self._pipeline = pipeline
        self._bytes = None
        opens_word = None
        match spec.pre_tokenizers, spec.model:
            case _, WordPiece(prefix=prefix):
                opens_word = spec.ids_where(lambda token: token == prefix or not token.startswith(prefix))
            case [Metaspace(marker, split=True)] | [WhitespaceSplit(), Metaspace(marker, "always", True)], _:
                opens_word = spec.ids_where(lambda token: token.startswith(marker))
            case [*_, ByteLevel()], _:
                opens_word = spec.ids_where(lambda token: False)
                opens_word[[token.id for token in spec.added_tokens]] = True
                spelled = (bytes_of(token or "") or b"" for token in spec.spellings())
                self._bytes = constant(np.where(opens_word, b"", np.array(list(spelled), object)), tf.string)
        self._opens_word = None if opens_word is None else constant(opens_word)

    def __call__(self, ids: tf.Tensor, opens_row: tf.Tensor) -> tf.Tensor:
        if self._opens_word is None:
            raise ValueError("This tokenizer's ids don't show where words start. Tokenize with `return_word_ids=True`.")
        is_marked = gather(self._opens_word, ids)
        if self._bytes is None:
            return is_marked | opens_row
        # A word need not start with a space, so the text between added tokens is spelled out and split again.
        opens_text = opens_row | is_marked | previous(is_marked)
        spelled = gather(self._bytes, ids)
        splits = tf.concat([true_indices(opens_text), tf.shape(ids)], 0)
        bounds = totals_before(tf.strings.length(spelled))
        again = self._pipeline(join_rows(spelled, splits), Wanted(words=True), offset_unit=UNTRIMMED_BYTES)
        starts = gather(gather(bounds, splits), row_ids(again.splits)) + again.fields["offsets"][:, 0]
        words_at = tf.scatter_nd(starts[:, None], again.fields["opens_word"], bounds[-1:] + 1)
        return opens_text | (gather(words_at, bounds[:-1]) > 0)
