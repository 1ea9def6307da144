"""Finds the best answer among a context's windows, from the logits for its first and last token."""

from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.rows import gather
from tensorpiece.tasks.tokenized_texts import TokenizedTexts
from tensorpiece.tasks.windows import LONGEST_ANSWER, Windows
from tensorpiece.tokenizer.text.steps import repair_table

IMPOSSIBLE = -1e9


class Spans(NamedTuple):
    """One for each example."""

    windows: tf.Tensor  # The window that holds it.
    columns: tf.Tensor  # `[examples, 2]`: its first and last token there. Zeros if there is none.
    exists: tf.Tensor  # False where the context has no token.


def best_spans(logits: tf.Tensor, is_allowed: tf.Tensor, owners: tf.Tensor) -> Spans:
    """The span of at most 30 allowed tokens with the highest start plus end logit.

    `logits` is `[windows, width, 2]`, and `owners` numbers each window's example from 0, in order.
    """
    starts, ends = tf.unstack(tf.where(is_allowed[..., None], logits, IMPOSSIBLE), 2, axis=2)
    # `[windows, width, 30]`: the sum for each first token and each length.
    sums = starts[..., None] + tf.signal.frame(ends, LONGEST_ANSWER, 1, pad_end=True, pad_value=IMPOSSIBLE)
    best_sums = tf.reduce_max(sums, [1, 2])
    is_best = tf.equal(best_sums, gather(tf.math.segment_max(best_sums, owners), owners))
    count = tf.size(is_best)
    windows = tf.math.segment_min(tf.where(is_best, tf.range(count), count - 1), owners)
    candidates = tf.reshape(gather(sums, windows), [tf.size(windows), tf.shape(sums)[1] * LONGEST_ANSWER])
    best = tf.argmax(candidates, 1, tf.int32)
    first = best // LONGEST_ANSWER
    exists = gather(best_sums, windows) > IMPOSSIBLE / 2
    return Spans(windows, tf.where(exists[:, None], tf.stack([first, first + best % LONGEST_ANSWER], 1), 0), exists)


def word_bounds(tokenized: TokenizedTexts, windows: Windows) -> tf.Tensor:
    """`[windows, width, 2]`: the start and end of each token's word in its context, or -1 outside the context."""
    bounds = tf.stack(tokenized.word_bounds(), 1) - gather(tokenized.origins, tokenized.rows)[:, None]
    bounds = tf.where(tokenized.is_blank[:, None], -1, bounds)
    return gather(tf.pad(bounds, [[1, 0], [0, 0]], constant_values=-1), windows.tokens + 1)


def characters_of(spans: Spans, bounds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each span's first character and its end, widened to whole words."""
    own = tf.gather(gather(bounds, spans.windows), spans.columns, batch_dims=1)
    return tf.where(spans.exists, own[:, 0, 0], 0), tf.where(spans.exists, own[:, 1, 1], 0)


def for_answer_metrics(
    tokenized: TokenizedTexts, windows: Windows, contexts: tf.Tensor, accepted: tf.Tensor
) -> dict[str, tf.Tensor]:
    """What a metric needs to find and judge the answers. Texts are code points, which a distribution strategy takes."""

    def code_points(texts: tf.Tensor) -> tf.Tensor:
        return gather(tf.strings.unicode_decode(repair_table().apply(texts), "UTF-8").to_tensor(), windows.texts)

    return {
        # `infer` has no window that was placed around the true answer. Such a one has no central token.
        "word_bounds": tf.where(
            tf.reduce_any(windows.is_central, 1)[:, None, None], word_bounds(tokenized, windows), -1
        ),
        "context_characters": code_points(contexts),
        "answer_characters": code_points(accepted),
    }
