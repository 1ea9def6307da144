"""The examples of `TokenClassifier`."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.columns import Column, assert_none
from tensorpiece.common.rows import flatten, gather, join_rows, lengths_of, previous, row_ids, to_ragged, true_indices
from tensorpiece.common.types import Data, Nest
from tensorpiece.encoder.layer import Encoder
from tensorpiece.model.preprocessor import Examples, ReadOptions
from tensorpiece.networks.backbone import Tokens
from tensorpiece.tasks.classes import LabelSet
from tensorpiece.tasks.preprocessor import Batch, TaskPreprocessor, per_token, token_weights
from tensorpiece.tasks.tagging.tag_schemes import TagScheme
from tensorpiece.tasks.tokenized_texts import TokenizedTexts
from tensorpiece.tasks.windows import entity_windows
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.options import IGNORED_LABEL
from tensorpiece.tokenizer.text.repair import repaired

_WORD_KEYS = ("words", "tokens")


class Pieces(NamedTuple):
    """What the tokenizer takes for words. It may find several in one of the user's words, as in "U.S."."""

    tokens: tf.Tensor  # The first token of each.
    words: tf.Tensor  # The user's word that each lies in.
    is_first: tf.Tensor
    is_last: tf.Tensor


def read_words(tokenizer: Tokenizer, words: tf.Tensor, splits: tf.Tensor) -> tuple[TokenizedTexts, Pieces]:
    """Joins each sentence's words, and reads them as `infer` reads a text."""
    texts, word_starts = sentences(words, splits)
    tokenized = TokenizedTexts(tokenizer, texts)
    word_starts += gather(tokenized.origins, row_ids(splits))
    tokens = true_indices(tokenized.opens_word & ~tokenized.is_blank)
    owners = tf.searchsorted(word_starts, gather(tokenized.starts, tokens), side="right") - 1
    is_first = tf.not_equal(owners + 1, previous(owners + 1))
    return tokenized, Pieces(tokens, owners, is_first, tf.concat([is_first, [True]], 0)[1:])


def sentences(words: tf.Tensor, splits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each row's words with spaces between them, and the character at which each word starts."""
    words = repaired(words)
    row_starts = gather(splits, row_ids(splits))
    is_word = tf.cast(tf.not_equal(words, ""), tf.int32)
    words_before = tf.cumsum(is_word, exclusive=True)
    has_space = is_word * (words_before - gather(words_before, row_starts)) > 0
    spaced = tf.strings.join([tf.where(has_space, " ", ""), words])
    starts = tf.cumsum(tf.strings.length(spaced, "UTF8_CHAR"), exclusive=True)
    return join_rows(spaced, splits), starts - gather(starts, row_starts)


def checked_words(words: Column) -> Column:
    if words.shape.rank != 2:
        raise ValueError(f"Each sentence needs a list of words. Split the texts first. Their shape: {words.shape}")
    return words


class TaggingPreprocessor(TaskPreprocessor):
    splits_texts = True
    description = "`(words, tags)` as two lists a sentence, or the keys 'words' or 'tokens', and 'tags' or 'ner_tags'"
    label_keys = ("tags", "ner_tags", "labels", "label")
    list_advice = "For lists of words, `infer` takes `is_split_into_words=True`."

    def __init__(self, model_name: str, encoder: Encoder, classes: LabelSet) -> None:
        super().__init__(model_name, encoder)
        self.classes = classes
        self.scheme = TagScheme(classes.names)

    def convert(self, name: str, values: Data, class_names: list[str] | None) -> Column:
        column = super().convert(name, values, None)
        return column if class_names is None else self.classes.from_class_label(name, column, class_names)

    def name_columns(self, element: Nest, options: ReadOptions) -> Examples:
        parts = self.split(element)
        inputs = self._inputs(parts.inputs)
        if "text" in inputs and (options.with_labels or parts.labels is not None or inputs["text"].shape.rank == 2):
            inputs = {"words": inputs["text"]}
        return self.examples(parts, inputs, options)

    def _inputs(self, given: Nest) -> dict[str, Nest]:
        if isinstance(given, Mapping) and "input_ids" not in given:
            if key := self.pick(given, _WORD_KEYS):
                return {"words": self.texts(given[key], key)}
            if "text" not in given:
                raise self.wrong_keys(given, ["words", "tags"])
        return self.inputs(given)

    def check(self, examples: Examples, options: ReadOptions) -> Examples:
        inputs = examples.inputs
        inputs = {"words": checked_words(inputs["words"])} if "words" in inputs else self.one_row_each(inputs)
        labels = {"label": self._tag_ids(inputs, examples.labels["label"])} if options.with_labels else {}
        return examples._replace(inputs=inputs, labels=labels)

    def _tag_ids(self, inputs: dict[str, Nest], given: Column) -> Column:
        if "input_ids" in inputs:
            per_token(given, inputs, "" if given.dtype == tf.string else 0, "labels")
            return self.classes.ids(given, may_be_blank=True)
        if given.shape.rank != 2:
            raise ValueError(f"Each sentence needs a list of words and a list of tags. The tags' shape: {given.shape}")
        words, splits = flatten(inputs["words"])
        tags, tag_splits = flatten(given)
        counts = tf.stack([lengths_of(splits), lengths_of(tag_splits)], 1)
        problem = "A sentence needs one tag for each word. Its words and tags:"
        tags = assert_none(tags, counts[counts[:, 0] != counts[:, 1]][:1], problem)
        ids = self.classes.ids(tags, may_be_blank=True)
        # A padded batch has "" for both the word and the tag.
        is_untagged = (ids < 0) & ~self.classes.is_ignored(tags) & tf.not_equal(words, "")
        return to_ragged(assert_none(ids, words[is_untagged][:3], "These words have no tag:"), splits)

    def batch(self, examples: Examples) -> Batch:
        if "input_ids" in examples.inputs:
            targets = per_token(examples.labels["label"], examples.inputs, IGNORED_LABEL, "labels")
            return Batch(self.tokens(examples.inputs), targets, weights=token_weights(examples))
        tokenized, pieces = read_words(self.tokenizer, *flatten(examples.inputs["words"]))
        windows = entity_windows(self.tokenizer, tokenized)

        def by_position(values: tf.Tensor, fill: int) -> tf.Tensor:
            """A value for each piece -> `[windows, width]`, with the value at the piece's first token."""
            by_token = tf.fill([tf.size(tokenized.ids) + 1], fill)
            by_token = tf.tensor_scatter_nd_update(by_token, pieces.tokens[:, None] + 1, values)
            return windows.padded(gather(by_token, tf.where(windows.is_central, windows.tokens + 1, 0)), fill)

        tags = gather(flatten(examples.labels["label"])[0], pieces.words)
        tags = tf.where(tags < 0, tags, self.scheme.of_pieces(tf.maximum(tags, 0), pieces.is_first, pieces.is_last))
        tokens = windows.features(self.tokenizer)
        tokens["is_later_piece"] = by_position(tf.cast(~pieces.is_first, tf.int32), 0)
        return Batch(tokens, by_position(tags, IGNORED_LABEL), windows.texts)

    def tokens(self, inputs: Mapping[str, Nest], ragged: bool = False) -> Tokens:
        if "words" in inputs:
            inputs = {"text": sentences(*flatten(inputs["words"]))[0]}
        return super().tokens(inputs, ragged)
