"""Code points to the letters of the normalized text, in which each added token is one letter."""

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import gather, true_indices
from tensorpiece.tokenizer.portable.added_tokens import AddedTokenMatcher
from tensorpiece.tokenizer.portable.alphabet import Alphabet, CodeTable, among
from tensorpiece.tokenizer.spec import SURROGATES, Spec
from tensorpiece.tokenizer.text.normalizers.characters import Characters
from tensorpiece.tokenizer.text.normalizers.mark_order import MarkOrder
from tensorpiece.tokenizer.text.pre_tokenizers.bert import BertPreTokenizer

# A character's properties are these flags, and above them its combining class.
SPACE = 1
PUNCTUATION = 2
_WORD = 4
_CLASS_UNIT = 8


class LetterNormalizer:
    def __init__(self, spec: Spec, characters: Characters, splitting: BertPreTokenizer) -> None:
        table = characters.table() | dict.fromkeys(SURROGATES, "")
        raw = [token for token in spec.added_tokens if not token.normalized]
        normalized = [token for token in spec.added_tokens if token.normalized]
        spellings = [*filter(None, spec.tokens), *(token.pattern for token in normalized)]
        order = _order_that_matters(characters.mark_order, table, set("".join(spellings)))

        is_word = among(spec.word_characters)
        properties = SPACE * among(splitting.whitespace) + PUNCTUATION * among(splitting.punctuation) + _WORD * is_word
        for mark, combining_class in order.classes.items() if order else ():
            if mark.translate(table):
                properties[ord(mark)] += _CLASS_UNIT * combining_class
        self.alphabet = alphabet = Alphabet(spellings, properties, spare=len(spec.added_tokens) + 1)
        self.added_letters = {token: alphabet.end_of_text + 1 + place for place, token in enumerate(spec.added_tokens)}
        # Stands for a deleted character across which marks don't move.
        self._barrier = alphabet.size - 1
        self._classes = alphabet.properties // _CLASS_UNIT if order else None

        # Each code point has a row of letters. The first rows are for the single letters, with 0 for none.
        rows: dict[tuple[int, ...], int] = {(letter,): letter for letter in range(alphabet.size)}
        row_numbers = alphabet.of_code.copy()
        for code, letters in self._changes(table, order).items():
            row_numbers[code] = rows.setdefault(letters or (0,), len(rows))
        width = max(map(len, rows))
        self._rows = np.array([[*letters, *[0] * (width - len(letters))] for letters in rows], np.int32)
        self._row_of = CodeTable(row_numbers)

        def matcher(tokens: list, own: Alphabet, word_flag: int) -> AddedTokenMatcher | None:
            replacements = [*(self.added_letters[token] for token in tokens), alphabet.end_of_text]
            return AddedTokenMatcher(tokens, replacements, own, own.properties & word_flag > 0) if tokens else None

        raw_alphabet = Alphabet((token.pattern for token in raw), is_word * any(token.single_word for token in raw))
        self._raw_letter_of = CodeTable(raw_alphabet.of_code)
        self._raw_tokens = matcher(raw, raw_alphabet, 1)
        self._normalized_tokens = matcher(normalized, alphabet, _WORD)

    def _changes(self, table: dict[int, str], order: MarkOrder | None) -> dict[int, tuple[int, ...]]:
        """The letters of each character that the normalizer doesn't keep as it is."""
        if order is None:
            return {code: self.alphabet.spell(text) for code, text in table.items()}

        def letters_of(char: str) -> tuple[int, ...]:
            return self.alphabet.spell(char.translate(table)) or (() if char in order.classes else (self._barrier,))

        decompositions = order.decomposition.table() | dict.fromkeys(SURROGATES, "")
        parts = {code: decompositions.get(code, chr(code)) for code in table.keys() | decompositions.keys()}
        return {code: tuple(letter for char in text for letter in letters_of(char)) for code, text in parts.items()}

    def __call__(self, codes: tf.Tensor, split_special_tokens: bool) -> tf.Tensor:
        """The letters. What an added token has swallowed may be left as 0."""
        rows = self._row_of(codes)
        if self._raw_tokens is not None:
            rows = _with_tokens(self._raw_tokens, rows, self._raw_letter_of(codes), split_special_tokens)
        letters = tf.reshape(gather(self._rows, rows), [-1])
        letters = gather(letters, true_indices(letters > 0))
        if self._classes is not None:
            letters = _with_marks_sorted(letters, self._classes)
            letters = gather(letters, true_indices(letters < self._barrier))
        if self._normalized_tokens is not None:
            letters = _with_tokens(self._normalized_tokens, letters, letters, split_special_tokens)
        return letters


def _order_that_matters(order: MarkOrder | None, table: dict[int, str], in_tokens: set[str]) -> MarkOrder | None:
    """A word with a mark that no token has is unknown in any order."""
    if order is None or not any(mark in in_tokens and mark.translate(table) for mark in order.classes):
        return None
    return order


def _with_tokens(matcher: AddedTokenMatcher, values: tf.Tensor, letters: tf.Tensor, split_special: bool) -> tf.Tensor:
    may_have_token = tf.reduce_max(gather(matcher.opens_token, letters)) > 0
    return tf.cond(may_have_token, lambda: matcher.replaced(values, letters, split_special), lambda: values)


def _with_marks_sorted(letters: tf.Tensor, class_of_letter: np.ndarray) -> tf.Tensor:
    """A counting sort of each run of marks. A run starts at each letter of the class 0.

    A mark goes behind those of its run that have a lower class, and behind the earlier ones of its own class.
    """
    classes = gather(class_of_letter, letters)

    def sorted_letters() -> tf.Tensor:
        opens = tf.concat([[1], tf.cast(classes[1:] < 1, tf.int32)], 0)
        runs = tf.cumsum(opens) - 1
        bounds = tf.concat([true_indices(opens > 0), tf.shape(letters)], 0)
        starts = gather(bounds, runs)
        ends = gather(bounds, runs + 1)
        places = starts
        for each in np.unique(class_of_letter).tolist():
            is_of_class = tf.equal(classes, each)
            before = tf.pad(tf.cumsum(tf.cast(is_of_class, tf.int32)), [[1, 0]])
            counted = tf.where(classes > each, gather(before, ends), before[:-1]) - gather(before, starts)
            places += tf.where(classes >= each, counted, 0)
        return tf.scatter_nd(tf.expand_dims(places, 1), letters, tf.shape(letters))

    return tf.cond(tf.reduce_max(classes) > 0, sorted_letters, lambda: letters)
