"""Reads a table's `messages`, in which each example is a list of turns with a `role` and a `content`."""

from collections.abc import Mapping

import tensorflow as tf

from tensorpiece.common.columns import Column, assert_none
from tensorpiece.common.conversion import as_tensor
from tensorpiece.common.rows import flatten, gather
from tensorpiece.common.types import Data, Nest
from tensorpiece.tokenizer.loading.chat import Chat

_FORM = "Each example of `messages` must be a list of dicts with a 'role' and a 'content', which is a string."


def message_columns(conversations: Data) -> dict[str, Column]:
    """From data in memory."""
    try:
        return {
            name: as_tensor([[turn[name] for turn in turns] for turns in conversations], if_empty=tf.string)
            for name in ("role", "content")
        }
    except (TypeError, KeyError) as error:
        raise ValueError(f"{_FORM} {error}") from None


def message_inputs(messages: Nest) -> dict[str, Column]:
    if not isinstance(messages, Mapping) or not {"role", "content"} <= set(messages):
        raise ValueError(_FORM)
    return {"roles": messages["role"], "contents": messages["content"]}


def question_and_answer(
    inputs: Mapping[str, Column], chat: Chat | None, needs_answer: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Of a batch. Where there is no answer, the second is the question too."""
    if chat is None:
        raise ValueError("`messages` are turns of a chat. Load the model with `chat=True`.")
    if inputs["roles"].shape.rank != 2:
        raise ValueError(_FORM)
    roles = tf.strings.reduce_join(inputs["roles"], 1, separator=" ")
    is_one_turn = tf.strings.regex_full_match(roles, "(system )?user( assistant)" + ("" if needs_answer else "?"))
    problem = "tensorpiece reads one user turn and its answer, and no chat of more turns. These examples have the turns"
    contents, splits = flatten(inputs["contents"])
    splits = assert_none(splits, roles[~is_one_turn][:1], problem)

    has_system = tf.strings.regex_full_match(roles, "system .*")
    systems = gather(contents, splits[:-1])[has_system]
    others = systems if chat.system is None else systems[tf.not_equal(systems, chat.system)]
    problem = "A model has one system message for all examples. Load it with `system=` set to theirs, or drop this one:"
    starts = assert_none(splits[:-1] + tf.cast(has_system, tf.int32), others[:1], problem)
    return gather(contents, starts), gather(contents, splits[1:] - 1)
