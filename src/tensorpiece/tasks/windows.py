"""Splits texts that are too long for a model into overlapping windows, and makes the encoder's inputs of them."""

from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.rows import Rows, gather, lengths_of, previous, row_ids
from tensorpiece.encoder.inputs import NETWORK_INPUTS
from tensorpiece.tasks.tokenized_texts import TokenizedTexts, token_ids
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.outputs import token_fills
from tensorpiece.tokenizer.sequence.padding import pad_rows, padded_width
from tensorpiece.tokenizer.sequence.template import apply_template
from tensorpiece.tokenizer.sequence.truncation import Span, windows
from tensorpiece.tokenizer.spec_layer import definition_of

_MOST_OVERLAP = 128
_ENTITY_WINDOW = 160
_ENTITY_OVERLAP = 64
LONGEST_ANSWER = 30


class Windows(NamedTuple):
    """A text of 6 tokens, in windows of 4 that share 2, has these `tokens`. A star marks the central ones.

    [CLS]               [SEP]
     -1   0* 1* 2* 3     -1
     -1   2  3* 4* 5*    -1

    Each token is central in exactly one window, which gives its result.
    """

    rows: Rows  # What the encoder takes, and `is_central`. They aren't padded.
    tokens: tf.Tensor  # For each position of `rows`, the number of the text's token there, or -1.
    texts: tf.Tensor  # `[windows]`: the text that each window is of.

    def features(self, tokenizer: Tokenizer) -> dict[str, tf.Tensor]:
        """What the encoder takes, padded."""
        return padded_inputs(tokenizer, self.rows)

    def padded(self, values: tf.Tensor, fill: int) -> tf.Tensor:
        """A value for each position of `rows` -> `[windows, width, ...]`."""
        return _padded(values, self.rows.splits, fill)

    @property
    def is_central(self) -> tf.Tensor:
        return self.rows.fields["is_central"]


def room_in(tokenizer: Tokenizer, pair: bool = False) -> int:
    """How many tokens fit beside the special ones."""
    return (tokenizer.max_length or 0) - definition_of(tokenizer).spec.template.frame(pair, True).special_count


def encoder_rows(tokenizer: Tokenizer, ids: tf.Tensor, sides: list[Span]) -> tuple[Rows, tf.Tensor]:
    """Puts the template's special tokens around spans of `ids`. `sides` has a text, or a pair's two.

    For each position it also returns the index into `ids` if that has a token of the last side, and otherwise -1.
    """
    spec, options = definition_of(tokenizer)
    names = ["input_ids", "attention_mask"]
    if options.return_token_type_ids:
        names.append("token_type_ids")
    # The template moves `word_ids` along with the ids, so that field can carry each token's index.
    tokens = {"ids": ids, "word_ids": tf.range(tf.size(ids))}
    frame = spec.template.frame(len(sides) == 2, True)
    fields, splits = apply_template(tokens, sides, frame, [*names, "word_ids", "sequence_ids"])
    is_last_side = tf.equal(fields["sequence_ids"], len(sides) - 1)
    return Rows({name: fields[name] for name in names}, splits), tf.where(is_last_side, fields["word_ids"], -1)


def padded_inputs(tokenizer: Tokenizer, rows: Rows) -> dict[str, tf.Tensor]:
    fills = token_fills(definition_of(tokenizer).spec)
    names = [name for name in NETWORK_INPUTS if name in rows.fields]
    return {name: _padded(rows.fields[name], rows.splits, fills[name]) for name in names}


def _padded(values: tf.Tensor, splits: tf.Tensor, fill: int) -> tf.Tensor:
    return pad_rows(values, splits, tf.maximum(padded_width(splits, None, None), 1), fill, "right")


