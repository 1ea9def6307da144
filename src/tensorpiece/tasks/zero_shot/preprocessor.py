"""The examples of `ZeroShotClassifier`."""

from collections.abc import Mapping

import tensorflow as tf

from tensorpiece.common.rows import flatten, gather, lengths_of
from tensorpiece.common.types import Nest
from tensorpiece.encoder.layer import Encoder
from tensorpiece.networks.backbone import Tokens
from tensorpiece.tasks.classes import LabelSet
from tensorpiece.tasks.classification.preprocessor import ClassificationPreprocessor
from tensorpiece.tasks.tokenized_texts import WHOLE_TEXTS
from tensorpiece.tasks.windows import encoder_rows, padded_inputs, room_in
from tensorpiece.tokenizer.sequence.truncation import Span, truncate
from tensorpiece.tokenizer.spec_layer import definition_of


class HypothesisPreprocessor(ClassificationPreprocessor):
    """Reads examples as a classifier does, and pairs each text with a hypothesis for each label."""

    description = "`(text, label)`, or the keys 'text' and 'label'"
    optional_text_keys = ()
    list_advice = ""

    def __init__(self, model_name: str, encoder: Encoder, names: list[str], template: str, problem: str) -> None:
        super().__init__(model_name, encoder, LabelSet(names, are_integers=False), problem)
        self._hypotheses = [template.replace("{}", name) for name in names]

    def tokens(self, inputs: Mapping[str, Nest], ragged: bool = False) -> Tokens:
        """`[..., labels, length]`."""
        if "input_ids" in inputs:
            return super().tokens(inputs)
        rows = self.padded_pairs(*self.pairs(tf.reshape(inputs["text"], [-1])))
        shape = [*tf.unstack(tf.shape(inputs["text"])), len(self._hypotheses), tf.shape(rows["input_ids"])[1]]
        return {name: tf.reshape(values, shape) for name, values in rows.items()}

    def pairs(self, texts: tf.Tensor) -> tuple[tf.Tensor, list[Span]]:
        """All ids, and the two spans of each text's pair with each hypothesis. A text is tokenized once.

        As in the pipeline, only the text is cut.
        """
        count = len(self._hypotheses)
        texts = tf.concat([self._hypotheses, texts], 0)
        ids, splits = flatten(self.tokenizer(texts, **WHOLE_TEXTS | {"truncation": True})["input_ids"])
        pairs = tf.range((tf.size(texts) - count) * count)
        numbers = (count + pairs // count, pairs % count)
        sides = [Span(gather(splits, side), gather(lengths_of(splits), side)) for side in numbers]
        side = definition_of(self.tokenizer).options.truncation_side
        return ids, truncate(sides, room_in(self.tokenizer, True), "only_first", side)

    def padded_pairs(self, ids: tf.Tensor, sides: list[Span]) -> Tokens:
        rows, _ = encoder_rows(self.tokenizer, ids, sides)
        return padded_inputs(self.tokenizer, rows)
