"""Letters to WordPiece's ids."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import gather, previous, totals_before, true_indices
from tensorpiece.tokenizer.portable.normalizing import PUNCTUATION, SPACE, LetterNormalizer
from tensorpiece.tokenizer.portable.trie import NO_MATCH, Trie, reached
from tensorpiece.tokenizer.sequence.truncation import Span
from tensorpiece.tokenizer.spec import Spec
from tensorpiece.tokenizer.text.models.wordpiece import WordPiece

_END_ID = -2


class PieceRows(NamedTuple):
    ids: tf.Tensor  # Of all texts. What lies between two texts is no token.
    words: tf.Tensor  # The number of each token's word, counted through all texts.
    texts: Span


class WordPieces:
    """A symbol is twice a letter, plus 1 if it starts a word. So one trie holds `ab` and `##ab`, as `a'b` and `ab`,
    and no match reaches into the next word."""

    def __init__(self, spec: Spec, model: WordPiece, normalizer: LetterNormalizer) -> None:
        alphabet = normalizer.alphabet
        self._model = model
        # Whether a letter is dropped, and whether it parts words. Those that stand for no character are words.
        is_dropped = alphabet.properties & SPACE > 0
        is_dropped[0] = True
        parts_words = is_dropped | (alphabet.properties & PUNCTUATION > 0)
        parts_words[alphabet.end_of_text :] = True
        self._is_kept = (~is_dropped).astype(np.int32)
        self._parts_words = parts_words.astype(np.int32)

        entries: dict[tuple[int, ...], int] = {(2 * alphabet.end_of_text + 1,): _END_ID}
        entries |= {(2 * letter + 1,): token.id for token, letter in normalizer.added_letters.items()}
        for token_id, token in enumerate(spec.tokens):
            continues = bool(token) and token != model.prefix and token.startswith(model.prefix)  # type: ignore[union-attr]
            letters = alphabet.spell((token or "").removeprefix(model.prefix * continues))
            is_one_mark = len(letters) == 1 and not continues
            if letters and (is_one_mark or not parts_words[list(letters)].any()):  # No word holds any other token.
                entries[(2 * letters[0] + (not continues), *(2 * letter for letter in letters[1:]))] = token_id
        self._trie = Trie(entries, 2 * alphabet.size)

    def __call__(self, letters: tf.Tensor) -> PieceRows:
        parts_words = gather(self._parts_words, letters)
        opens = tf.maximum(parts_words, tf.concat([[1], parts_words], 0)[:-1])
        kept = true_indices(gather(self._is_kept, letters) > 0)
        opens = gather(opens, kept)
        ids, lengths = self._trie.longest_matches(2 * gather(letters, kept) + opens)

        count = tf.size(ids)
        words = tf.cumsum(opens) - 1
        starts = true_indices(opens > 0)
        ends = tf.concat([starts, [count]], 0)[1:]
        is_short = ends - starts <= self._model.max_word_length
        match_ends = tf.range(count) + lengths
        goes_on = (lengths > 0) & (match_ends < gather(ends, words)) & gather(is_short, words)
        is_piece = reached(starts, tf.where(goes_on, match_ends, count))

        # A word that is too long, or in which no token fits at some point, is one unknown token.
        dead_ends = totals_before(tf.cast(is_piece & tf.equal(ids, NO_MATCH), tf.int32))
        is_known = gather(is_short & tf.equal(gather(dead_ends, starts), gather(dead_ends, ends)), words)
        tokens = true_indices((is_piece & is_known) | (opens > 0))
        ids = gather(tf.where(is_known, ids, self._model.unknown_id), tokens)

        text_ends = true_indices(tf.equal(ids, _END_ID))
        text_starts = previous(text_ends + 1)
        return PieceRows(ids, gather(words, tokens), Span(text_starts, text_ends - text_starts))
