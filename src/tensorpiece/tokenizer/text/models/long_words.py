"""Unigram on words of many kilobytes, such as a page of Thai or a line of DNA.

The kernel sums scores in float32. Along a long word the sums grow until it can't tell close segmentations apart, and it
picks a worse one here and there. Such a mistake spans a few dozen tokens at most. So the word is cut at every 128th
token, each part is segmented alone, where the sums are small, and that is repeated with the cuts halfway between.

The kernel also joins unknown characters one by one, which takes time in the square of their number. So a long run of
them is cut first. That changes no other token, and the caller fuses the unknown ones again.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import branch, loop
from tensorpiece.common.rows import Rows, concat_rows, gather, previous, row_ids, slices, totals_before, true_indices
from tensorpiece.tokenizer.kernels.longest_match import Matches
from tensorpiece.tokenizer.kernels.sentencepiece import SentencePiece
from tensorpiece.tokenizer.text.normalizers import code_points

_LONG_WORD_BYTES = 2048
_TOKENS_IN_A_PART = 128
_UNKNOWN_CHARACTERS_IN_A_PART = 512
# With offsets, the kernel holds about 200 bytes for each token of a call.
_BYTES_AT_ONCE = 2**20


def known_characters(pieces: Sequence[str]) -> np.ndarray:
    """Sorted code points. Two other characters are no pieces, and are side by side in none, so a cut there is safe."""
    known = {piece for piece in pieces if len(piece) == 1}
    others = (piece for piece in pieces if not known.issuperset(piece))
    pairs = [pair for piece in others for pair in itertools.pairwise(piece) if known.isdisjoint(pair)]
    return np.array(sorted(map(ord, known.union(*pairs))), np.int32)


def has_long_word(words: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(tf.strings.length(words)) > _LONG_WORD_BYTES


def best_segmentation(kernel: SentencePiece, known: np.ndarray, words: tf.Tensor, with_offsets: bool) -> Rows:
    """Each word's `indices`, and on request their `starts` and `ends`. `known` is from `known_characters`."""
    names = ("indices", "starts", "ends") if with_offsets else ("indices",)

    def as_rows(tokens: Matches) -> Rows:
        return Rows({name: getattr(tokens, name) for name in names}, tokens.splits)

    def add_next_words(done: Rows) -> Rows:
        rest = words[tf.size(done.splits) - 1 :]
        some = tf.boolean_mask(rest, tf.cumsum(tf.strings.length(rest), exclusive=True) < _BYTES_AT_ONCE)
        owners, offsets = _cuts_in_unknown_text(known, some)
        parts = _parts(some, owners, offsets)
        tokens = kernel(parts, True)
        is_long = gather(tf.strings.length(some) > _LONG_WORD_BYTES, owners)
        for shift in (0, _TOKENS_IN_A_PART // 2):
            tokens = _in_parts(kernel, parts, is_long, tokens, shift)
        first_parts = tf.searchsorted(owners, tf.range(tf.size(some) + 1))
        return concat_rows(done, as_rows(_joined(tokens, offsets, first_parts)))

    # Usually the first call of the kernel does all words. If one is long, it does none, and the loop does them all.
    count = tf.size(words)
    any_is_long = has_long_word(words)
    done = as_rows(kernel(tf.slice(words, [0], [tf.where(any_is_long, 0, count)]), with_offsets))

    def add_all_words() -> Rows:
        return loop(lambda done: tf.size(done.splits) <= count, add_next_words, done)

    return branch(any_is_long, add_all_words, lambda: done)


def _cuts_in_unknown_text(known: np.ndarray, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each part, its word and the byte there at which it starts. Each word has one at least."""
    codes, starts, rows = code_points.decode(tf.strings.join([words, " "]))  # An empty word needs a character too.
    is_unknown = tf.equal(tf.searchsorted(known, codes), tf.searchsorted(known, codes, side="right"))
    is_due = tf.equal(tf.range(tf.size(codes)) % _UNKNOWN_CHARACTERS_IN_A_PART, 0)
    sizes = gather(tf.strings.length(words), rows)
    is_cut = is_due & is_unknown & previous(is_unknown) & (starts < sizes) & (sizes > _LONG_WORD_BYTES)
    firsts = true_indices(is_cut | tf.equal(starts, 0))
    return gather(rows, firsts), gather(starts, firsts)


def _parts(words: tf.Tensor, owners: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    """The words, cut at these bytes of theirs."""
    word_starts = totals_before(tf.strings.length(words))
    starts = gather(word_starts, owners) + offsets
    return slices(tf.strings.reduce_join(words), starts, tf.concat([starts, word_starts[-1:]], 0)[1:])


def _joined(parts: Matches, offsets: tf.Tensor, first_parts: tf.Tensor) -> Matches:
    """A row of tokens for each part -> a row for each word."""
    offsets = gather(offsets, row_ids(parts.splits))
    return Matches(parts.indices, gather(parts.splits, first_parts), parts.starts + offsets, parts.ends + offsets)


def _in_parts(kernel: SentencePiece, words: tf.Tensor, is_long: tf.Tensor, tokens: Matches, shift: int) -> Matches:
    rows = row_ids(tokens.splits)
    columns = tf.range(tf.size(rows)) - gather(tokens.splits, rows)
    # Unknown text must stay one token, so no part starts with it. Its cost is so high that a part starts after it.
    is_unknown = tf.equal(tokens.indices, kernel.unknown_index)
    is_cut = (tf.equal((columns + shift) % _TOKENS_IN_A_PART, 0) | previous(is_unknown)) & ~is_unknown
    # The shorter words stay whole, so that their tokens don't depend on the batch.
    firsts = true_indices((is_cut & gather(is_long, rows)) | tf.equal(columns, 0))
    offsets = gather(tokens.starts, firsts)
    parts = kernel(_parts(words, gather(rows, firsts), offsets), True)
    return _joined(parts, offsets, tf.searchsorted(firsts, tokens.splits))
