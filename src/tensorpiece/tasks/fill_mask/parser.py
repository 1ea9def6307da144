"""The examples of `MaskedLM`."""

import functools
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tensorpiece.batching.masker import Masker
from tensorpiece.common.columns import Column
from tensorpiece.encoder.layer import backbone_of
from tensorpiece.tasks.parser import Batch, Examples, Parser, per_token, token_weights, vocabulary_labels
from tensorpiece.tasks.tokenized_texts import token_ids
from tensorpiece.tasks.windows import consecutive_windows
from tensorpiece.tokenizer.options import IGNORED_LABEL


class MaskingParser(Parser):
    form = "plain texts, the key 'text', or ids with or without 'labels'"
    id_names = (*Parser.id_names, "special_tokens_mask")
    label_keys = ("labels",)

    @functools.cached_property
    def _masker(self) -> Masker:
        with tf.init_scope():
            return Masker(self.tokenizer)

    def labels_in(self, table: Mapping[str, Any]) -> dict[str, Column]:
        # Beside texts, labels are those of some other task.
        return {} if "text" in table and "input_ids" not in table else super().labels_in(table)

    def needs_labels(self, examples: Examples) -> bool:
        return False

    def check_labels(self, inputs: dict[str, Any], labels: dict[str, Column]) -> dict[str, Column]:
        if not labels:
            return {}
        if "input_ids" not in inputs:
            raise ValueError("A MaskedLM trains on plain texts, which it masks itself. Drop the labels.")
        per_token(labels["label"], inputs, 0, "labels")
        return {"label": vocabulary_labels(labels["label"], backbone_of(self.encoder).network.embedding.rows)}

    def batch(self, examples: Examples, with_details: bool) -> Batch:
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
            tokens = windows.features
            owners = windows.texts
        masked = self._masker(tokens)
        targets = masked.pop("labels")
        masked.pop("special_tokens_mask", None)
        return Batch(masked, targets, owners, token_weights(examples))
