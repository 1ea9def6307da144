"""The whole tokenizer on flat batches: text stages, truncation, template and padding."""

from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.rows import Rows, lengths_of, to_ragged
from tensorpiece.tokenizer.options import Options
from tensorpiece.tokenizer.outputs import token_fills
from tensorpiece.tokenizer.sequence.padding import pad_rows, padded_width, rounded_up
from tensorpiece.tokenizer.sequence.template import apply_template
from tensorpiece.tokenizer.sequence.truncation import Span, truncate, windows
from tensorpiece.tokenizer.spec import Spec
from tensorpiece.tokenizer.text.batch_tokenizer import BatchTokenizer
from tensorpiece.tokenizer.text.cutting import Truncation

SAMPLE_MAPPING = "overflow_to_sample_mapping"
Outputs = dict[str, tf.Tensor | tf.RaggedTensor]


class FlatTexts(NamedTuple):
    strings: tf.Tensor
    word_splits: tf.Tensor | None  # Groups the strings into texts, if they are words.


def encode(
    spec: Spec,
    encoder: BatchTokenizer,
    options: Options,
    max_length: tf.Tensor,
    texts: list[FlatTexts],
    pad_id: int | None = None,
) -> Outputs:
    """`[rows, length]` outputs for a batch of texts, or for two batches that pair up.

    `max_length` is a tensor, so that one trace serves every length. `pad_id` replaces the tokenizer's.
    """
    pair = len(texts) == 2
    truncation = None
    if _truncates(options) and not options.return_overflowing_tokens:
        budget = max_length - spec.template.frame(pair, options.add_special_tokens).special_count
        truncation = Truncation(budget, options.truncation_side, pair and options.truncation == "longest_first")
    return laid_out(spec, options, max_length, _tokenize(encoder, options, texts, truncation), pair, pad_id)


def _truncates(options: Options) -> bool:
    return bool(options.truncation) and options.max_length is not None


def laid_out(
    spec: Spec, options: Options, max_length: tf.Tensor, tokens: Rows, pair: bool, pad_id: int | None = None
) -> Outputs:
    """Truncates, adds the template and pads. For a pair, `tokens` has the first texts' rows and then the second's."""
    frame = spec.template.frame(pair, options.add_special_tokens)
    truncates = _truncates(options)
    budget = max_length - frame.special_count
    whole = [Span(tokens.splits[:-1], lengths_of(tokens.splits))]
    if pair:
        starts, lengths = (tf.reshape(values, [2, tf.size(values) // 2]) for values in whole[0])
        whole = [Span(starts[index], lengths[index]) for index in range(2)]
    kept = truncate(whole, budget, options.truncation, options.truncation_side) if truncates else whole
    per_row = {}
    text_types = None
    if options.return_overflowing_tokens:
        kept, numbers, per_row[SAMPLE_MAPPING] = windows(whole, kept, options.stride, options.truncation_side)
        if not (spec.template.retypes_windows and options.add_special_tokens):
            text_types = [tf.where(n > 0, i, frame.text_types[i]) for i, n in enumerate(numbers)]
    fields, splits = apply_template(tokens.fields, kept, frame, options.output_names(), text_types)

    if not options.padding:
        return {name: to_ragged(values, splits) for name, values in fields.items()} | per_row
    fills = token_fills(spec) | ({} if pad_id is None else {"input_ids": pad_id})
    length = max_length if options.padding == "max_length" else None
    if truncates and length is not None and not options.return_overflowing_tokens:
        width = rounded_up(length, options.pad_to_multiple_of)  # Every row is known to fit.
    else:
        width = padded_width(splits, length, options.pad_to_multiple_of)
    padded = {name: pad_rows(rows, splits, width, fills[name], options.padding_side) for name, rows in fields.items()}
    return padded | per_row


def _tokenize(encoder: BatchTokenizer, options: Options, texts: list[FlatTexts], truncation: Truncation | None) -> Rows:
    """The rows of the first texts, and then those of the second."""
    strings = tf.concat([text.strings for text in texts], 0) if len(texts) == 2 else texts[0].strings

    def row_of(place: tf.Tensor) -> tf.Tensor:
        first = texts[0]
        count = tf.size(first.strings) if first.word_splits is None else tf.size(first.word_splits) - 1
        return place % tf.maximum(count, 1)

    if not options.is_split_into_words:
        return encoder.encode_texts(strings, options, truncation, row_of)
    word_splits = texts[0].word_splits
    if len(texts) == 2:
        word_splits = tf.concat([word_splits[:-1], texts[1].word_splits + word_splits[-1]], 0)  # type: ignore[index]
    return encoder.encode_words(strings, word_splits, options, row_of)
