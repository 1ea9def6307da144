"""What the two collators share: their settings, their inputs and the source side of a batch."""

from collections.abc import Mapping
from typing import Any, Self

import keras
import tensorflow as tf

from tensorpiece.batching.collation import Collation, Sizing, real_inputs
from tensorpiece.batching.features import DeclaredFeatures, Features
from tensorpiece.common.arguments import one_of, optional_integer
from tensorpiece.common.features import as_column, as_features
from tensorpiece.common.graph import no_autograph
from tensorpiece.common.layer import VersionedLayer
from tensorpiece.common.types import Nest
from tensorpiece.tokenizer.layer import Tokenizer, require_tokenizer
from tensorpiece.tokenizer.options import padding_strategy, require_pad_token, require_room
from tensorpiece.tokenizer.spec_layer import definition_of


class BaseCollator(VersionedLayer):
    def __init__(
        self,
        tokenizer: Tokenizer,
        padding: bool | str,
        pad_to_multiple_of: int | None,
        declared: DeclaredFeatures,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.tokenizer = require_tokenizer(tokenizer)
        require_pad_token(definition_of(tokenizer).spec)
        self._padding = one_of("padding", padding_strategy(padding), ("longest", "max_length"))
        self._multiple_of = optional_integer("pad_to_multiple_of", pad_to_multiple_of)
        self._declared = declared

    def _sizing(self, name: str, length: int | None, default: int | None) -> Sizing:
        """Only a length given to the collator cuts. The tokenizer's is just a width to pad to."""
        spec = definition_of(self.tokenizer).spec
        options = definition_of(self.tokenizer).options
        length = optional_integer(name, length)
        require_room(name, length, spec.template.frame(False, options.add_special_tokens).special_count)
        if self._padding == "longest":
            return Sizing(length, None, self._multiple_of)
        if length is None and default is None:
            raise ValueError(f'`padding="max_length"` needs `{name}`: this tokenizer has no length limit.')
        return Sizing(length, length or default, self._multiple_of)

    @no_autograph
    def __call__(self, features: Nest, y: Nest = None, sample_weight: Nest = None, **kwargs: Any) -> Nest:
        """Collates one batch.

        Args:
            features: A dict of batched features with `input_ids`, dense or ragged, or a list of examples.
            y: Labels for each example or for each token.
            sample_weight: Weights for each example or for each token.
            **kwargs: Keras's arguments for a call.

        Returns:
            A dict in which the features for tokens are `[batch, length, ...]`. With `y` or `sample_weight`, it is a
            tuple of the dict and those.

        Raises:
            ValueError: If a feature may belong to the example or to its tokens, and the choice matters.
        """
        if isinstance(features, list) and features and all(_is_tuple_example(row) for row in features):
            features = tuple(map(list, zip(*features, strict=True)))
        if isinstance(features, tuple) and y is None and not all(map(_is_encoding, features)):
            features, y, packed_weight = keras.utils.unpack_x_y_sample_weight(features)
            if packed_weight is not None and sample_weight is not None:
                raise ValueError("`sample_weight` was given twice: in the tuple, and as an argument.")
            sample_weight = packed_weight if sample_weight is None else sample_weight
        given = {"y": y, "sample_weight": sample_weight}
        kwargs |= {name: _as_columns(name, value) for name, value in given.items() if value is not None}
        features = as_features(features, type(self).__name__)
        self._declared.check_spelling([*features, *kwargs, *(y if isinstance(y, Mapping) else ())])
        if tf.TensorShape(features["input_ids"].shape).rank != 2:
            raise ValueError(
                f"A collator takes a batch, with `input_ids` of rank 2. Received the shape "
                f"{features['input_ids'].shape}. Batch first, as `tp.batch(dataset, size, collator=...)` does."
            )
        return super().__call__(features, **kwargs)

    def compute_output_spec(self, features: Nest, y: Nest = None, sample_weight: Nest = None) -> Nest:
        """Gives the outputs' shapes and types, for a Functional model."""
        return self._trace_output_spec(features, y, sample_weight)

    def _width(self, features: Mapping[str, Nest], y: Nest) -> tf.Tensor:
        """The widest that a batch's sequences are if this example is its longest."""
        raise NotImplementedError

    def _sources(self, sizing: Sizing, features: dict[str, Any]) -> Features:
        spec = definition_of(self.tokenizer).spec
        options = definition_of(self.tokenizer).options
        collation = Collation(spec, options, sizing, features, real_inputs(spec, options, features))
        return Features(collation, features["input_ids"], self._declared)

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(per_example=settings.pop("per_example"), per_token=settings.pop("per_token"), **settings)

    def _settings(self) -> dict[str, Any]:
        return {
            "tokenizer": keras.saving.serialize_keras_object(self.tokenizer),
            "padding": self._padding,
            "pad_to_multiple_of": self._multiple_of,
            "per_example": list(self._declared.per_example),
            "per_token": list(self._declared.per_token),
        }


def width_of(collator: BaseCollator, features: Mapping[str, Nest], y: Nest) -> tf.Tensor:
    """For `batch`. It is no method, so that users don't come to rely on it."""
    return collator._width(features, y)


def packed(features: dict[str, Any], y: Nest, sample_weight: Nest) -> Nest:
    """As Keras packs them, but weights stay where there is no `y`."""
    if sample_weight is not None:
        return features, y, sample_weight
    return features if y is None else (features, y)


def _is_encoding(value: Nest) -> bool:
    return isinstance(value, Mapping) and "input_ids" in value


def _is_tuple_example(row: object) -> bool:
    return isinstance(row, tuple) and len(row) in (2, 3) and _is_encoding(row[0])


def _as_columns(name: str, value: Nest) -> Nest:
    return tuple(_as_columns(name, part) for part in value) if isinstance(value, tuple) else as_column(name, value)