def question_windows(
    tokenizer: Tokenizer, questions: tf.Tensor, tokenized: TokenizedTexts, answers: Span | None = None
) -> Windows:
    """Windows of each context, with its question before each. A question is cut if it takes over half the room.

    Where none of them holds one of the `answers` whole, one more is placed around it.
    """
    context = tokenized.whole()
    question_fields, question_splits = token_ids(tokenizer, questions)
    room = room_in(tokenizer, pair=True)
    least_context_room = _checked_room(tokenizer, room - room // 2)
    question_lengths = tf.minimum(lengths_of(question_splits), tf.maximum(room - context.lengths, room // 2))
    # The questions' ids follow all contexts', so that the contexts' tokens keep their numbers.
    ids = tf.concat([tokenized.ids, question_fields["input_ids"]], 0)
    question = Span(question_splits[:-1] + tf.size(tokenized.ids), question_lengths)
    sizes = tf.minimum(context.lengths, room - question_lengths)
    return _windows(tokenizer, ids, [question], context, sizes, _overlap(least_context_room), answers)


def entity_windows(tokenizer: Tokenizer, tokenized: TokenizedTexts) -> Windows:
    """A text that fits the model is one window, as in the pipeline of transformers. A longer one gets short windows.

    Taggers are trained on sentences, so they have hardly seen late positions, and miss entities there.
    """
    room = _checked_room(tokenizer, room_in(tokenizer))
    short = min(room, max(_ENTITY_WINDOW, room // 4))
    text = tokenized.whole()
    sizes = tf.where(text.lengths <= room, text.lengths, short)
    return _windows(tokenizer, tokenized.ids, [], text, sizes, min(_ENTITY_OVERLAP, _overlap(short)))


def consecutive_windows(tokenizer: Tokenizer, ids: tf.Tensor, splits: tf.Tensor) -> Windows:
    """Windows with no overlap, for training a language model on every token once."""
    room = _checked_room(tokenizer, room_in(tokenizer))
    text = Span(splits[:-1], lengths_of(splits))
    return _windows(tokenizer, ids, [], text, tf.minimum(text.lengths, room), overlap=0)


def _checked_room(tokenizer: Tokenizer, room: int) -> int:
    if room < 1:
        raise ValueError(f"`max_length={tokenizer.max_length}` leaves no room for text. Raise it.")
    return room


def _overlap(room: int) -> int:
    """The tokens that two windows share: half a window, or enough to hold an answer where windows are tiny."""
    return min(_MOST_OVERLAP, max(room // 2, min(LONGEST_ANSWER, room * 3 // 4)))


def _windows(
    tokenizer: Tokenizer,
    ids: tf.Tensor,
    before: list[Span],
    text: Span,
    sizes: tf.Tensor,
    overlap: int,
    held: Span | None = None,
) -> Windows:
    """`sizes` is `[texts]`: how many of a text's tokens each of its windows holds. `before` has any question."""
    first_window = Span(text.starts, sizes)
    sides, _, owners = windows([*before, text], [*before, first_window], overlap, "right")
    is_regular = tf.ones_like(owners, tf.bool)
    if held is not None:
        sides, owners, is_regular = _with_windows_around(held, sides, owners, text)
    rows, tokens = encoder_rows(tokenizer, ids, sides)

    # Of the tokens that two windows share, the first half is central in the earlier one.
    starts = sides[-1].starts
    ends = starts + sides[-1].lengths
    has_earlier = starts > gather(text.starts, owners)
    has_later = ends < gather(text.starts + text.lengths, owners)
    central_starts = starts + tf.where(has_earlier, overlap // 2, 0)
    central_ends = ends - tf.where(has_later, overlap - overlap // 2, 0)
    central_ends = tf.where(is_regular, central_ends, central_starts)
    numbers = row_ids(rows.splits)
    rows.fields["is_central"] = (tokens >= gather(central_starts, numbers)) & (tokens < gather(central_ends, numbers))
    return Windows(rows, tokens, owners)


def _with_windows_around(
    held: Span, sides: list[Span], owners: tf.Tensor, text: Span
) -> tuple[list[Span], tf.Tensor, tf.Tensor]:
    """Adds a copy of a text's first window, moved so that `held` is in its middle. Also says which aren't added."""
    starts, lengths = sides[-1]
    holds = (starts <= gather(held.starts, owners)) & (starts + lengths >= gather(held.starts + held.lengths, owners))
    is_held = tf.math.unsorted_segment_max(tf.cast(holds, tf.int32), owners, tf.size(held.starts)) > 0
    firsts = tf.searchsorted(owners, tf.range(tf.size(held.starts)))
    sizes = gather(lengths, firsts)
    centred = held.starts - (sizes - held.lengths) // 2
    around = tf.clip_by_value(centred, text.starts, text.starts + text.lengths - sizes)

    copied = tf.sort(tf.concat([tf.range(tf.size(owners)), firsts[~is_held & (held.lengths > 0)]], 0))
    is_regular = tf.not_equal(copied + 1, previous(copied + 1))
    owners = gather(owners, copied)
    *before, (starts, lengths) = (Span(gather(side.starts, copied), gather(side.lengths, copied)) for side in sides)
    return [*before, Span(tf.where(is_regular, starts, gather(around, owners)), lengths)], owners, is_regular
