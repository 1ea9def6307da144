"""Byte-level BPE in plain ops."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import constant
from tensorpiece.common.rows import gather, lengths_of, previous, row_ids, totals_before, true_indices
from tensorpiece.tokenizer.portable import chains
from tensorpiece.tokenizer.portable.stream import Stream, TokenStarts, is_edge, run_ends, run_starts, shifted
from tensorpiece.tokenizer.portable.trie import Trie
from tensorpiece.tokenizer.text.pre_tokenizers.byte_level import ALPHABET, bytes_of
from tensorpiece.tokenizer.text.tokens import NO_TOKEN

_BYTES_OF_UTF8 = (*range(0xC0), *range(0xC2, 0xF5))


class Merging:
    """In each turn, every word merges its pair of the lowest rank. Words that have none leave the loop.

    Tokens are numbered by rank, after the 256 bytes. So the lowest number that a word's pairs give is its next token.

    Args:
        tokens: The vocabulary.
        ranks: For each id the rank of the merge that makes it, or a negative number if none does.
        ignores_merges: Whether a word that is a token gets its id, even if no merge makes it.
    """

    def __init__(self, tokens: Sequence[str | None], ranks: Sequence[int], ignores_merges: bool) -> None:
        ids = {spelled: index for index, token in enumerate(tokens) if token and (spelled := bytes_of(token))}
        self.unknown_bytes = [byte for byte in _BYTES_OF_UTF8 if bytes([byte]) not in ids]
        never_made = {tuple(token): index for token, index in ids.items() if ranks[index] < 0}
        self._whole_words = Trie(never_made, NO_TOKEN) if ignores_merges and never_made else None
        merged = [token for token, index in ids.items() if len(token) > 1 and ranks[index] >= 0]
        in_order = [*(bytes([byte]) for byte in range(256)), *sorted(merged, key=lambda token: ranks[ids[token]])]
        numbers = {token: number for number, token in enumerate(in_order)}
        pairs = {_last_pair(token, numbers): numbers[token] for token in merged}
        self._no_token = len(in_order)
        self._pairs = Trie(pairs, self._no_token)
        ids |= {bytes([byte]): NO_TOKEN for byte in self.unknown_bytes}
        self._ids = constant(np.array([*(ids.get(token, 0) for token in in_order), 0], np.int32))
        # Training never ranks a token before its parts. If one is, a merge can change which comes next in its word.
        self._merges_all_at_once = all(max(pair) < number for pair, number in pairs.items())

    def __call__(self, codes: tf.Tensor, max_word_bytes: int) -> TokenStarts:
        """The codes are bytes."""
        count = tf.size(codes)
        at_edge = is_edge(codes)
        opens = at_edge | previous(at_edge)
        bounds = tf.concat([true_indices(opens), [count]], 0)
        lengths = lengths_of(bounds)
        codes = chains.within_run_limit(codes, lengths, "bytes")
        if max_word_bytes < chains.LONGEST_RUN:
            codes = chains.within_word_limit(codes, lengths, max_word_bytes)

        # The first edge stays as the placeholder, and the others need no turn.
        places = true_indices(~at_edge | (tf.range(count) < 1))
        numbers = gather(tf.where(at_edge, self._no_token, codes), places)
        state = [places, numbers, gather(tf.cast(opens, tf.int32), places)]
        results = tf.where(at_edge, 1, chains.collected(self._turn, state, count))
        if self._whole_words is None:
            starts = true_indices(results > 0)
            return TokenStarts(starts, gather(self._ids, gather(results, starts) - 1))
        whole_ids, match_lengths = self._whole_words.longest_matches(codes)
        is_whole = gather(tf.equal(gather(match_lengths, true_indices(opens)), lengths), row_ids(bounds))
        starts = true_indices(opens | ((results > 0) & ~is_whole))
        merged_ids = gather(self._ids, gather(results, starts) - 1)
        return TokenStarts(starts, tf.where(gather(is_whole, starts), gather(whole_ids, starts), merged_ids))

    def _turn(
        self, places: tf.Tensor, numbers: tf.Tensor, opens: tf.Tensor
    ) -> tuple[chains.State, tf.Tensor, tf.Tensor]:
        """The words `a a a b` and `c` become `aa a b`, and `c` is done. A token's result is its number plus 1."""
        count = tf.size(places)
        positions = tf.range(count)
        words = tf.cumsum(opens) - 1

        def least_in_word(values: tf.Tensor) -> tf.Tensor:
            return gather(tf.math.unsorted_segment_min(values, words, count), words)

        ends_word = tf.concat([opens, [1]], 0)[1:] > 0
        merged = tf.where(ends_word, self._no_token, self._pairs.lookup(numbers, shifted(numbers, 1)))
        least = least_in_word(merged)
        is_done = least >= self._no_token
        is_least = tf.equal(merged, least) & ~is_done
        if self._merges_all_at_once:  # In a run such as `a a a`, every other pair.
            merges = is_least & tf.equal((positions - run_starts(is_least)) % 2, 0)
        else:
            merges = tf.equal(positions, least_in_word(tf.where(is_least, positions, count)))
        going = true_indices(~(is_done | previous(merges)) | (places < 1))
        done = true_indices(is_done)
        state = [gather(values, going) for values in (places, tf.where(merges, merged, numbers), opens)]
        return state, gather(places, done), gather(numbers, done) + 1


class ByteDropper:
    """Drops the bytes that have no token, so that their neighbours can merge.

    A word of only such bytes stays, since it counts in the word ids. `Merging` gives each of its bytes `NO_TOKEN`.
    """

    def __init__(self, unknown_bytes: Sequence[int]) -> None:
        # The last entry of each table stands for the edges.
        self._is_unknown = np.isin(range(257), unknown_bytes)
        self._spelled_sizes = np.array([*(len(char.encode()) for char in ALPHABET), 1], np.int32)

    def portable(self, stream: Stream) -> Stream:
        is_unknown = gather(self._is_unknown, tf.minimum(stream.codes, 256))
        return stream.rewritten_if_any(is_unknown, lambda: self._without(stream, is_unknown))

    def _without(self, stream: Stream, is_unknown: tf.Tensor) -> Stream:
        at_edge = is_edge(stream.codes)
        fills_word = gather(at_edge, run_starts(is_unknown) - 1) & gather(at_edge, run_ends(is_unknown))
        is_kept = ~is_unknown | fills_word
        if stream.origins is None:
            return stream.where(is_kept)
        # The reference counts a word's positions as if nothing had been dropped before them, in its spelled UTF-8.
        sizes = gather(self._spelled_sizes, tf.minimum(stream.codes, 256))
        bounds = totals_before(sizes)
        dropped = totals_before(tf.where(is_kept, 0, sizes))
        firsts = bounds[:-1] - (dropped[:-1] - gather(dropped, run_starts(~at_edge)))
        of_first, of_last = (gather(stream.origins, gather(row_ids(bounds), at)) for at in (firsts, firsts + sizes - 1))
        return Stream(stream.codes, tf.concat([of_first[:, :1], of_last[:, 1:]], 1)).where(is_kept)


def _last_pair(token: bytes, numbers: Mapping[bytes, int]) -> tuple[int, ...]:
    """The two tokens that this one is merged from. `BPE` says why there is only one such pair."""
    parts = [token[place : place + 1] for place in range(len(token))]
    while len(parts) > 2:
        merged = [numbers.get(left + right, len(numbers)) for left, right in itertools.pairwise(parts)]
        place = merged.index(min(merged))
        parts[place : place + 2] = [parts[place] + parts[place + 1]]
    return tuple(numbers[part] for part in parts)
