"""Puts the template around the kept tokens and pads them, with no ragged op."""

from typing import Any

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import gather
from tensorpiece.tokenizer.options import Options
from tensorpiece.tokenizer.outputs import token_fills
from tensorpiece.tokenizer.portable.words import PieceRows
from tensorpiece.tokenizer.sequence.truncation import Span
from tensorpiece.tokenizer.spec import Frame, Spec


def padded_outputs(
    spec: Spec, options: Options, frame: Frame, pieces: PieceRows, whole: list[Span], kept: list[Span]
) -> dict[str, tf.Tensor]:
    """Each position gets an index into one source: the padding, the frame's special tokens, and all `pieces`.

    With the source `PAD CLS SEP a b c`, the texts `a b` and `c` have the indices `1 3 4 2` and `1 5 2 0`.
    """
    lengths = sum(text.lengths for text in kept) + frame.special_count  # ONNX has no `add_n` for integers.
    width: Any = options.max_length if options.padding == "max_length" else tf.maximum(tf.reduce_max(lengths), 0)
    if options.pad_to_multiple_of:
        width = (width + options.pad_to_multiple_of - 1) // options.pad_to_multiple_of * options.pad_to_multiple_of
    # `[rows, width]`: each position's distance from the start of the run or the text that comes next.
    left_padding = width - lengths if options.padding_side == "left" else tf.zeros_like(lengths)
    columns = tf.range(width) - _column(left_padding)

    first_piece = 1 + frame.special_count
    indices = tf.zeros_like(columns)
    in_texts = []
    next_special = 1
    for run, text in zip(frame.runs, [*kept, None], strict=True):
        if run:
            indices = tf.where((columns >= 0) & (columns < len(run)), columns + next_special, indices)
            columns -= len(run)
            next_special += len(run)
        if text is not None:
            in_texts.append((columns >= 0) & (columns < _column(text.lengths)))
            indices = tf.where(in_texts[-1], columns + _column(text.starts + first_piece), indices)
            columns -= _column(text.lengths)

    fills = token_fills(spec)

    def by_text(name: str, of_specials: tuple[int, ...], of_texts: list) -> tf.Tensor:
        values = gather(np.array([fills[name], *of_specials], np.int32), tf.minimum(indices, first_piece - 1))
        for is_in_text, value in zip(in_texts, of_texts, strict=True):
            values = tf.where(is_in_text, value, values)
        return values

    def of_pieces(specials: list[int], values: tf.Tensor) -> tf.Tensor:
        return gather(tf.concat([specials, values], 0), indices)

    def word_ids() -> tf.Tensor:
        words = of_pieces([0] * first_piece, pieces.words)
        return by_text("word_ids", nothing, [words - _column(gather(pieces.words, text.starts)) for text in whole])

    nothing = (-1,) * frame.special_count
    outputs = {
        "input_ids": lambda: of_pieces([fills["input_ids"], *sum(frame.runs, ())], pieces.ids),
        "token_type_ids": lambda: by_text("token_type_ids", sum(frame.run_types, ()), list(frame.text_types)),
        "attention_mask": lambda: tf.minimum(indices, 1),
        "special_tokens_mask": lambda: tf.cast(indices < first_piece, tf.int32),
        "word_ids": word_ids,
        "sequence_ids": lambda: by_text("sequence_ids", nothing, list(range(len(kept)))),
    }
    return {name: outputs[name]() for name in options.output_names()}


def _column(values: tf.Tensor) -> tf.Tensor:
    return tf.expand_dims(values, 1)
