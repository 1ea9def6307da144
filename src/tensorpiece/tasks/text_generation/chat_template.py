"""A rendered chat template with texts in its gaps, as ids."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tensorpiece.tasks.text_generation.ragged_ids import ids_of, ragged_ids, side_by_side
from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.loading.chat import Chat, white_space
from tensorpiece.tokenizer.spec import AddedToken, Ranges, to_ranges
from tensorpiece.tokenizer.spec_layer import Definition, definition_of
from tensorpiece.tokenizer.text.pre_tokenizers.metaspace import Metaspace


class Passage(NamedTuple):
    """What lies between two added tokens. Its plain words may merge with the texts, so all are tokenized together."""

    parts: list[str | int]  # The template's words, and the numbers of the texts.
    tokenizer: Tokenizer
    # The white space that the added tokens on either side swallow.
    swallowed_left: Ranges
    swallowed_right: Ranges

    def ids(self, texts: Sequence[tf.Tensor]) -> tf.RaggedTensor:
        joined = tf.strings.join([part if isinstance(part, str) else texts[part] for part in self.parts])
        stripped = _stripped(joined, self.swallowed_left, self.swallowed_right)
        return ragged_ids(self.tokenizer, stripped, split_special_tokens=True)


class ChatTemplate:
    """A prompt's template, or with `with_answer` that of a training row. Its `pieces` are fixed ids and passages:

    ...<|im_start|>    user\\n{question}    <|im_end|>\\n<|im_start|>    assistant\\n{answer}    <|im_end|>\\n
    """

    def __init__(self, tokenizer: Tokenizer, chat: Chat, with_answer: bool = False) -> None:
        spec = definition_of(tokenizer).spec
        self._stripped = [(white_space() * chat.strips_left, white_space() * chat.strips_right)]
        literals = [chat.before, chat.after]
        closing = chat.answer.after if chat.answer else ""
        reserved = {token for literal in (*literals, closing) for token in ids_of(tokenizer, literal)}
        if with_answer:
            assert chat.answer is not None
            literals[1:] = [chat.answer.before, closing]
            self._stripped.append((chat.answer.strips_left, chat.answer.strips_right))

        def passage(parts: list[str | int], left: AddedToken | None, right: AddedToken | None) -> Passage:
            return Passage(
                parts,
                _for_turns(tokenizer, reserved, follows_a_token=left is not None),
                spec.whitespace if left and left.rstrip else (),
                spec.whitespace if right and right.lstrip else (),
            )

        self.pieces: list[list[int] | Passage] = []
        parts: list[str | int] = []
        left = None
        for number, literal in enumerate(literals):
            is_last = number == len(literals) - 1
            ids = ids_of(tokenizer, literal)
            added = {token.id: token for token in spec.added_tokens if token.content in literal}
            places = [place for place, token in enumerate(ids) if token in added]
            if places:
                first = added[ids[places[0]]]
                if number > 0:
                    self.pieces.append(passage([*parts, literal.partition(first.content)[0]], left, first))
                self.pieces.append(ids[places[0] if number > 0 else 0 : len(ids) if is_last else places[-1] + 1])
                left = added[ids[places[-1]]]
                parts = [literal.rpartition(left.content)[2], number]
            elif is_last:
                self.pieces.append(passage([*parts, literal], left, None))
            else:
                parts += [literal, number]

    def piece_ids(self, *texts: tf.Tensor) -> list[list[int] | tf.RaggedTensor]:
        stripped = [
            _stripped(text, to_ranges(map(ord, left)), to_ranges(map(ord, right)))
            for text, (left, right) in zip(texts, self._stripped, strict=True)
        ]
        return [piece.ids(stripped) if isinstance(piece, Passage) else piece for piece in self.pieces]

    def __call__(self, *texts: tf.Tensor) -> tf.RaggedTensor:
        return side_by_side(*self.piece_ids(*texts))


def _stripped(texts: tf.Tensor, left: Ranges, right: Ranges) -> tf.Tensor:
    if left:
        texts = tf.strings.regex_replace(texts, f"^{patterns.any_of(left)}+", "", replace_global=False)
    if right:
        texts = tf.strings.regex_replace(texts, f"{patterns.any_of(right)}+$", "", replace_global=False)
    return texts


def _for_turns(tokenizer: Tokenizer, template_ids: set[int], follows_a_token: bool) -> Tokenizer:
    """The tokenizer for the passage between two of the template's tokens, in which none of those can be typed."""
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
