"""Texts as the span tasks see them: all their tokens, their words, and overlapping windows."""

from typing import Any, NamedTuple

import tensorflow as tf

from tensorpiece.layers.base import definition_of
from tensorpiece.layers.tokenizer import Tokenizer
from tensorpiece.outputs import token_fills
from tensorpiece.rows import Rows, flatten, gather, lengths_of, opens_row, previous, row_ids, slices, true_indices
from tensorpiece.sequence.padding import pad_rows, padded_width
from tensorpiece.sequence.template import apply_template
from tensorpiece.sequence.truncation import Span, windows
from tensorpiece.text.normalizers import code_points
from tensorpiece.text.steps import repair_table

# Thai and Lao, Tibetan, Myanmar, Khmer, and the scripts and punctuation of Chinese and Japanese.
_WITHOUT_SPACES = (
    *((0x0E00, 0x109F), (0x1780, 0x17FF), (0x2E80, 0x312F), (0x3190, 0xA4CF)),
    *((0xF900, 0xFAFF), (0xFF61, 0xFF9F), (0x20000, 0x3FFFF)),
)
_MOST_OVERLAP = 128
_ENTITY_WINDOW = 160
_ENTITY_OVERLAP = 64
LONGEST_ANSWER = 30
WHOLE_TEXTS = {
    **dict.fromkeys(("padding", "truncation", "add_special_tokens", "is_split_into_words"), False),
    **dict.fromkeys(("return_overflowing_tokens", "return_token_type_ids", "return_attention_mask"), False),
    "offset_unit": "character",
}


def token_ids(tokenizer: Tokenizer, texts: tf.Tensor, **options: Any) -> Rows:
    fields = tokenizer(texts, **WHOLE_TEXTS, **options)
    return Rows({name: values.values for name, values in fields.items()}, flatten(fields["input_ids"])[1])


