"""Sources and their targets, as the rows that a generator trains on."""

import functools
from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.columns import assert_none
from tensorpiece.common.rows import flatten
from tensorpiece.tasks.text_generation.chat_template import ChatTemplate
from tensorpiece.tasks.text_generation.lengths import Lengths, fitting, if_fitting
from tensorpiece.tasks.text_generation.prompts import Prompts
from tensorpiece.tasks.text_generation.ragged_ids import lengths_in, ragged_ids, side_by_side, sliced
from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.loading.chat import Chat
from tensorpiece.tokenizer.sequence.padding import pad_rows
from tensorpiece.tokenizer.spec_layer import definition_of


class Pair(NamedTuple):
    sources: tf.RaggedTensor
    targets: tf.RaggedTensor  # The loss is on these.
    trailing: tf.RaggedTensor | None = None  # What a chat template puts after the end token.


class Pairs:
    def __init__(
        self, tokenizer: Tokenizer, prompts: Prompts, lengths: Lengths, chat: Chat | None, end_tokens: tuple[int, ...]
    ) -> None:
        self._tokenizer = tokenizer
        self._prompts = prompts
        self._lengths = lengths
        self._chat = chat
        self._end_tokens = end_tokens

    def for_two_stacks(self, sources: tf.Tensor, targets: tf.Tensor, rows: tf.Tensor) -> Pair:
        """For a network with an encoder."""
        spec, options = definition_of(self._tokenizer)
        before, after = spec.template.frame(False, options.add_special_tokens).runs
        whole = side_by_side(before, ragged_ids(self._tokenizer, targets), after)
        source_ids = self._prompts.within(self._prompts.text_ids(sources), self._lengths.source, rows)
        return Pair(source_ids, self._within(whole, self._lengths.target, rows))

    def for_one_row(self, sources: tf.Tensor, targets: tf.Tensor, rows: tf.Tensor) -> Pair:
        """For a decoder alone, in which a target follows its source."""
        lengths = self._lengths
        text_ids = self._prompts.text_ids(sources)
        merged: tf.Tensor | int = 0
        trailing: list[int] = []
        if self._chat is None:
            whole = side_by_side(ragged_ids(self._tokenizer, targets), self._end_tokens[:1])
        else:
            whole, merged, trailing = self._answers(self._prompts.whole(text_ids), sources, targets, rows)

        source_room: tf.Tensor | int = lengths.source
        target_room: tf.Tensor | int = lengths.target
        may_share = lengths.truncates_sources and lengths.truncates_targets
        if may_share:  # Where both don't fit the model's positions, each may keep half of them.
            least_room = min(lengths.positions // 2, lengths.positions - self._prompts.least_length)
            left_over = lengths.positions - tf.minimum(self._prompts.lengths(text_ids), source_room)
            target_room = tf.minimum(tf.maximum(left_over, least_room), target_room)
        target_ids = self._within(whole, target_room, rows)
        if may_share:
            source_room = tf.minimum(lengths.positions - lengths_in(target_ids), source_room)
        source_ids = self._prompts.within(text_ids, source_room, rows)
        source_ids = sliced(source_ids, 0, lengths_in(source_ids) - merged)

        sizes = lengths_in(source_ids) + lengths_in(target_ids)
        advice = "Shorten it, or load the model with `truncation=True` to cut it."
        sizes = if_fitting(sizes, sizes, lengths.positions, rows, "prompt with its target", advice)
        room = tf.where(tf.equal(lengths_in(target_ids), lengths_in(whole)), lengths.positions - sizes, 0)
        return Pair(source_ids, target_ids, sliced(side_by_side(sliced(whole, 0, 0), trailing), 0, room))

    def _within(self, targets: tf.RaggedTensor, room: tf.Tensor | int, rows: tf.Tensor) -> tf.RaggedTensor:
        """A target that is cut loses its end token too, or the model would learn to stop there."""
        if self._lengths.truncates_targets:
            return sliced(targets, 0, room)
        return fitting(targets, room, rows, "target", self._lengths.advice("target"))

    @functools.cached_property
    def _template(self) -> ChatTemplate:
        assert self._chat is not None
        return ChatTemplate(self._tokenizer, self._chat, with_answer=True)

    def _answers(
        self, prompts: tf.RaggedTensor, questions: tf.Tensor, answers: tf.Tensor, rows: tf.Tensor
    ) -> tuple[tf.RaggedTensor, tf.Tensor, list[int]]:
        """What the template has after each prompt, up to its first end token.

        It also gives how many of each prompt's last tokens have merged into that, and the ids after the end token.
        """
        if self._chat is None or self._chat.answer is None:
            raise ValueError(
                "This chat template doesn't write an answer as the continuation of its question, so no training row "
                "can match both. Train on ids that you make with `apply_chat_template`."
            )
        if rewrites := self._chat.answer.rewrites:
            is_rewritten = tf.strings.regex_full_match(
                answers, f"(?s).*({'|'.join(map(patterns.literal, rewrites))}).*"
            )
            problem = f"This chat template takes apart an answer that has one of {rewrites}. Drop that from the row"
            answers = assert_none(answers, rows[is_rewritten][:1], problem)
        whole = self._template(questions, answers)

        width = tf.reduce_max(tf.pad(lengths_in(prompts), [[0, 1]]))
        is_same = tf.equal(
            pad_rows(*flatten(prompts), width, -1, "right"), pad_rows(*flatten(whole), width, -2, "right")
        )
        shared = tf.reduce_sum(tf.math.cumprod(tf.cast(is_same, tf.int32), 1), 1)
        closing = self._template.pieces[-1] if isinstance(self._template.pieces[-1], list) else []
        end = next((place for place, token in enumerate(closing) if token in self._end_tokens), len(closing))
        trailing = closing[end + 1 :]
        return sliced(whole, shared, lengths_in(whole) - len(trailing)), lengths_in(prompts) - shared, trailing
