"""Texts as the ids of prompts: the tokenizer's template or a chat template around each text."""

import tensorflow as tf

from tensorpiece.tasks.text_generation.chat_template import ChatTemplate, Passage
from tensorpiece.tasks.text_generation.lengths import Lengths, fitting
from tensorpiece.tasks.text_generation.ragged_ids import cut, ids_of, lengths_in, ragged_ids, side_by_side
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.loading.chat import Chat
from tensorpiece.tokenizer.spec_layer import definition_of


class Prompts:
    """A prompt is fixed ids, then the text's, then fixed ids.

    A chat template has plain words beside the text, as `user\\n` in `<|im_start|>user\\n{text}<|im_end|>`. They are
    tokenized with the text, and are kept when it is cut.
    """

    def __init__(self, tokenizer: Tokenizer, chat: Chat | None, first_token: int, lengths: Lengths) -> None:
        """`first_token` is the whole prompt where there would be none."""
        self._tokenizer = tokenizer
        self._first_token = first_token
        self._lengths = lengths
        self._template = None if chat is None else ChatTemplate(tokenizer, chat)
        self._kept = (0, 0)
        if self._template is None:
            spec, options = definition_of(tokenizer)
            self._before, self._after = map(list, spec.template.frame(False, options.add_special_tokens).runs)
            return
        pieces = self._template.pieces
        self._before = pieces[0] if isinstance(pieces[0], list) else []
        self._after = pieces[-1] if isinstance(pieces[-1], list) else []
        (passage,) = (piece for piece in pieces if isinstance(piece, Passage))
        self._kept = (_most_tokens_of(passage, 0), _most_tokens_of(passage, -1))

    @property
    def least_length(self) -> int:
        """The tokens of a prompt that has one token of text."""
        return len(self._before) + len(self._after) + sum(self._kept) + 1

    def text_ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """The ids between the fixed ones."""
        if self._template is not None:
            return next(ids for ids in self._template.piece_ids(texts) if isinstance(ids, tf.RaggedTensor))
        if not self._lengths.truncates_sources:
            return ragged_ids(self._tokenizer, texts)
        # The tokenizer's truncation skips most of a long text.
        return ragged_ids(self._tokenizer, texts, truncation="longest_first", max_length=self._lengths.source)

    def lengths(self, text_ids: tf.RaggedTensor) -> tf.Tensor:
        return tf.maximum(lengths_in(text_ids) + len(self._before) + len(self._after), 1)

    def within(self, text_ids: tf.RaggedTensor, most_tokens: tf.Tensor | int, rows: tf.Tensor) -> tf.RaggedTensor:
        """Whole prompts of at most `most_tokens` ids. Longer ones are cut if the user has asked for that."""
        if not self._lengths.truncates_sources:
            return fitting(self.whole(text_ids), most_tokens, rows, "prompt", self._lengths.advice("source"))
        room = most_tokens - len(self._before) - len(self._after)
        return self.whole(cut(text_ids, room, definition_of(self._tokenizer).options.truncation_side, self._kept))

    def whole(self, text_ids: tf.RaggedTensor) -> tf.RaggedTensor:
        """With the fixed ids. An empty prompt gets `first_token`."""
        if self._before or self._after:
            return side_by_side(self._before, text_ids, self._after)
        is_empty = tf.cast(tf.equal(text_ids.row_lengths(), 0), tf.int64)
        first_tokens = tf.fill([tf.reduce_sum(is_empty)], self._first_token)
        return side_by_side(tf.RaggedTensor.from_row_lengths(first_tokens, is_empty, validate=False), text_ids)


def _most_tokens_of(passage: Passage, place: int) -> int:
    """One more than the template's words have alone, since they may split otherwise beside the text."""
    words = str(passage.parts[place])
    return len(ids_of(passage.tokenizer, words)) + 1 if words else 0