class Reading:
    """The tokens of a batch of texts, end to end. Characters are counted across the batch too.

    `starts` and `ends` leave out white space. A word ends where the tokenizer's does, and also at each token in a
    script that is written without spaces.
    """

    def __init__(self, tokenizer: Tokenizer, texts: tf.Tensor) -> None:
        fields, self.splits = token_ids(tokenizer, texts, return_offsets_mapping=True, return_word_ids=True)
        self.ids, self.rows = fields["input_ids"], row_ids(self.splits)
        # With one more character after each text, every position up to its end has one.
        ended = tf.strings.join([repair_table().apply(texts), "."])
        self._joined = tf.strings.reduce_join(ended)
        codes, self._bytes, _ = code_points.decode(self._joined[None])
        self.origins = tf.cumsum(tf.strings.length(ended, "UTF8_CHAR"), exclusive=True)

        solid = true_indices(~code_points.within(definition_of(tokenizer).spec.whitespace, codes))
        starts, ends = (fields["offset_mapping"][:, side] + gather(self.origins, self.rows) for side in (0, 1))
        self.starts = gather(solid, tf.searchsorted(solid, starts))
        self.ends = gather(tf.concat([[0], solid + 1], 0), tf.searchsorted(solid, ends))
        self.is_blank = self.ends <= self.starts

        is_spaceless = code_points.within(_WITHOUT_SPACES, codes)
        borders = gather(is_spaceless | previous(is_spaceless), self.starts) & (self.starts >= previous(self.ends))
        # After a blank token, a word's first real one opens it.
        is_new = tf.not_equal(fields["word_ids"], previous(fields["word_ids"])) | previous(self.is_blank)
        self.opens_word = opens_row(self.splits) | is_new | borders

    def whole(self) -> Span:
        return Span(self.splits[:-1], lengths_of(self.splits))

    def word_bounds(self) -> tuple[tf.Tensor, tf.Tensor]:
        """For each token, the start and the end of its word."""
        words = tf.cumsum(tf.cast(self.opens_word, tf.int32)) - 1
        return gather(tf.math.segment_min(self.starts, words), words), gather(
            tf.math.segment_max(self.ends, words), words
        )

    def text(self, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        return slices(self._joined, gather(self._bytes, starts), gather(self._bytes, ends))


class Windows(NamedTuple):
    features: dict[str, tf.Tensor]  # What the encoder takes, padded on the right.
    tokens: tf.Tensor  # `[windows, width]`: which token of the last text each position has, or -1.
    texts: tf.Tensor  # The text that each window is of.
    is_central: tf.Tensor  # `[windows, width]`: true in the one window that gives a token's result.


def room_in(tokenizer: Tokenizer, pair: bool = False) -> int:
    """The tokens that fit beside the special ones."""
    return (tokenizer.max_length or 0) - definition_of(tokenizer).spec.template.frame(pair, True).special_count


def framed(tokenizer: Tokenizer, ids: tf.Tensor, texts: list[Span]) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """The encoder's inputs for these spans of `ids`, and for each position its index in `ids` if it is of the last."""
    spec, options = definition_of(tokenizer)
    names = ["input_ids", "attention_mask", *["token_type_ids"] * options.return_token_type_ids]
    tokens = {"ids": ids, "word_ids": tf.range(tf.size(ids))}
    frame = spec.template.frame(len(texts) == 2, True)
    fields, splits = apply_template(tokens, texts, frame, [*names, "word_ids", "sequence_ids"])
    width, fills = tf.maximum(padded_width(splits, None, None), 1), token_fills(spec)
    dense = {name: pad_rows(values, splits, width, fills[name], "right") for name, values in fields.items()}
    return {name: dense[name] for name in names}, tf.where(
        tf.equal(dense["sequence_ids"], len(texts) - 1), dense["word_ids"], -1
    )


def question_windows(tokenizer: Tokenizer, questions: tf.Tensor, contexts: tf.Tensor) -> tuple[Reading, Windows]:
    reading = Reading(tokenizer, contexts)
    return reading, in_windows(tokenizer, reading.ids, reading.whole(), token_ids(tokenizer, questions))


def entity_windows(tokenizer: Tokenizer, reading: Reading) -> Windows:
    """A text that fits the model is one window, as in the pipeline of transformers. A longer one gets short windows.

    Taggers are trained on sentences, so they have hardly seen late positions, and miss entities there.
    """
    room = _checked_room(tokenizer, room_in(tokenizer))
    short = min(room, max(_ENTITY_WINDOW, room // 4))
    text = reading.whole()
    sizes = tf.where(text.lengths <= room, text.lengths, short)
    return _windows(tokenizer, reading.ids, [], text, sizes, min(_ENTITY_OVERLAP, _stride(short)))


def in_windows(
    tokenizer: Tokenizer, ids: tf.Tensor, text: Span, questions: Rows | None = None, overlap: bool = True
) -> Windows:
    """Windows of `text`, each after its question if there are any. A question is cut if it takes over half the room."""
    room = least_room = room_in(tokenizer, pair=questions is not None)
    before, room_left = [], room
    if questions is not None:
        least_room = room - room // 2
        kept = tf.minimum(lengths_of(questions.splits), tf.maximum(room - text.lengths, room // 2))
        before, room_left = [Span(questions.splits[:-1] + tf.size(ids), kept)], room - kept
        ids = tf.concat([ids, questions.fields["input_ids"]], 0)
    _checked_room(tokenizer, least_room)
    stride = _stride(least_room) if overlap else 0
    return _windows(tokenizer, ids, before, text, tf.minimum(text.lengths, room_left), stride)


def _checked_room(tokenizer: Tokenizer, room: int) -> int:
    if room < 1:
        raise ValueError(f"`max_length={tokenizer.max_length}` leaves no room for text. Raise it.")
    return room


def _stride(room: int) -> int:
    """The tokens that two windows share: half a window, or enough to hold an answer where windows are tiny."""
    return min(_MOST_OVERLAP, max(room // 2, min(LONGEST_ANSWER, room * 3 // 4)))


def _windows(
    tokenizer: Tokenizer, ids: tf.Tensor, before: list[Span], text: Span, sizes: tf.Tensor, stride: int
) -> Windows:
    """`sizes` is `[texts]`: how many of a text's tokens each of its windows holds."""
    first = Span(text.starts, sizes)
    spans, _, owners = windows([*before, text], [*before, first], stride, "right")
    features, tokens = framed(tokenizer, ids, spans)

    # Of the tokens that two windows share, the first half belongs to the earlier one.
    starts, ends = spans[-1].starts, spans[-1].starts + spans[-1].lengths
    starts += tf.where(starts > gather(text.starts, owners), stride // 2, 0)
    ends -= tf.where(ends < gather(text.starts + text.lengths, owners), stride - stride // 2, 0)
    return Windows(features, tokens, owners, (tokens >= starts[:, None]) & (tokens < ends[:, None]))
