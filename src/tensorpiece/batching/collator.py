"""The `Collator` layer."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tensorpiece.batching.collation import real_length
from tensorpiece.batching.collator_base import BaseCollator, packed
from tensorpiece.batching.features import DeclaredFeatures
from tensorpiece.common.arguments import integer
from tensorpiece.common.graph import no_autograph
from tensorpiece.common.types import Nest
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.options import IGNORED_LABEL
from tensorpiece.tokenizer.outputs import token_fills
from tensorpiece.tokenizer.spec_layer import definition_of


@keras.saving.register_keras_serializable(package="tensorpiece")
class Collator(BaseCollator):
    """Makes a batch of tokenized examples dense, with the right fill for each feature.

    It removes old padding, cuts and pads. Features with an entry for each token stay in step.

    | Feature | Fill |
    |---|---|
    | `input_ids` | The pad id |
    | `attention_mask`, `token_type_ids`, `offset_mapping` | 0 |
    | `special_tokens_mask` | 1 |
    | `word_ids`, `sequence_ids` | -1 |
    | `labels`, `label`, `label_ids` or `y`, with one entry for each token | `label_pad_id` |
    | Any other sequence | 0. It is cut in step if it has one entry for each token. |
    | `start_positions`, `end_positions` | None. They move with their tokens, or to the first token if those are cut. |
    | Any other feature of the example | None. It passes through. |

    A sequence that is as long as the ids is taken to have one entry for each token. To decide that yourself, name it in
    `per_example` or `per_token`. The data can't always show which it is. Three numbers in each row, beside ids that
    are all three long, could be a vector or three labels. If such a feature has no -100 and would be cut or padded, it
    is refused. In a graph, a feature of variable length is judged by the lengths in each batch, so give vectors of the
    example a static shape or name them.

    Args:
        tokenizer: The `Tokenizer` that made the examples. Its sides and its truncation strategy apply.
        max_length: Cuts rows exactly as the tokenizer would at this length. By default nothing is cut.
        padding: `"longest"`, or `"max_length"`, which pads to `max_length` or else to the tokenizer's.
        pad_to_multiple_of: Rounds the width up.
        label_pad_id: The fill for labels that have one entry for each token.
        per_example: Names of features that belong to the example, such as one-hot labels. `"y"` and `"sample_weight"`
            are names too.
        per_token: Names of features that have one entry for each token.
        **kwargs: Keras's arguments for a layer, such as `name`.

    Examples:
        >>> collator = tp.Collator(tp.Tokenizer.from_pretrained("google-bert/bert-base-uncased"))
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

    @no_autograph
    def call(self, features: dict[str, Any], y: Nest = None, sample_weight: Nest = None) -> Nest:
        """Keras runs this in a call, once the arguments are tensors."""
        sources = self._sources(self._source, features)
        return packed(
            sources.of_encoding(features, token_fills(definition_of(self.tokenizer).spec), self._label_pad_id),
            None if y is None else sources.of_nest(("y",), y, self._label_pad_id),
            None if sample_weight is None else sources.of_nest(("sample_weight",), sample_weight, None),
        )

    def _width(self, features: Mapping[str, Nest], y: Nest) -> tf.Tensor:
        return self._source.width(real_length(features))

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"max_length": self._source.cut_to, "label_pad_id": self._label_pad_id}
