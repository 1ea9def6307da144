"""Finds the masks of texts, and lays out the rows from which the network reads them."""

import tensorflow as tf

from tensorpiece.common.rows import Rows, gather, lengths_of, previous, row_ids, true_indices
from tensorpiece.tasks.tokenized_texts import token_ids
from tensorpiece.tasks.windows import encoder_rows, room_in
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.sequence.truncation import Span


def mask_windows(tokenizer: Tokenizer, texts: tf.Tensor) -> tuple[Rows, tf.Tensor]:
    """The encoder's inputs, in which `is_asked` marks each mask once, and where each text's masks start among all.

    A text that fits is one row. A longer one has a window centred on its first mask. Each later mask gets that window
    moved by a multiple of half its size, so that masks near each other share one.
    """
    fields, splits = token_ids(tokenizer, texts, split_special_tokens=False)
    ids = fields["input_ids"]
    masks = true_indices(tf.equal(ids, tokenizer.mask_token_id))
    mask_splits = tf.searchsorted(masks, splits)
    owners = row_ids(mask_splits)

    room = room_in(tokenizer)
    step = max(room // 2, 1)
    firsts = gather(masks, gather(mask_splits, owners))
    centres = firsts + (masks - firsts + step // 2) // step * step
    text = Span(gather(splits, owners), gather(lengths_of(splits), owners))
    lengths = tf.minimum(text.lengths, room)
    starts = tf.clip_by_value(centres - room // 2, text.starts, text.starts + text.lengths - lengths)

    opens_window = tf.not_equal(starts + 1, previous(starts + 1))
    rows, tokens = encoder_rows(tokenizer, ids, [Span(starts[opens_window], lengths[opens_window])])
    # For each token, the number of the window that is asked for it, from 1. The first entry stands for no token.
    asking = tf.scatter_nd(masks[:, None] + 1, tf.cumsum(tf.cast(opens_window, tf.int32)), [tf.size(ids) + 1])
    rows.fields["is_asked"] = tf.equal(gather(asking, tokens + 1), row_ids(rows.splits) + 1)
    return rows, mask_splits
