"""The `Collator` layer."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tensorpiece.batching.collation import real_length
from tensorpiece.batching.collator_base import BaseCollator, packed
from tensorpiece.batching.features import DeclaredFeatures
from tensorpiece.common.arguments import integer
from tensorpiece.common.graph import plain_python
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.options import IGNORED_LABEL
from tensorpiece.tokenizer.outputs import token_fills
from tensorpiece.tokenizer.spec_layer import definition_of


@keras.saving.register_keras_serializable(package="tensorpiece")
class Collator(BaseCollator):
    """Makes a batch of encodings dense, with the right fill for each feature.

    Per-token features are unpadded, cut and padded in step. Per-example features pass through.

    Args:
        tokenizer: The `Tokenizer` that made the encodings. Its sides and truncation strategy apply.
        max_length: Cuts rows as the tokenizer would at this length. By default nothing is cut.
        padding: `"longest"` or `"max_length"`.
        pad_to_multiple_of: Rounds the width up.
        label_pad_id: The fill for per-token `labels` and `y`.
        per_example: Names of features that belong to the example, such as one-hot labels. `"y"` and
            `"sample_weight"` are names too.
        per_token: Names of features that have one entry for each token. Features in neither list are judged
            by their length.

    >>> collator = Collator(Tokenizer.from_pretrained("google-bert/bert-base-uncased"))
    >>> batch = collator([{"input_ids": [101, 7, 102], "labels": [-100, 1, -100]},
    ...                   {"input_ids": [101, 102], "labels": [-100, -100]}])
    >>> batch["input_ids"].numpy().tolist(), batch["labels"].numpy().tolist()
    ([[101, 7, 102], [101, 102, 0]], [[-100, 1, -100], [-100, -100, -100]])
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        max_length: int | None = None,
        padding: str | bool = "longest",
        pad_to_multiple_of: int | None = None,
        label_pad_id: int = IGNORED_LABEL,
        per_example: Sequence[str] = (),
        per_token: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(tokenizer, padding, pad_to_multiple_of, DeclaredFeatures(per_example, per_token), **kwargs)
        self._source = self._sizing("max_length", max_length, tokenizer.max_length)
        self._label_pad_id = integer("label_pad_id", label_pad_id, least=None)

    @plain_python
    def call(self, features: dict[str, Any], y: Any = None, sample_weight: Any = None) -> Any:
        sources = self._sources(self._source, features)
        return packed(
            sources.of_encoding(features, token_fills(definition_of(self.tokenizer).spec), self._label_pad_id),
            None if y is None else sources.of_nest(("y",), y, self._label_pad_id),
            None if sample_weight is None else sources.of_nest(("sample_weight",), sample_weight, None),
        )

    def _width(self, features: Mapping[str, Any], y: Any) -> tf.Tensor:
        return self._source.width(real_length(features))

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"max_length": self._source.cut_to, "label_pad_id": self._label_pad_id}
