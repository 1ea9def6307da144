"""Texts as the ids of prompts: the tokenizer's template or a chat template around a text that is cut to fit."""

import dataclasses
import functools
import sys

import tensorflow as tf

from tensorpiece.tasks.text_generation.ragged_ids import cut, ragged_ids, side_by_side
from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.loading.chat import Chat
from tensorpiece.tokenizer.spec import Spec, to_ranges
from tensorpiece.tokenizer.spec_layer import Definition, definition_of
from tensorpiece.tokenizer.text.pre_tokenizers.metaspace import Metaspace


class Prompts:
    """A prompt is fixed ids, then the text's own, then fixed ids.

    A chat template has plain words beside the text, as `user\\n` in `<|im_start|>user\\n{text}<|im_end|>`. They can
    merge with the text's first or last characters, so they are tokenized with it, and are kept when it is cut.
    """

    def __init__(self, tokenizer: Tokenizer, chat: Chat | None, first_token: int) -> None:
        """`first_token` is the whole prompt where there would be none."""
        self._tokenizer = tokenizer
        self._chat = chat
        self._first_token = first_token
        spec, options = definition_of(tokenizer)
        self._kept = (0, 0)
        if chat is None:
            self._before, self._after = map(list, spec.template.frame(False, options.add_special_tokens).runs)
        else:
            self._read(chat, spec)

    @property
    def least_length(self) -> int:
        """The tokens of a prompt that has one token of text."""
        return len(self._before) + len(self._after) + sum(self._kept) + 1

    def __call__(self, texts: tf.Tensor, most_tokens: tf.Tensor | int) -> tf.RaggedTensor:
        return self.framed(self.own_ids(texts), most_tokens)

    def own_ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """The ids between the fixed ones, before any cut to fit the model."""
        if self._chat is None:
            if not definition_of(self._tokenizer).options.truncation:
                return ragged_ids(self._tokenizer, texts)
            # The tokenizer's own truncation skips most of a long text.
            return ragged_ids(self._tokenizer, texts, truncation="longest_first")
        for pattern in self._stripped:
            texts = tf.strings.regex_replace(texts, pattern, "", replace_global=False)
        turns = tf.strings.join([self._head, texts, self._tail])
        return ragged_ids(self._turn_tokenizer, turns, split_special_tokens=True)

    def lengths(self, own_ids: tf.RaggedTensor) -> tf.Tensor:
        return tf.cast(own_ids.row_lengths(), tf.int32) + len(self._before) + len(self._after)

    def framed(self, own_ids: tf.RaggedTensor, most_tokens: tf.Tensor | int) -> tf.RaggedTensor:
        """Whole prompts of at most `most_tokens` ids. An empty one gets `first_token`."""
        room = most_tokens - len(self._before) - len(self._after)
        own_ids = cut(own_ids, room, self._tokenizer, "prompt", self._kept)
        if self._before or self._after:
            return side_by_side(self._before, own_ids, self._after)
        is_empty = tf.cast(tf.equal(own_ids.row_lengths(), 0), tf.int64)
        first_tokens = tf.fill([tf.reduce_sum(is_empty)], self._first_token)
        return side_by_side(tf.RaggedTensor.from_row_lengths(first_tokens, is_empty, validate=False), own_ids)

    def _read(self, chat: Chat, spec: Spec) -> None:
        """Splits the template at the added tokens that are nearest to the text. No piece can merge across those.

        ...<|im_start|>    user\\n    {text}    (nothing)    <|im_end|>\\n<|im_start|>assistant\\n
        _before            _head               _tail        _after
        """
        added = {token.id: token for token in spec.added_tokens}
        before = _ids_of(self._tokenizer, chat.before)
        while before and before[-1] not in added:
            before.pop()
        after = _ids_of(self._tokenizer, chat.after)
        while after and after[0] not in added:
            after.pop(0)
        self._before = before
        self._after = after

        # An added token may swallow the white space beside it, and then also that of the text.
        self._head = chat.before
        strips_left = chat.strips_left
        if before:
            _, _, self._head = chat.before.rpartition(added[before[-1]].content)
            if added[before[-1]].rstrip:
                self._head = self._head.lstrip()
                strips_left |= not self._head
        self._tail = chat.after
        strips_right = chat.strips_right
        if after:
            self._tail, _, _ = chat.after.partition(added[after[0]].content)
            if added[after[0]].lstrip:
                self._tail = self._tail.rstrip()
                strips_right |= not self._tail
        self._stripped = []
        if strips_left:
            self._stripped.append(f"^{_white_space()}+")
        if strips_right:
            self._stripped.append(f"{_white_space()}+$")

        template_ids = {*before, *after, *_ids_of(self._tokenizer, chat.closing)}
        self._turn_tokenizer = _for_turns(self._tokenizer, template_ids, follows_a_token=bool(before))
        self._kept = (self._most_tokens_of(self._head), self._most_tokens_of(self._tail))

    def _most_tokens_of(self, words: str) -> int:
        """One more than the template's words have alone, since they may split otherwise beside the text."""
        if not words:
            return 0
        return len(_ids_of(self._turn_tokenizer, words)) + 1


def _ids_of(tokenizer: Tokenizer, text: str) -> list[int]:
    return ragged_ids(tokenizer, tf.constant([text]), split_special_tokens=False).values.numpy().tolist()


@functools.cache
def _white_space() -> str:
    """The class of characters that a template's `trim` takes off, which are those of Python's `strip`."""
    return patterns.any_of(to_ranges(code for code in range(sys.maxunicode + 1) if chr(code).isspace()))


def _for_turns(tokenizer: Tokenizer, template_ids: set[int], follows_a_token: bool) -> Tokenizer:
    """The tokenizer for the stretch between two of the template's tokens, in which none of those can be typed."""
    spec, options = definition_of(tokenizer)
    added = tuple(
        dataclasses.replace(token, special=token.special or token.id in template_ids) for token in spec.added_tokens
    )
    pre_tokenizers = spec.pre_tokenizers
    if follows_a_token:  # A marker that only the start of a text gets doesn't belong here.
        pre_tokenizers = tuple(
            dataclasses.replace(part, prepend="never")
            if isinstance(part, Metaspace) and part.prepend == "first"
            else part
            for part in pre_tokenizers
        )
    if (added, pre_tokenizers) == (spec.added_tokens, spec.pre_tokenizers):
        return tokenizer
    return Tokenizer(Definition(dataclasses.replace(spec, added_tokens=added, pre_tokenizers=pre_tokenizers), options))
