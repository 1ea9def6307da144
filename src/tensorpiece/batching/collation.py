"""Unpads, cuts and pads stored encodings, and keeps any per-token feature in step with them."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow as tf

from tensorpiece.batching.text_spans import kept_spans
from tensorpiece.common.columns import Column
from tensorpiece.common.conversion import widened
from tensorpiece.common.graph import checked
from tensorpiece.common.rows import (
    Rows,
    flatten,
    gather,
    lengths_of,
    opens_row,
    previous,
    row_ids,
    row_sums,
    spans,
    totals_before,
)
from tensorpiece.common.types import Fill, Nest
from tensorpiece.tokenizer.options import IGNORED_LABEL, Options
from tensorpiece.tokenizer.sequence.padding import pad_rows, padded_width, rounded_up
from tensorpiece.tokenizer.sequence.truncation import Span
from tensorpiece.tokenizer.spec import Spec

_TELLING_FEATURES = ("input_ids", "token_type_ids", "special_tokens_mask", "sequence_ids")


@dataclass(frozen=True)
class Sizing:
    """The lengths that one side of a collator cuts and pads to."""

    cut_to: int | None
    pad_to: int | None
    multiple_of: int | None

    def width(self, length: tf.Tensor) -> tf.Tensor:
        """The width of a batch whose longest stored row has this length."""
        if self.pad_to is not None:
            length = tf.constant(self.pad_to)
        elif self.cut_to is not None:
            length = tf.minimum(length, self.cut_to)
        return rounded_up(length, self.multiple_of)


class Collation:
    """Where each token of a batch of stored rows goes."""

    def __init__(
        self,
        spec: Spec,
        options: Options,
        sizing: Sizing,
        features: dict[str, Nest],
        real: Span,
        may_be_pairs: bool = True,
    ) -> None:
        """`real` is the part of each stored row that is not padding."""
        self._side = options.padding_side
        self._real = real
        self._stored_lengths = lengths_of(flatten(features["input_ids"])[1])
        self._static_shape = [features["input_ids"].shape[0], rounded_up(sizing.pad_to, sizing.multiple_of)]
        # Positions count from a row's first real token.
        self._positions, self._splits = spans(0 * real.starts, real.lengths)
        self._owners = row_ids(self._splits)
        if sizing.cut_to is not None:
            names = [name for name in _TELLING_FEATURES if name in features]
            rows = Rows(
                {name: tf.cast(self._kept(name, features[name], self._positions), tf.int32) for name in names},
                self._splits,
            )
            kept = kept_spans(rows, spec.template, options, sizing.cut_to, may_be_pairs)
            starts, lengths = (tf.reshape(tf.stack(parts, 1), [-1]) for parts in zip(*kept, strict=True))
            self._positions, part_splits = spans(starts, lengths)
            self._splits = part_splits[:: len(kept)]
            self._owners = row_ids(self._splits)
        self._width = padded_width(self._splits, sizing.pad_to, sizing.multiple_of)

    def has_one_per_token(self, feature: Column) -> tf.Tensor:
        lengths = lengths_of(flatten(feature)[1])
        return tf.reduce_all(tf.equal(lengths, self._stored_lengths) | tf.equal(lengths, self._real.lengths))

    def apply(self, name: str, feature: Column, fill: Fill) -> tf.Tensor:
        """A per-token feature, cut and padded."""
        return self._padded(widened(self._kept(name, feature, self._positions), fill), fill)

    def apply_shifted(self, name: str, feature: Column, fill: Fill) -> tf.Tensor:
        """The same for a decoder's inputs, each of which is the label before: they follow the kept labels."""
        positions = tf.where(opens_row(self._splits), 0, previous(self._positions) + 1)
        return self._padded(widened(self._kept(name, feature, positions), fill), fill)

    def mask(self) -> tf.Tensor:
        return self._padded(tf.ones_like(self._positions), 0)

    def moved(self, positions: list[tf.Tensor]) -> list[tf.Tensor]:
        """Moves `[rows]` or `[rows, answers]` positions. An answer that loses one points at the first token."""
        old = self._padded(self._positions + gather(self._real.starts, self._owners), -1)[:, None]
        columns = [p if p.shape.rank == 2 else p[:, None] for p in positions]
        hits = [tf.equal(old, tf.cast(column, tf.int32)[..., None]) for column in columns]
        all_kept = functools.reduce(operator.and_, [tf.reduce_any(hit, axis=2, keepdims=True) for hit in hits])
        # One more column, since there is no argmax of an empty row.
        places = [tf.argmax(tf.pad(tf.where(all_kept, hit, old >= 0), [[0, 0], [0, 0], [0, 1]]), 2) for hit in hits]
        # A negative position marks a row to ignore.
        return [
            tf.where(tf.cast(p, tf.int32) < 0, p, tf.cast(new if p.shape.rank == 2 else new[:, 0], p.dtype))
            for p, new in zip(positions, places, strict=True)
        ]

    def _kept(self, name: str, feature: Column, positions: tf.Tensor) -> tf.Tensor:
        values, splits = flatten(feature)
        if isinstance(values, tf.RaggedTensor):
            values = values.to_tensor()
        splits = checked(
            splits,
            self.has_one_per_token(feature),
            f"`{name}` doesn't have one entry for each token of input_ids. Spread word labels over tokens with "
            "tensorpiece.align_labels, collate target sequences with tensorpiece.Seq2SeqCollator, or name it in "
            "per_example.",
        )
        is_padded_alike = tf.equal(lengths_of(splits), self._stored_lengths)
        origins = splits[:-1] + tf.where(is_padded_alike, self._real.starts, 0)
        return gather(values, gather(origins, self._owners) + positions)

    def _padded(self, values: tf.Tensor, fill: Fill) -> tf.Tensor:
        dense = pad_rows(values, self._splits, self._width, fill, self._side)
        return tf.ensure_shape(dense, [*self._static_shape, *values.shape[1:]])


