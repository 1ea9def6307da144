"""The `Seq2SeqCollator` layer."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tensorpiece.batching.collation import Collation, real_decoder_inputs, real_length, real_targets, shifted_right
from tensorpiece.batching.collator_base import BaseCollator, packed
from tensorpiece.batching.features import DeclaredFeatures, Features
from tensorpiece.common.arguments import optional_integer
from tensorpiece.common.columns import Column, assert_none
from tensorpiece.common.graph import no_autograph
from tensorpiece.common.types import Nest
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.options import IGNORED_LABEL
from tensorpiece.tokenizer.outputs import token_fills
from tensorpiece.tokenizer.spec_layer import definition_of

_DECODER_NAMES = ("decoder_input_ids", "decoder_attention_mask")


@keras.saving.register_keras_serializable(package="tensorpiece")
class Seq2SeqCollator(BaseCollator):
    """Cuts and pads sources and targets, each to its own length, and keeps their end tokens.

    It takes what `Collator` takes. The targets are the feature `labels`, or else `y`, and are padded with -100. Where
    the end token is also the pad token, the first of a trailing run is real.

    `decoder_input_ids` that you supply follow the targets. With no targets, they are cut and padded on their own. They
    are refused if they differ from those that `decoder_start_token_id` gives.

    Args:
        tokenizer: The `Tokenizer` that made the examples.
        max_source_length: Cuts sources as the tokenizer would at this length. By default nothing is cut.
        max_target_length: The same for targets.
        padding: `"longest"` or `"max_length"`. With the latter, give both lengths: a side that has none is padded to
            the tokenizer's limit, often 512, with a warning.
        pad_to_multiple_of: Rounds both widths up.
        decoder_start_token_id: Adds `decoder_input_ids`, which are this id and then the targets shifted right, and
            `decoder_attention_mask`.
        per_example: Names of features that belong to the example, such as one-hot labels. `"y"` and `"sample_weight"`
            are names too.
        per_token: Names of features that have one entry for each token.
        **kwargs: Keras's arguments for a layer, such as `name`.

    Examples:
        >>> tokenizer = tp.Tokenizer.from_pretrained("google-t5/t5-small")
        >>> collator = tp.Seq2SeqCollator(tokenizer, max_target_length=3, decoder_start_token_id=0)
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
        per_example: Sequence[str] = (),
        per_token: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(tokenizer, padding, pad_to_multiple_of, DeclaredFeatures(per_example, per_token), **kwargs)
        self._target_options = definition_of(tokenizer).options.for_targets()
        self._source = self._sizing("max_source_length", max_source_length, tokenizer.max_length)
        self._target = self._sizing("max_target_length", max_target_length, self._target_options.max_length)
        self._start_id = optional_integer("decoder_start_token_id", decoder_start_token_id, least=0)
        if (
            max_source_length
            and self._target.pad_to
            and not (max_target_length or definition_of(tokenizer).options.max_target_length)
        ):
            self._tell_width("labels", "max_target_length", self._target.pad_to)
        if max_target_length and self._source.pad_to and not max_source_length:
            self._tell_width("sources", "max_source_length", self._source.pad_to)

    def _tell_width(self, side: str, argument: str, width: int) -> None:
        warnings.warn(
            f'With `padding="max_length"` and no `{argument}`, {side} are padded to the tokenizer\'s limit of '
            f"{width}. Give `{argument}` to choose their width.",
            stacklevel=3,
        )

    @no_autograph
    def call(self, features: dict[str, Any], y: Nest = None, sample_weight: Nest = None) -> Nest:
        """Keras runs this in a call, once the arguments are tensors."""
        name, labels = ("labels", features["labels"]) if "labels" in features else ("y", y)
        spec = definition_of(self.tokenizer).spec
        decoder = {key: features[key] for key in _DECODER_NAMES if key in features}
        inputs = {key: value for key, value in features.items() if key not in ("labels", *decoder)}
        followed = sources = self._sources(self._source, inputs)
        collated = sources.of_encoding(inputs, token_fills(spec), IGNORED_LABEL)
        fills = dict(zip(_DECODER_NAMES, (spec.roles["pad"], 0), strict=True))

        if labels is not None:
            collation = self._targets(name, sources.with_a_row_each(name, labels))
            followed = Features(collation, labels, self._declared)
            collated |= {key: collation.apply_shifted(key, value, fills[key]) for key, value in decoder.items()}
            labels = collation.apply(name, labels, IGNORED_LABEL)
            if name == "labels":
                collated["labels"] = labels
            if self._start_id is not None:
                collated |= self._decoder_inputs(labels, collation.mask(), collated)
        elif decoder:
            rows = next(iter(decoder.values()))
            real = real_decoder_inputs(decoder, self._target.cut_to)
            uncut = dataclasses.replace(self._target, cut_to=None)
            collation = Collation(spec, self._target_options, uncut, {"input_ids": rows}, real)
            followed = Features(collation, rows, self._declared)
            collated |= {key: collation.apply(key, value, fills[key]) for key, value in decoder.items()}

        if y is not None:
            y = labels if name == "y" else followed.of_nest(("y",), y, IGNORED_LABEL)
        weight = None if sample_weight is None else followed.of_nest(("sample_weight",), sample_weight, None)
        return packed(collated, y, weight)

    def _targets(self, name: str, labels: Column) -> Collation:
        if not tf.is_tensor(labels) or labels.shape.rank != 2 or not labels.dtype.is_integer:
            raise ValueError(f"`{name}` must be a batch of target ids, as `text_target=` makes. Received: {labels}")
        spec = definition_of(self.tokenizer).spec
        options = self._target_options
        real = real_targets(spec, options, labels)
        return Collation(spec, options, self._target, {"input_ids": labels}, real, may_be_pairs=False)

    def _decoder_inputs(self, labels: tf.Tensor, mask: tf.Tensor, supplied: dict[str, Any]) -> dict[str, tf.Tensor]:
        ids = shifted_right(labels, mask, self._start_id or 0, definition_of(self.tokenizer).spec.roles["pad"])
        if "decoder_input_ids" in supplied:
            same = tf.equal(tf.cast(supplied["decoder_input_ids"], ids.dtype), ids) | (mask < 1)
            problem = (
                "`decoder_start_token_id` makes other `decoder_input_ids` than the supplied ones. Drop one of the two. "
                "They differ in the row"
            )
            ids = assert_none(ids, tf.where(~same)[:1, 0], problem)
        return dict(zip(_DECODER_NAMES, (ids, mask), strict=True))

    def _width(self, features: Mapping[str, Nest], y: Nest) -> tf.Tensor:
        width = self._source.width(real_length(features))
        labels = features.get("labels", y)
        return tf.maximum(width, self._target.width(tf.size(labels))) if tf.is_tensor(labels) else width

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "max_source_length": self._source.cut_to,
            "max_target_length": self._target.cut_to,
            "decoder_start_token_id": self._start_id,
        }
