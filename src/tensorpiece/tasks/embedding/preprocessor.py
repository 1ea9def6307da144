"""The examples of `TextEmbedder`."""

import re
from collections.abc import Mapping

import tensorflow as tf

from tensorpiece.common.columns import Column, finite, without_column_axis
from tensorpiece.common.rows import flatten
from tensorpiece.common.types import Data, Nest
from tensorpiece.encoder.inputs import NETWORK_INPUTS
from tensorpiece.encoder.layer import Encoder
from tensorpiece.model.preprocessor import WEIGHT_KEY, Examples, ReadOptions
from tensorpiece.networks.backbone import Tokens
from tensorpiece.tasks.preprocessor import Batch, ElementParts, TaskPreprocessor
from tensorpiece.tokenizer.portable.text_bytes import after_prompt
from tensorpiece.tokenizer.spec_layer import definition_of

_PAIR_KEYS = (("text", "text_pair"), ("anchor", "positive"))
_NEGATIVE_KEY = re.compile(r"negatives?|negative_\d+")


class EmbeddingPreprocessor(TaskPreprocessor):
    """In training, the inputs are the sides of each example: its anchor, its positive, and any negatives."""

    description = (
        "`(anchor, positive)` with any negatives after them, or `((text, text_pair), score)`, or the keys 'anchor' and "
        "'positive' with 'negative' or 'negative_1' and so on, or 'text' and 'text_pair' with 'label' or 'score'"
    )
    compares_examples = True
    id_keys = (*NETWORK_INPUTS, "prompt_mask")
    label_keys = ("label", "labels", "score", "scores")
    like_inputs = (
        r"(hard_)?neg(ative)?s?(_?\d+|_\w+)?|pos(itive)?s?_?\d*|text_?(pair|b|2)|similarity(_score)?|relevance"
    )

    def __init__(self, model_name: str, encoder: Encoder, prompt: str, pools_prompt: bool) -> None:
        super().__init__(model_name, encoder)
        self._prompt = prompt
        self._pools_prompt = pools_prompt

    def convert(self, name: str, values: Data, class_names: list[str] | None) -> Column:
        if class_names is not None and len(class_names) > 2:
            raise ValueError(
                f"The column `{name}` holds the classes {class_names!r:.200}, which are no scores. Map each class to a "
                "number that is higher for closer texts."
            )
        return super().convert(name, values, None)

    def name_columns(self, element: Nest, options: ReadOptions) -> Examples:
        while isinstance(element, tuple) and len(element) == 1:
            element = element[0]
        if options.with_labels:
            parts = self._split(element)
            return self.examples(parts, self._sides(parts.inputs), options, needs_labels=False)
        inputs = element[0] if isinstance(element, tuple) and not _is_side(element[1]) else element
        if (
            isinstance(inputs, tuple)
            or _is_table_of_pairs(inputs)
            or (tf.is_tensor(inputs) and inputs.shape[1:] == [2])
        ):
            raise ValueError("A TextEmbedder gives one vector for each text. Pass each side of the pairs on its own.")
        return Examples(self.inputs(inputs), {}, {}, {})

    def _split(self, element: Nest) -> ElementParts:
        """Sides come first, flat or in a tuple of their own. Then come the scores, and then the weights."""
        if not isinstance(element, tuple):
            return ElementParts(element)
        if isinstance(element[0], tuple) or _is_table_of_pairs(element[0]) or not _is_side(element[1]):
            return self.split(element)
        count = next((number for number, part in enumerate(element) if not _is_side(part)), len(element))
        return self.split((element[:count], *element[count:]))

    def _sides(self, inputs: Nest) -> dict[str, Nest]:
        if isinstance(inputs, Mapping):
            pairs = [keys for keys in _PAIR_KEYS if all(key in inputs for key in keys)]
            if len(pairs) != 1:
                raise self.wrong_form(f"Received the keys {list(inputs)}.")
            negatives = [key for key in inputs if isinstance(key, str) and _NEGATIVE_KEY.fullmatch(key)]
            return {key: self.texts(inputs[key], key) for key in (*pairs[0], *negatives)}
        if tf.is_tensor(inputs) and inputs.dtype == tf.string and inputs.shape[1:] == [2]:
            inputs = tuple(tf.unstack(inputs, axis=1))
        if not isinstance(inputs, tuple) or len(inputs) < 2 or not all(map(_is_side, inputs)):
            raise self.wrong_form("Pass several examples as a list of tuples.")
        names = ["anchor", "positive", *(f"negative_{number}" for number in range(1, len(inputs) - 1))]
        return {name: self._side(side, name) for name, side in zip(names, inputs, strict=True)}

    def _side(self, side: Nest, name: str) -> Nest:
        if isinstance(side, Mapping) and "input_ids" in side:
            return self.inputs(side)
        return self.texts(side["text"] if isinstance(side, Mapping) else side, name)

    def check(self, examples: Examples, options: ReadOptions) -> Examples:
        if not options.with_labels:
            return examples._replace(inputs=self.one_row_each(examples.inputs))
        sides = {}
        for name, side in examples.inputs.items():
            if isinstance(side, Mapping):
                sides[name] = self.one_row_each(dict(side))
            elif _NEGATIVE_KEY.fullmatch(name) and side.shape.rank == 2:  # A list of negatives for each example.
                sides[name] = side
            else:
                sides[name] = self.one_text_each(name, side)
        if not examples.labels:
            return examples._replace(inputs=sides)
        if examples.weights:
            raise ValueError(f"The loss for scored pairs compares pairs with each other, and takes no `{WEIGHT_KEY}`.")
        if len(sides) > 2:
            raise ValueError(f"A score goes with a pair, and these examples have {list(sides)}. Drop one or the other.")
        scores = without_column_axis(examples.labels["label"])
        if scores.shape.rank != 1:
            raise ValueError(f"Each pair needs one score. Their shape: {scores.shape}")
        return examples._replace(inputs=sides, labels={"label": finite(scores, "pair's score")})

    def count_rows(self, examples: Examples) -> int:
        scores = examples.labels.get("label")
        if scores is not None and tf.reduce_min(scores) == tf.reduce_max(scores):
            raise ValueError(
                "The pairs all have the same score, and the loss needs some that are closer than others. If all belong "
                "together, pass them with no labels."
            )
        return super().count_rows(examples)

    def call_inputs(self, inputs: Nest) -> Nest:
        if isinstance(inputs, tuple) and len(inputs) > 1 and all(isinstance(part, Mapping) for part in inputs):
            return tuple(map(super().call_inputs, inputs))  # The sides of a training batch.
        return super().call_inputs(inputs)

    def batch(self, examples: Examples) -> Batch:
        first_two = next(keys for keys in _PAIR_KEYS if keys[1] in examples.inputs)
        names = [*first_two, *sorted(examples.inputs.keys() - set(first_two))]
        sides = [examples.inputs[name] for name in names]
        tokens = tuple(self.tokens(side if isinstance(side, Mapping) else {"text": _listed(side)}) for side in sides)
        # Without scores, each anchor's target is its own row number, where its positive is.
        rows = tf.shape(tokens[0]["input_ids"])[0]
        return Batch(tokens, examples.labels["label"] if examples.labels else tf.zeros([rows], tf.int32))

    def tokens(self, inputs: Mapping[str, Nest], ragged: bool = False, prompt: str | tf.Tensor | None = None) -> Tokens:
        """With `prompt_mask` for the tokens of a prompt that isn't pooled."""
        if "input_ids" in inputs:
            own = {name: inputs[name] for name in inputs.keys() & {"prompt_mask"}}
            return {**super().tokens(inputs), **{name: _dense(values) for name, values in own.items()}}
        prompt = self._prompt if prompt is None else prompt
        if isinstance(prompt, str) and not prompt:
            return super().tokens(inputs, ragged)
        tokens = super().tokens({"text": after_prompt(prompt, inputs["text"])}, ragged)
        if self._pools_prompt:
            return tokens
        if isinstance(prompt, str):
            with tf.init_scope():
                length = int(self._prompt_length(prompt))
        else:
            length = self._prompt_length(prompt)
        mask = tokens["attention_mask"]
        return {**tokens, "prompt_mask": mask * tf.cast(tf.cumsum(mask, mask.shape.rank - 1) <= length, tf.int32)}

    def _prompt_length(self, prompt: str | tf.Tensor) -> tf.Tensor:
        """As sentence-transformers counts it: the prompt's tokens alone, less a special token at their end."""
        ids = self.tokenizer(prompt, padding=False, is_split_into_words=False)["input_ids"]
        ends_special = tf.reduce_any(tf.equal(ids[-1:, None], definition_of(self.tokenizer).spec.special_ids))
        return tf.where(tf.equal(prompt, ""), 0, tf.size(ids) - tf.cast(ends_special, tf.int32))


def _is_side(part: Nest) -> bool:
    if isinstance(part, Mapping):
        return "input_ids" in part or ("text" in part and not _is_table_of_pairs(part))
    return getattr(part, "dtype", None) == tf.string


def _is_table_of_pairs(part: Nest) -> bool:
    return isinstance(part, Mapping) and any(keys[1] in part for keys in _PAIR_KEYS)


def _listed(texts: Column) -> tf.Tensor:
    """Every negative of a batch is one for all its anchors, so lists of them may run together."""
    if texts.shape.rank == 1:
        return texts
    return flatten(texts)[0]


def _dense(values: Column) -> tf.Tensor:
    return values.to_tensor() if isinstance(values, tf.RaggedTensor) else values
