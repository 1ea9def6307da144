"""The examples of `MaskedLM`."""

from collections.abc import Mapping

from tensorpiece.batching.masker import Masker
from tensorpiece.common.columns import Column
from tensorpiece.common.types import Nest
from tensorpiece.encoder.inputs import NETWORK_INPUTS
from tensorpiece.encoder.layer import Encoder, backbone_of
from tensorpiece.model.preprocessor import Examples, ReadOptions
from tensorpiece.tasks.preprocessor import Batch, TaskPreprocessor, per_token, token_weights, vocabulary_labels
from tensorpiece.tasks.tokenized_texts import token_ids
from tensorpiece.tasks.windows import consecutive_windows
from tensorpiece.tokenizer.options import IGNORED_LABEL


class MaskingPreprocessor(TaskPreprocessor):
    splits_texts = True
    description = "plain texts, the key 'text', or ids with or without 'labels'"
    id_keys = (*NETWORK_INPUTS, "special_tokens_mask")
    label_keys = ("labels",)

    def __init__(self, model_name: str, encoder: Encoder) -> None:
        super().__init__(model_name, encoder)
        self._masker = Masker(self.tokenizer)

    def name_columns(self, element: Nest, options: ReadOptions) -> Examples:
        parts = self.split(element)
        return self.examples(parts, self.inputs(parts.inputs), options, self._labels_in, needs_labels=False)

    def _labels_in(self, table: Mapping[str, Nest]) -> dict[str, Column]:
        # Beside texts, labels are those of some other task.
        return {} if "text" in table and "input_ids" not in table else self.labels_in(table)

    def check(self, examples: Examples, options: ReadOptions) -> Examples:
        inputs = self.one_row_each(examples.inputs)
        if not examples.labels:
            return examples._replace(inputs=inputs)
        if "input_ids" not in inputs:
            raise ValueError("A MaskedLM trains on plain texts, which it masks itself. Drop the labels.")
        per_token(examples.labels["label"], inputs, 0, "labels")
        labels = vocabulary_labels(examples.labels["label"], backbone_of(self.encoder).network.embedding.rows)
        return examples._replace(inputs=inputs, labels={"label": labels})

    def batch(self, examples: Examples) -> Batch:
        inputs = examples.inputs
        if examples.labels:
            targets = per_token(examples.labels["label"], inputs, IGNORED_LABEL, "labels")
            return Batch(self.tokens(inputs), targets, weights=token_weights(examples))
        owners = None
        if "input_ids" in inputs:
            tokens = dict(self.tokens(inputs))
            if "special_tokens_mask" in inputs:
                tokens["special_tokens_mask"] = per_token(
                    inputs["special_tokens_mask"], inputs, 1, "special_tokens_mask"
                )
        else:
            fields, splits = token_ids(self.tokenizer, inputs["text"])
            windows = consecutive_windows(self.tokenizer, fields["input_ids"], splits)
            tokens = windows.features(self.tokenizer)
            owners = windows.texts
        masked = self._masker(tokens)
        targets = masked.pop("labels")
        masked.pop("special_tokens_mask", None)
        return Batch(masked, targets, owners, token_weights(examples))
