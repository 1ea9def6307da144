"""WordPiece: the longest token at each position, or one unknown token for the whole word."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import constant
from tensorpiece.common.rows import Rows, gather, opens_row, previous, totals_before, true_indices
from tensorpiece.tokenizer import probing
from tensorpiece.tokenizer.kernels.longest_match import WordMatcher
from tensorpiece.tokenizer.kernels.wordpiece_alphabet import WordAlphabet
from tensorpiece.tokenizer.portable.chains import reached
from tensorpiece.tokenizer.portable.code_table import CodeTable
from tensorpiece.tokenizer.portable.stream import TokenStarts, is_edge
from tensorpiece.tokenizer.portable.trie import ROOT, Trie
from tensorpiece.tokenizer.spec import Model, Settings, Spec, from_ranges, require, unsupported
from tensorpiece.tokenizer.text.models.bert_words import BertWords
from tensorpiece.tokenizer.text.pre_tokenizers.bert import BertPreTokenizer
from tensorpiece.tokenizer.text.splitting import by_text, last_splitter
from tensorpiece.tokenizer.text.steps import ByTable, Texts, WordTokenizer, steps_of
from tensorpiece.tokenizer.text.tokens import Wanted, trace_back


@dataclass(frozen=True)
class WordPiece(Model):
    reads = ("WordPiece",)

    unknown_id: int
    prefix: str
    max_word_length: int

    @classmethod
    def read(cls, settings: Settings) -> Self:
        unknown = settings["unk_token"]
        prefix = settings["continuing_subword_prefix"]
        if unknown not in settings["vocab"]:
            raise ValueError(
                f"The unknown token {unknown!r} is not in the vocabulary. Name the right one with `unk_token=...`."
            )
        # With such a prefix none of BERT's words can begin like a continuation, so a token is one or the other.
        if set(map(ord, prefix)).isdisjoint(from_ranges(probing.word_boundaries()[1])):
            raise unsupported(f"the continuing_subword_prefix {prefix!r}, which has no punctuation")
        return cls(settings["vocab"][unknown], prefix, settings["max_input_chars_per_word"])

    def check(self, tokens: Sequence[str | None]) -> None:
        named = [token for token in tokens if token is not None]
        require(len(set(named)) == len(named), "a token has two ids")
        require(0 <= self.unknown_id < len(tokens), "the unknown token is outside the vocabulary")
        require(0 < self.max_word_length < 2**28, "the word limit is out of range")

    def tokenizer(self, spec: Spec) -> WordTokenizer:
        match spec.pre_tokenizers:
            case [BertPreTokenizer() as splitting]:
                return BertWords(spec, splitting, self.unknown_id, self.prefix, self.max_word_length)
        return AnyWordPieceWords(spec, self)

    def portable(self, spec: Spec) -> "PortableWordPieces":
        return PortableWordPieces(spec, self)


class AnyWordPieceWords(WordTokenizer):
    """WordPiece after any pre-tokenizers. The kernel gets one word a row."""

    def __init__(self, spec: Spec, model: WordPiece) -> None:
        self.steps = steps_of(spec.pre_tokenizers)
        self._splitter = last_splitter(self.steps)
        self._limit = model.max_word_length
        alphabet = WordAlphabet(spec.tokens, model.prefix, self._limit)
        self._respelling = ByTable(alphabet.table)
        self._unknown_word = alphabet.unknown_word
        self._kernel = WordMatcher(alphabet.tokens, len(alphabet.ids), 4 * self._limit, split=False)
        self._ids = constant(np.array([*alphabet.ids, model.unknown_id], np.int32))

    def __call__(self, texts: tf.Tensor, wanted: Wanted) -> Rows:
        words = self._splitter.segments(texts)
        respelled = self._respelling.rewrite(Texts(words.strings), wanted.offsets)
        is_long = tf.strings.length(words.strings, "UTF8_CHAR") > self._limit
        pieces = self._kernel(tf.where(is_long, self._unknown_word, respelled.texts))
        fields = {"ids": gather(self._ids, pieces.indices), "opens_word": tf.cast(opens_row(pieces.splits), tf.int32)}
        if wanted.offsets:
            # A word's last token ends with it, also where it stands for a word that is too long.
            ends = tf.tensor_scatter_nd_update(
                pieces.ends, pieces.splits[1:, None] - 1, tf.strings.length(respelled.texts)
            )
            fields |= {"first": pieces.starts, "last": ends - 1}
        return by_text(trace_back(Rows(wanted.pick(fields), pieces.splits), respelled), words, wanted)


class PortableWordPieces:
    """Finds the longest token at every position, and follows those from the start of each word."""

    def __init__(self, spec: Spec, model: WordPiece) -> None:
        self._model = model
        tokens = {token: token_id for token_id, token in enumerate(spec.tokens) if token}
        # Small numbers in place of code points make the trie a third of the size.
        letters = {char: number for number, (char, _) in enumerate(Counter("".join(tokens)).most_common(), 1)}
        self._letters = CodeTable.of({ord(char): number for char, number in letters.items()})
        # An entry's first symbol is 1 if it starts a word, and 0 if it continues one.
        entries = {(1, *(letters[char] for char in token)): token_id for token, token_id in tokens.items()}
        for token, token_id in tokens.items():
            if token.startswith(model.prefix) and token != model.prefix:
                entries[(0, *(letters[char] for char in token.removeprefix(model.prefix)))] = token_id
        self._trie = Trie(entries, missing=-1)

    def __call__(self, codes: tf.Tensor, max_word_bytes: int) -> TokenStarts:
        at_edge = is_edge(codes)
        opens = tf.cast(at_edge | previous(at_edge), tf.int32)
        ids, lengths = self._trie.longest_matches(self._letters(codes), roots=self._trie.step(ROOT, opens))

        count = tf.size(ids)
        words = tf.cumsum(opens) - 1
        starts = true_indices(opens > 0)
        ends = tf.concat([starts, [count]], 0)[1:]
        is_short = ends - starts <= self._model.max_word_length
        match_ends = tf.range(count) + lengths - 1
        goes_on = (ids >= 0) & (match_ends < gather(ends, words)) & gather(is_short, words)
        is_piece = reached(starts, tf.where(goes_on, match_ends, count))

        # A word that is too long, or in which no token fits at some point, is one unknown token.
        dead_ends = totals_before(tf.cast(is_piece & (ids < 0), tf.int32))
        is_known = gather(is_short & tf.equal(gather(dead_ends, starts), gather(dead_ends, ends)), words)
        tokens = true_indices((is_piece & is_known) | (opens > 0))
        return TokenStarts(tokens, gather(tf.where(is_known, ids, self._model.unknown_id), tokens))
