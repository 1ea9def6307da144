"""The `Seq2SeqCollator` layer."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tensorpiece.graph import plain_python
from tensorpiece.layers.collator_base import BaseCollator, Sources
from tensorpiece.layers.tokenizer import Tokenizer
from tensorpiece.options import IGNORED_LABEL, optional_integer
from tensorpiece.sequence.collation import Collation, real_length, real_targets, shifted_right

_DECODER_NAMES = ("decoder_input_ids", "decoder_attention_mask")


@keras.saving.register_keras_serializable(package="tensorpiece")
class Seq2SeqCollator(BaseCollator):
    """Cuts and pads sources and targets, each to its own length, and keeps their end tokens.

    The targets are the feature `labels`, or else `y`. They are padded with -100.

    Args:
        tokenizer: The `Tokenizer` that made the encodings.
        max_source_length: Cuts sources as the tokenizer would at this length. By default nothing is cut.
        max_target_length: The same for targets.
        padding: `"longest"` or `"max_length"`.
        pad_to_multiple_of: Rounds both widths up.
        decoder_start_token_id: Adds `decoder_input_ids`, which are this id and then the targets shifted
            right, and `decoder_attention_mask`.

    >>> tokenizer = Tokenizer.from_pretrained("google-t5/t5-small")
    >>> collator = Seq2SeqCollator(tokenizer, max_target_length=3, decoder_start_token_id=0)
    >>> batch = collator([{"input_ids": [7, 1], "labels": [4, 5, 6, 1]}])
    >>> batch["labels"].numpy().tolist(), batch["decoder_input_ids"].numpy().tolist()
    ([[4, 5, 1]], [[0, 4, 5]])
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        max_source_length: int | None = None,
        max_target_length: int | None = None,
        padding: str | bool = "longest",
        pad_to_multiple_of: int | None = None,
        decoder_start_token_id: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(tokenizer, padding, pad_to_multiple_of, **kwargs)
        self._target_options = tokenizer._options.for_targets()
        self._source = self._sizing("max_source_length", max_source_length, tokenizer.max_length)
        self._target = self._sizing("max_target_length", max_target_length, self._target_options.max_length)
        self._start_id = optional_integer("decoder_start_token_id", decoder_start_token_id, least=0)

    @plain_python
    def call(self, features: dict[str, Any], y: Any = None, sample_weight: Any = None) -> Any:
        name, labels = ("labels", features["labels"]) if "labels" in features else ("y", y)
        if self._start_id is not None:
            features = {key: value for key, value in features.items() if key not in _DECODER_NAMES}
        inputs = {key: value for key, value in features.items() if key not in ("labels", *_DECODER_NAMES)}
        sources = self._collate_sources(self._source, inputs)
        collated = sources.features(inputs, IGNORED_LABEL)
        if labels is None:
            return collated
        if not tf.is_tensor(labels) or labels.shape.rank != 2 or not labels.dtype.is_integer:
            raise ValueError(f"`{name}` must be a batch of target ids, as `text_target=` makes. Received: {labels}")

        spec, options = self.tokenizer._spec, self._target_options
        real = real_targets(spec, options, labels)
        collation = Collation(spec, options, self._target, {"input_ids": labels}, real, may_be_pairs=False)
        targets = Sources(collation, labels, {})
        labels = collation.apply(name, labels, IGNORED_LABEL)
        if name == "labels":
            collated["labels"] = labels
        for key, fill in zip(_DECODER_NAMES, (spec.roles["pad"], 0), strict=True):
            if key in features:
                collated[key] = collation.apply(key, features[key], fill)
        if self._start_id is not None:
            mask = collation.mask()
            collated["decoder_input_ids"] = shifted_right(labels, mask, self._start_id, spec.roles["pad"])
            collated["decoder_attention_mask"] = mask
        if y is not None:
            y = labels if name == "y" else targets.any_nest("y", y, IGNORED_LABEL)
        weight = None if sample_weight is None else targets.any_nest("sample_weight", sample_weight, 0)
        return keras.utils.pack_x_y_sample_weight(collated, y, weight)

    def _width(self, features: Mapping[str, Any], y: Any) -> tf.Tensor:
        width, labels = self._source.width(real_length(features)), features.get("labels", y)
        return tf.maximum(width, self._target.width(tf.size(labels))) if tf.is_tensor(labels) else width

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "max_source_length": self._source.cut_to,
            "max_target_length": self._target.cut_to,
            "decoder_start_token_id": self._start_id,
        }
