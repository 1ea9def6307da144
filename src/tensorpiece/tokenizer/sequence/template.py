"""Lays out each row: the kept tokens of its texts, and the special tokens around them."""

from collections.abc import Collection

import numpy as np
import tensorflow as tf

from tensorpiece.common.rows import Rows, gather, opens_row, row_ids, spans
from tensorpiece.tokenizer.sequence.truncation import Span
from tensorpiece.tokenizer.spec import Frame


def apply_template(
    tokens: dict[str, tf.Tensor],
    texts: list[Span],
    frame: Frame,
    names: Collection[str],
    text_types: list[tf.Tensor] | None = None,
) -> Rows:
    """The outputs in `names`, unpadded.

    Args:
        tokens: Flat `ids`, and `word_ids` and `offsets` if their outputs are wanted.
        texts: One or two spans of `tokens` for each row.
        frame: The special tokens.
        names: The outputs to make.
        text_types: For each text, a type id for each row, in place of the frame's.
    """
    # A row is a few spans of one source, which has the frame's special tokens and then all others. With the source
    # `CLS SEP a b c` and the texts `a b` and `c`, the spans start at `0 2 1, 0 4 1` and have `1 2 1, 1 1 1` tokens.
    count = frame.special_count
    parts = 2 * len(texts) + 1
    run_lengths = np.array([size for run in frame.runs for size in (len(run), 0)][:parts], np.int32)
    starts = np.cumsum(run_lengths, dtype=np.int32) - run_lengths
    lengths = run_lengths
    starts[1::2] = count
    for text, column in zip(texts, np.eye(parts, dtype=np.int32)[1::2], strict=True):
        starts = tf.add(starts, tf.expand_dims(text.starts, 1) * column)
        lengths = tf.add(lengths, tf.expand_dims(text.lengths, 1) * column)
    indices, part_splits = spans(tf.reshape(starts, [-1]), tf.reshape(lengths, [-1]))

    def laid_out(of_specials: int | tuple[int, ...], values: tf.Tensor) -> tf.Tensor:
        specials = np.broadcast_to(np.array(of_specials, np.int32), [count, *values.shape[1:]])
        return gather(tf.concat([specials, values], 0), indices)

    def by_text(of_specials: int | tuple[int, ...], of_texts: list[tf.Tensor] | tuple[int, ...]) -> tf.Tensor:
        if isinstance(of_texts, tuple) and not any(of_texts) and not np.any(of_specials):
            return tf.zeros_like(indices)
        zeros = tf.zeros_like(texts[0].starts)
        columns = [zeros, *(part for value in of_texts for part in (zeros + value, zeros))]
        values = gather(tf.reshape(tf.stack(columns, 1), [-1]), row_ids(part_splits))
        return values + laid_out(of_specials, tf.zeros_like(tokens["ids"]))

    def offsets() -> tf.Tensor:
        spans = laid_out(0, tokens["offsets"])
        if "opening_offsets" not in tokens:
            return spans
        return tf.where(tf.expand_dims(opens_row(part_splits), 1), laid_out(0, tokens["opening_offsets"]), spans)

    outputs = {
        "input_ids": lambda: laid_out(sum(frame.runs, ()), tokens["ids"]),
        "token_type_ids": lambda: by_text(sum(frame.run_types, ()), text_types or frame.text_types),
        "attention_mask": lambda: tf.ones_like(indices),
        "special_tokens_mask": lambda: tf.cast(indices < count, tf.int32),
        "offset_mapping": offsets,
        "word_ids": lambda: laid_out(-1, tokens["word_ids"]),
        "sequence_ids": lambda: by_text(-1, (0, 1)[: len(texts)]),
    }
    return Rows({name: outputs[name]() for name in names}, part_splits[::parts])
