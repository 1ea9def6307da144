"""The examples of `ZeroShotClassifier`."""

from typing import Any

import tensorflow as tf

from tensorpiece.encoder.layer import Encoder, dense_tokens
from tensorpiece.networks.backbone import Tokens
from tensorpiece.tasks.classification.parser import MULTI, SINGLE, ClassificationParser
from tensorpiece.tasks.parser import ONE_ROW_EACH


class HypothesisParser(ClassificationParser):
    """Reads examples as a classifier does, and pairs each text with a hypothesis for each label."""

    form = "`(text, label)`, or the keys 'text' and 'label'"
    optional_input_names = ()

    def __init__(self, model_name: str, encoder: Encoder, names: list[str], template: str, multi_label: bool) -> None:
        super().__init__(model_name, encoder, names, False, MULTI if multi_label else SINGLE, "")
        self._hypotheses = [template.replace("{}", name) for name in names]

    def check_texts(self, name: str, texts: Any) -> Any:
        if name != "text":
            raise ValueError(f"A {self.model_name} takes single texts, which it pairs with its own hypotheses.")
        return super().check_texts(name, texts)

    def tokens(self, inputs: Any) -> Tokens:
        """`[..., labels, length]`. As in the pipeline, only the text is cut."""
        if "input_ids" in inputs:
            return dense_tokens(self.encoder, inputs)
        texts = tf.reshape(inputs["text"], [-1])
        count = len(self._hypotheses)
        pairs = (tf.repeat(texts, count), tf.tile(self._hypotheses, tf.shape(texts)))
        rows = dense_tokens(self.encoder, self.tokenizer(*pairs, truncation="only_first", **ONE_ROW_EACH))
        shape = [*tf.unstack(tf.shape(inputs["text"])), count, tf.shape(rows["input_ids"])[1]]
        return {name: tf.reshape(values, shape) for name, values in rows.items()}
