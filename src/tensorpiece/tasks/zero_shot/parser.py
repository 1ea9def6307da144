"""The examples of `ZeroShotClassifier`."""

from typing import Any

import tensorflow as tf

from tensorpiece.common.rows import flatten, gather, lengths_of
from tensorpiece.encoder.layer import Encoder
from tensorpiece.networks.backbone import Tokens
from tensorpiece.tasks.classes import LabelSet
from tensorpiece.tasks.classification.parser import ClassificationParser
from tensorpiece.tasks.form import Form
from tensorpiece.tasks.tokenized_texts import WHOLE_TEXTS
from tensorpiece.tasks.windows import encoder_inputs, room_in
from tensorpiece.tokenizer.sequence.truncation import Span, truncate
from tensorpiece.tokenizer.spec_layer import definition_of


class HypothesisParser(ClassificationParser):
    """Reads examples as a classifier does, and pairs each text with a hypothesis for each label."""

    def __init__(self, model_name: str, encoder: Encoder, names: list[str], template: str, problem: str) -> None:
        form = Form(model_name, "`(text, label)`, or the keys 'text' and 'label'", label_keys=("label", "labels"))
        super().__init__(form, encoder, LabelSet(names, are_integers=False), problem)
        self._hypotheses = [template.replace("{}", name) for name in names]

    def tokens(self, inputs: Any) -> Tokens:
        """`[..., labels, length]`. As in the pipeline, only the text is cut. It is tokenized once for all labels."""
        if "input_ids" in inputs:
            return super().tokens(inputs)
        count = len(self._hypotheses)
        texts = tf.concat([self._hypotheses, tf.reshape(inputs["text"], [-1])], 0)
        ids, splits = flatten(self.tokenizer(texts, **WHOLE_TEXTS | {"truncation": True})["input_ids"])
        pairs = tf.range((tf.size(texts) - count) * count)
        numbers = (count + pairs // count, pairs % count)
        sides = [Span(gather(splits, side), gather(lengths_of(splits), side)) for side in numbers]
        side = definition_of(self.tokenizer).options.truncation_side
        rows, _ = encoder_inputs(
            self.tokenizer, ids, truncate(sides, room_in(self.tokenizer, True), "only_first", side)
        )
        shape = [*tf.unstack(tf.shape(inputs["text"])), count, tf.shape(rows["input_ids"])[1]]
        return {name: tf.reshape(values, shape) for name, values in rows.items()}
