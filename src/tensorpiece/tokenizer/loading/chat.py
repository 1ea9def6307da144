"""Renders a checkpoint's chat template once, into the texts around one question and its answer."""

import functools
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tensorpiece.common.checkpoint import Checkpoint
from tensorpiece.tokenizer.loading.sources import load_reference

# They stand for the messages, and no template changes them.
_MARK = "\ue000message\ue001"
_ANSWER_MARK = "\ue000answer\ue001"
_PROBES = ("Hello.", "  Two\nlines, {braces} and <tags>.\n", "é 中文")


class Answer(NamedTuple):
    before: str  # All that stands between the question and the answer.
    after: str
    # The characters that the template takes off the answer's ends.
    strips_left: str
    strips_right: str
    rewrites: list[str]  # An answer that has one of these is taken apart, as Qwen3's template does at `</think>`.


class Chat(NamedTuple):
    before: str
    after: str  # It ends where the assistant starts to write.
    # Many templates strip the white space from a question's ends.
    strips_left: bool
    strips_right: bool
    answer: Answer | None  # None if a question with its answer doesn't continue the question alone.
    system: str | None = None

    def rendered(self, text: str) -> str:
        return self.before + self._stripped(text) + self.after

    def rendered_with(self, text: str, answer: Answer, reply: str) -> str:
        reply = reply.lstrip(answer.strips_left).rstrip(answer.strips_right)
        return self.before + self._stripped(text) + answer.before + reply + answer.after

    def _stripped(self, text: str) -> str:
        text = text.lstrip() if self.strips_left else text
        return text.rstrip() if self.strips_right else text

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"answer": self.answer and self.answer._asdict()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Chat":
        return cls(**{**stored, "answer": stored["answer"] and Answer(**stored["answer"])})


@functools.cache
def white_space() -> str:
    """The characters that a template's `trim` takes off, which are those of Python's `strip`."""
    return "".join(filter(str.isspace, map(chr, range(sys.maxunicode + 1))))


def read_chat(checkpoint: Checkpoint, system: str | None) -> Chat:
    if system is not None and not isinstance(system, str):
        raise TypeError(f"`system` must be one string. Received: {system!r:.80}")
    checkpoint.file("chat_template.jinja")  # transformers would do without one that it failed to fetch.
    tokenizer = load_reference(checkpoint, {})
    if not tokenizer.chat_template:
        raise ValueError(f"{checkpoint.name} has no chat template. Drop `chat=True`, or load a model made for chat.")

    def render(text: str, answer: str | None = None) -> str:
        turns: list[dict[str, Any]] = [] if system is None else [{"role": "system", "content": system}]
        turns.append({"role": "user", "content": text})
        if answer is not None:
            turns.append({"role": "assistant", "content": answer})
        try:
            return tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=answer is None)
        except Exception as error:  # A template may raise anything.
            raise ValueError(f"The chat template of {checkpoint.name} refuses these turns: {error}") from error

    before, _, after = render(_MARK).partition(_MARK)
    spaced = render(f" {_MARK} ")
    chat = Chat(before, after, spaced.startswith(before + _MARK), spaced.endswith(_MARK + after), None, system)
    if any(chat.rendered(text) != render(text) for text in _PROBES):
        raise ValueError(
            f"The chat template of {checkpoint.name} rewrites a message, which tensorpiece can't reproduce."
        )
    if system and system.strip() not in before + after:
        raise ValueError(f"The chat template of {checkpoint.name} leaves out a system message. Drop `system`.")
    return chat._replace(answer=_read_answer(chat, render, tokenizer.get_chat_template()))


def _read_answer(chat: Chat, render: Callable[[str, str], str], template: str) -> Answer | None:
    def is_rendered_as(reply: str, like: str) -> bool:
        try:
            return render(_MARK, reply) == chat.before + _MARK + before + like + after
        except ValueError:
            return False

    try:
        whole = render(_MARK, _ANSWER_MARK)
    except ValueError:
        return None
    before, _, after = whole.removeprefix(chat.before + _MARK).partition(_ANSWER_MARK)
    if not is_rendered_as(_ANSWER_MARK, _ANSWER_MARK) or not before.startswith(chat.after):
        return None
    # A template can only look for strings that it spells out.
    quoted = {single or double for single, double in re.findall(r"""'([^']*)'|"([^"]*)\"""", template)}
    answer = Answer(
        before,
        after,
        strips_left="".join(space for space in white_space() if is_rendered_as(space + _ANSWER_MARK, _ANSWER_MARK)),
        strips_right="".join(space for space in white_space() if is_rendered_as(_ANSWER_MARK + space, _ANSWER_MARK)),
        rewrites=sorted(text for text in quoted if text and not is_rendered_as(f"a{text}b", f"a{text}b")),
    )
    replies = [reply for reply in _PROBES if not any(text in reply for text in answer.rewrites)]
    if any(chat.rendered_with(text, answer, reply) != render(text, reply) for text in _PROBES for reply in replies):
        return None
    return answer