def real_inputs(spec: Spec, options: Options, features: dict[str, Nest]) -> Span:
    """Each row less the padding at its ends."""
    if "attention_mask" in features:
        mask, splits = flatten(features["attention_mask"])
        same = tf.reduce_all(tf.equal(splits, flatten(features["input_ids"])[1]))
        splits = checked(splits, same, "attention_mask and input_ids have rows of different lengths.")
        return _between_padding(~tf.cast(mask, tf.bool), splits, leading=True)
    ids, splits = flatten(features["input_ids"])
    if spec.roles["pad"] in sum(spec.template.pair.runs, ()):
        return Span(0 * splits[1:], lengths_of(splits))  # A pair with an empty text would look padded.
    return _less_pad_tokens(spec, ids, splits, leading=options.padding_side == "left" or not _pad_is_a_token(spec))


def real_length(example: Mapping[str, Nest]) -> tf.Tensor:
    """The tokens of one example, less the padding at its ends that its mask shows."""
    if "attention_mask" not in example:
        return tf.size(example["input_ids"])
    is_padding = ~tf.cast(tf.reshape(example["attention_mask"], [-1]), tf.bool)
    return _between_padding(is_padding, tf.stack([0, tf.size(is_padding)]), leading=True).lengths[0]


def real_targets(spec: Spec, options: Options, labels: Column) -> Span:
    """The same for target sequences, which may open with ignored labels on purpose."""
    ids, splits = flatten(labels)
    return _less_pad_tokens(spec, ids, splits, leading=options.padding_side == "left")


def real_decoder_inputs(features: dict[str, Nest], most: int | None) -> Span:
    """The first `most` of each row. Only a mask can show padding, since the pad token often starts a row."""
    values, splits = flatten(features.get("decoder_attention_mask", features.get("decoder_input_ids")))
    is_padding = ~tf.cast(values, tf.bool) & ("decoder_attention_mask" in features)
    real = _between_padding(is_padding, splits, leading=True)
    return Span(real.starts, tf.minimum(real.lengths, most or tf.int32.max))


def shifted_right(labels: tf.Tensor, mask: tf.Tensor, start_id: int, pad_id: int) -> tf.Tensor:
    """A decoder's inputs: the start token, and then each label but the last."""
    labels = widened(labels, max(start_id, pad_id))
    before = tf.pad(labels, [[0, 0], [1, 0]], constant_values=IGNORED_LABEL)[:, :-1]
    is_start = tf.equal(tf.cumsum(mask, axis=1), 1) & (mask > 0)
    ids = tf.where(tf.equal(before, IGNORED_LABEL), tf.cast(pad_id, labels.dtype), before)
    return tf.ensure_shape(tf.where(is_start, tf.cast(start_id, labels.dtype), ids), labels.shape)


def _pad_is_a_token(spec: Spec) -> bool:
    """Whether the pad token doubles as one that opens or ends a text."""
    ends = [spec.roles.get(role) for role in ("eos", "sep", "bos", "cls")]
    return spec.roles["pad"] in (*ends, *sum(spec.template.single.runs, ()))


def _less_pad_tokens(spec: Spec, ids: tf.Tensor, splits: tf.Tensor, leading: bool) -> Span:
    """Where the end token also pads, the first of a trailing run is real: `7 end end` is `7 end`."""
    ids = tf.cast(ids, tf.int64)
    pad_id = spec.roles["pad"]
    real = _between_padding(tf.equal(ids, pad_id) | tf.equal(ids, IGNORED_LABEL), splits, leading)
    head, tail = spec.template.single.runs
    is_pad = tf.concat([tf.equal(ids, pad_id), [False]], 0)
    starts = real.starts
    ends = real.starts + real.lengths
    if pad_id in (spec.roles.get("eos"), spec.roles.get("sep"), *tail):
        ends += tf.cast((ends < lengths_of(splits)) & gather(is_pad, splits[:-1] + ends), tf.int32)
    if pad_id in head:
        starts -= tf.cast((starts > 0) & gather(is_pad, splits[:-1] + tf.maximum(starts - 1, 0)), tf.int32)
    return Span(starts, ends - starts)


def _between_padding(is_padding: tf.Tensor, splits: tf.Tensor, leading: bool) -> Span:
    real_before = totals_before(tf.cast(~is_padding, tf.int32))
    owners = row_ids(splits)
    is_trailing = tf.equal(real_before[:-1], gather(real_before, gather(splits, owners + 1)))
    is_leading = tf.equal(real_before[1:], gather(real_before, gather(splits, owners))) & ~is_trailing & leading
    return Span(row_sums(is_leading, splits), row_sums(~is_leading & ~is_trailing, splits))
