"""Makes texts valid UTF-8, for the code outside a pipeline."""

import tensorflow as tf

from tensorpiece.common import internals
from tensorpiece.tokenizer.portable.stream import is_edge
from tensorpiece.tokenizer.portable.text_bytes import TextBytes, decoded
from tensorpiece.tokenizer.text.normalizers import code_points
from tensorpiece.tokenizer.text.steps import repair_table


def repaired(texts: tf.Tensor) -> tf.Tensor:
    """A vector of texts, as `bytes.decode("utf-8", "replace")` reads them."""
    if internals.HAS_TF_TEXT:
        return repair_table().apply(texts)
    # TensorFlow's own Unicode ops would also replace noncharacters, such as U+FFFF.
    codes, starts = decoded(TextBytes(texts).joined(tf.strings.length(texts)))
    ends_text = is_edge(codes)
    rows = tf.cumsum(tf.cast(ends_text, tf.int32), exclusive=True)
    return code_points.encode(tf.where(ends_text, -1, codes), starts, rows, tf.size(texts)).texts
