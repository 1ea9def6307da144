"""Unigram on words of many kilobytes, such as a page of Thai or a line of DNA.

The kernel sums scores in float32. Along a long word the sums grow until it can't tell close segmentations apart, and it
picks a worse one here and there. Such a mistake spans a few dozen tokens at most. So the word is cut at every 128th
token, each part is segmented alone, where the sums are small, and that is repeated with the cuts halfway between.
"""

import tensorflow as tf

from tensorpiece.common.graph import branch, loop
from tensorpiece.common.rows import Rows, concat_rows, gather, previous, row_ids, slices, totals_before, true_indices
from tensorpiece.tokenizer.kernels.longest_match import Matches
from tensorpiece.tokenizer.kernels.sentencepiece import SentencePiece

_LONG_WORD_BYTES = 2048
_TOKENS_IN_A_PART = 128
# With offsets, the kernel holds about 200 bytes for each token of a call.
_BYTES_AT_ONCE = 2**20


def best_segmentation(kernel: SentencePiece, words: tf.Tensor, with_offsets: bool) -> Rows:
    """Each word's `indices`, and on request their `starts` and `ends`."""
    names = ("indices", "starts", "ends") if with_offsets else ("indices",)

    def as_rows(tokens: Matches) -> Rows:
        return Rows({name: getattr(tokens, name) for name in names}, tokens.splits)

    def add_next_words(done: Rows) -> Rows:
        rest = words[tf.size(done.splits) - 1 :]
        some = tf.boolean_mask(rest, tf.cumsum(tf.strings.length(rest), exclusive=True) < _BYTES_AT_ONCE)
        tokens = kernel(some, True)
        for shift in (0, _TOKENS_IN_A_PART // 2):
            tokens = _in_parts(kernel, some, tokens, shift)
        return concat_rows(done, as_rows(tokens))

    # Usually the first call of the kernel does all words. If one is long, it does none, and the loop does them all.
    count = tf.size(words)
    has_long_word = tf.reduce_max(tf.strings.length(words)) > _LONG_WORD_BYTES
    done = as_rows(kernel(tf.slice(words, [0], [tf.where(has_long_word, 0, count)]), with_offsets))

    def add_all_words() -> Rows:
        return loop(lambda done: tf.size(done.splits) <= count, add_next_words, done)

    return branch(has_long_word, add_all_words, lambda: done)


def _in_parts(kernel: SentencePiece, words: tf.Tensor, tokens: Matches, shift: int) -> Matches:
    rows = row_ids(tokens.splits)
    columns = tf.range(tf.size(rows)) - gather(tokens.splits, rows)
    # Unknown text must stay one token, so no part starts with it. Its cost is so high that a part starts after it.
    is_unknown = tf.equal(tokens.indices, kernel.unknown_index)
    is_cut = (tf.equal((columns + shift) % _TOKENS_IN_A_PART, 0) | previous(is_unknown)) & ~is_unknown
    # The shorter words stay whole, so that their tokens don't depend on the batch.
    is_in_long_word = gather(tf.strings.length(words), rows) > _LONG_WORD_BYTES
    firsts = true_indices((is_cut & is_in_long_word) | tf.equal(columns, 0))
    word_starts = totals_before(tf.strings.length(words))
    offsets = gather(tokens.starts, firsts)
    starts = gather(word_starts, gather(rows, firsts)) + offsets
    parts = kernel(slices(tf.strings.reduce_join(words), starts, tf.concat([starts, word_starts[-1:]], 0)[1:]), True)
    offsets = gather(offsets, row_ids(parts.splits))
    splits = gather(parts.splits, tf.searchsorted(firsts, tokens.splits))
    return Matches(parts.indices, splits, parts.starts + offsets, parts.ends + offsets)
