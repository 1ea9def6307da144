"""Renders a checkpoint's chat template once, into the text before and after one user turn."""

from typing import Any, NamedTuple

from tensorpiece.common.checkpoint import Checkpoint
from tensorpiece.tokenizer.loading.sources import load_reference

# It stands for a message, and no template changes it.
_MARK = "\ue000message\ue001"
_PROBES = ("Hello.", "  Two\nlines, {braces} and <tags>.\n", "é 中文")


class Chat(NamedTuple):
    before: str
    after: str  # It ends where the assistant's answer starts.
    closing: str  # What follows that answer.
    # Many templates strip the white space from a message's ends.
    strips_left: bool
    strips_right: bool

    def rendered(self, text: str) -> str:
        text = text.lstrip() if self.strips_left else text
        return self.before + (text.rstrip() if self.strips_right else text) + self.after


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
    chat = Chat(
        before,
        after,
        closing=render("Hello.", _MARK).partition(_MARK)[2],
        strips_left=spaced.startswith(before + _MARK),
        strips_right=spaced.endswith(_MARK + after),
    )
    if any(chat.rendered(text) != render(text) for text in _PROBES):
        raise ValueError(
            f"The chat template of {checkpoint.name} rewrites a message, which tensorpiece can't reproduce."
        )
    if system and system.strip() not in before + after:
        raise ValueError(f"The chat template of {checkpoint.name} leaves out a system message. Drop `system`.")
    return chat
