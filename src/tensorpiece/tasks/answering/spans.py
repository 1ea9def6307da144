"""Finds the best answer among a context's windows, from the logits for its first and last token."""

from typing import NamedTuple

import tensorflow as tf

from tensorpiece.common.rows import gather
from tensorpiece.tasks.tokenized_texts import TokenizedTexts
from tensorpiece.tasks.windows import LONGEST_ANSWER, Windows
from tensorpiece.tokenizer.text.repair import repaired

IMPOSSIBLE = -1e9


class Spans(NamedTuple):
    """The best span of each window."""

    sums: tf.Tensor  # Its start logit plus its end logit.
    columns: tf.Tensor  # `[windows, 2]`: its first and last token. Zeros if there is none.
    exists: tf.Tensor  # False where the context has no token.


def best_spans(logits: tf.Tensor, is_allowed: tf.Tensor) -> Spans:
    """From `[windows, width, 2]` logits: the span of at most 30 allowed tokens with the highest sum."""
    starts, ends = (tf.where(is_allowed, logits[:, :, side], IMPOSSIBLE) for side in (0, 1))
    ends = tf.pad(ends, [[0, 0], [0, LONGEST_ANSWER]], constant_values=IMPOSSIBLE)
    last_tokens = tf.expand_dims(tf.range(tf.shape(starts)[1]), 1) + tf.range(LONGEST_ANSWER)
    # `[windows, width, 30]`: the sum for each first token and each length.
    sums = tf.expand_dims(starts, 2) + tf.gather(ends, last_tokens, axis=1)
    candidates = tf.reshape(sums, [tf.shape(sums)[0], tf.shape(sums)[1] * LONGEST_ANSWER])
    best_sums = tf.reduce_max(candidates, 1)
    best = tf.argmax(candidates, 1, tf.int32)
    first = best // LONGEST_ANSWER
    exists = best_sums > IMPOSSIBLE / 2
    columns = tf.stack([first, first + best % LONGEST_ANSWER], 1)
    return Spans(best_sums, tf.where(tf.expand_dims(exists, 1), columns, 0), exists)


def best_windows(sums: tf.Tensor, owners: tf.Tensor) -> tf.Tensor:
    """Each example's first window with its highest sum. `owners` numbers each window's example from 0, in order."""
    example_count = tf.maximum(tf.reduce_max(owners), -1) + 1
    is_best = tf.equal(sums, gather(tf.math.unsorted_segment_max(sums, owners, example_count), owners))
    count = tf.size(is_best)
    return tf.math.unsorted_segment_min(tf.where(is_best, tf.range(count), count - 1), owners, example_count)


def word_bounds(tokenized: TokenizedTexts, windows: Windows) -> tf.Tensor:
    """`[positions, 2]`: the start and end of each token's word in its context, or -1 outside the context."""
    bounds = tf.stack(tokenized.word_bounds(), 1) - tf.expand_dims(gather(tokenized.origins, tokenized.rows), 1)
    bounds = tf.where(tf.expand_dims(tokenized.is_blank, 1), -1, bounds)
    return gather(tf.pad(bounds, [[1, 0], [0, 0]], constant_values=-1), windows.tokens + 1)


def characters_of(spans: Spans, bounds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each span's first character and its end, widened to whole words. `bounds` is `[windows, width, 2]`."""
    own = tf.gather(bounds, spans.columns, batch_dims=1)
    return tf.where(spans.exists, own[:, 0, 0], 0), tf.where(spans.exists, own[:, 1, 1], 0)


def for_answer_metrics(
    tokenized: TokenizedTexts, windows: Windows, contexts: tf.Tensor, accepted: tf.Tensor
) -> dict[str, tf.Tensor]:
    """What a metric needs to find and judge the answers. Texts are code points, which a distribution strategy takes."""

    def code_points(texts: tf.Tensor) -> tf.Tensor:
        return gather(tf.strings.unicode_decode(repaired(texts), "UTF-8").to_tensor(), windows.texts)

    # `infer` has no window that was placed around the true answer. Such a window has no central token.
    is_regular = tf.reduce_any(windows.padded(windows.is_central, 0), 1)
    return {
        "word_bounds": tf.where(is_regular[:, None, None], windows.padded(word_bounds(tokenized, windows), -1), -1),
        "context_characters": code_points(contexts),
        "answer_characters": code_points(accepted),
    }
