"""The clean-up that transformers can run on a decoded text."""

from dataclasses import dataclass

import tensorflow as tf

from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.spec import Decoder

# In the reference's order.
RULES = (
    *((f" {ending}", ending) for ending in (".", "?", "!", ",")),
    (" ' ", "'"),
    *((f" {ending}", ending) for ending in ("n't", "'m", "'s", "'ve", "'re")),
)


@dataclass(frozen=True)
class Cleanup(Decoder):
    def finish(self, texts: tf.Tensor) -> tf.Tensor:
        for old, new in RULES:
            texts = tf.strings.regex_replace(texts, patterns.literal(old), new)
        return texts
