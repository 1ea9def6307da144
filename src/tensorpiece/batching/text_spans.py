"""Works out, from a stored encoding, where its texts and its special tokens lie."""

from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.graph import checked
from tensorpiece.common.rows import Rows, gather, lengths_of, row_ids, row_sums, totals_before
from tensorpiece.tokenizer.options import Options
from tensorpiece.tokenizer.sequence.truncation import Span, truncate
from tensorpiece.tokenizer.spec import Template


class _Kind(NamedTuple):
    """What is known of each row."""

    is_framed: tf.Tensor
    is_pair: tf.Tensor
    second_length: tf.Tensor
    is_doubtful: tf.Tensor  # It may be a pair, or one text with the separator typed in it.


def kept_spans(rows: Rows, template: Template, options: Options, max_length: int, may_be_pairs: bool) -> list[Span]:
    """The spans of each unpadded row that the tokenizer would have kept at `max_length`.

    `CLS a b c SEP d SEP` cut to 6 has five spans, which start at `0 1 4 5 6` and have `1 2 1 1 1` tokens.
    """
    lengths = lengths_of(rows.splits)
    kind = _kind_of(rows, template, options.add_special_tokens)
    single_runs = (template.single.runs[0], (), template.single.runs[1])
    head, middle, tail = (
        tf.where(kind.is_framed, tf.where(kind.is_pair, len(of_pair), len(of_single)), 0)
        for of_pair, of_single in zip(template.pair.runs, single_runs, strict=True)
    )
    budget = max_length - head - middle - tail
    budget = checked(
        budget,
        tf.reduce_all(budget >= 0),
        f"A length of {max_length} leaves no room for a row's special tokens. Raise it.",
    )
    budget = checked(
        budget,
        ~tf.reduce_any(kind.is_doubtful & may_be_pairs & (lengths > max_length)),
        "A row to cut has a separator inside, and its features don't tell whether it is a pair or where "
        "the second text starts. Tokenize with return_sequence_ids=True.",
    )
    first = Span(head, lengths - head - middle - kind.second_length - tail)
    second = Span(lengths - tail - kind.second_length, kind.second_length)
    kept = truncate([first, second], budget, options.truncation or "longest_first", options.truncation_side)
    specials = [Span(0 * head, head), Span(second.starts - middle, middle), Span(lengths - tail, tail)]
    return [specials[0], kept[0], specials[1], kept[1], specials[2]]


def _kind_of(rows: Rows, template: Template, add_special_tokens: bool) -> _Kind:
    """Reads the most telling feature that the rows have.

    For `CLS a SEP b SEP`, each of these shows a pair whose second text has one token: the sequence ids `-1 0 -1 1 -1`,
    the type ids `0 0 0 1 1`, and the special-token mask `1 0 1 0 1`. The ids alone leave it in doubt.
    """
    fields, splits = rows
    single = template.single
    pair = template.pair
    never = tf.zeros_like(splits[1:], tf.bool)

    def counts_as_pair(special_counts: tf.Tensor) -> tf.Tensor:
        return tf.equal(special_counts, pair.special_count) & (pair.special_count != single.special_count)

    if "sequence_ids" in fields:
        specials = row_sums(fields["sequence_ids"] < 0, splits)
        second_length = row_sums(fields["sequence_ids"] > 0, splits)
        return _Kind(specials > 0, (second_length > 0) | counts_as_pair(specials), second_length, never)

    ids = fields["input_ids"]
    mask = fields.get("special_tokens_mask")
    if mask is not None:
        is_framed = row_sums(mask, splits) > 0
    else:
        is_framed = _has_ends(ids, splits, single.runs) | _has_ends(ids, splits, pair.runs)
        is_framed &= add_special_tokens

    second_type = pair.text_types[1]
    other_types = {pair.text_types[0], *single.text_types, *sum(single.run_types, ())}
    if "token_type_ids" in fields and second_type not in other_types:
        typed = row_sums(tf.equal(fields["token_type_ids"], second_type), splits)
        typed_specials = tf.where(is_framed, sum(pair.run_types, ()).count(second_type), 0)
        return _Kind(is_framed, typed > 0, tf.maximum(typed - typed_specials, 0), never)

    if mask is not None and pair.runs[1]:
        is_pair = counts_as_pair(row_sums(mask, splits))
        specials_before = totals_before(mask)
        seen = specials_before[:-1] - gather(specials_before, gather(splits, row_ids(splits)))
        after_middle = row_sums((mask < 1) & (seen > len(pair.runs[0])), splits)
        return _Kind(is_framed, is_pair, tf.where(is_pair, after_middle, 0), never)

    owners = row_ids(splits)
    positions = tf.range(splits[-1])
    fits = positions >= gather(splits, owners) + len(pair.runs[0])
    fits &= positions + len(pair.runs[1] + pair.runs[2]) <= gather(splits, owners + 1)
    has_middle = row_sums(fits & _run_starts_at(ids, positions, pair.runs[1]), splits) > 0
    return _Kind(is_framed, never, 0 * splits[1:], is_framed & has_middle & bool(pair.runs[1]))


def _has_ends(ids: tf.Tensor, splits: tf.Tensor, runs: tuple[tuple[int, ...], ...]) -> tf.Tensor:
    head = runs[0]
    tail = runs[-1]
    has_room = lengths_of(splits) >= sum(map(len, runs))
    return has_room & _run_starts_at(ids, splits[:-1], head) & _run_starts_at(ids, splits[1:] - len(tail), tail)


def _run_starts_at(ids: tf.Tensor, positions: tf.Tensor, run: tuple[int, ...]) -> tf.Tensor:
    indices = tf.clip_by_value(positions[:, None] + tf.range(len(run)), 0, tf.size(ids))
    found = gather(tf.concat([ids, [-1]], 0), indices)
    return tf.reduce_all(tf.equal(found, tf.constant(run, tf.int32)), axis=1)
