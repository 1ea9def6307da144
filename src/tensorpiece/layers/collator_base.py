"""What the two collators share: their settings, their inputs and the source side of a batch."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tensorpiece.graph import plain_python
from tensorpiece.layers.base import VersionedLayer
from tensorpiece.layers.examples import as_column, as_features
from tensorpiece.layers.tokenizer import Tokenizer, require_tokenizer
from tensorpiece.options import one_of, optional_integer, padding_strategy, require_pad_token, require_room
from tensorpiece.sequence.collation import Collation, Sizing, real_inputs
from tensorpiece.sequence.padding import pad, token_fills

LABEL_NAMES = ("labels", "label", "label_ids")
_ANSWER_NAMES = ("start_positions", "end_positions")


class BaseCollator(VersionedLayer):
    def __init__(self, tokenizer: Tokenizer, padding: Any, pad_to_multiple_of: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tokenizer = require_tokenizer(tokenizer)
        require_pad_token(tokenizer._spec)
        self._padding = one_of("padding", padding_strategy(padding), ("longest", "max_length"))
        self._multiple_of = optional_integer("pad_to_multiple_of", pad_to_multiple_of)

    def _sizing(self, name: str, length: int | None, default: int | None) -> Sizing:
        """Only a length given to the collator cuts. The tokenizer's is just a width to pad to."""
        spec, options = self.tokenizer._spec, self.tokenizer._options
        length = optional_integer(name, length)
        require_room(name, length, spec.template.frame(False, options.add_special_tokens).special_count)
        if self._padding == "longest":
            return Sizing(length, None, self._multiple_of)
        if length is None and default is None:
            raise ValueError(f'`padding="max_length"` needs `{name}`: this tokenizer has no length limit.')
        return Sizing(length, length or default, self._multiple_of)

    @plain_python
    def __call__(self, features: Any, y: Any = None, sample_weight: Any = None, **kwargs: Any) -> Any:
        """Collates a dict of batched features or a list of examples, and `y` and `sample_weight` if given."""
        if isinstance(features, list) and features and all(_is_tuple_example(row) for row in features):
            features = tuple(map(list, zip(*features, strict=True)))
        if isinstance(features, tuple) and y is None and not all(map(_is_encoding, features)):
            features, y, sample_weight = keras.utils.unpack_x_y_sample_weight(features)
        given = {"y": y, "sample_weight": sample_weight}
        kwargs |= {name: _as_columns(name, value) for name, value in given.items() if value is not None}
        features = as_features(features, type(self).__name__)
        if tf.TensorShape(features["input_ids"].shape).rank != 2:
            raise ValueError(
                f"A collator takes a batch, with `input_ids` of rank 2. Received the shape "
                f"{features['input_ids'].shape}. Batch first, as `tp.batch(dataset, size, collator=...)` does."
            )
        return super().__call__(features, **kwargs)

    def compute_output_spec(self, features: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self._trace_output_spec(features, y, sample_weight)

    def _width(self, features: Mapping[str, Any], y: Any) -> tf.Tensor:
        """The widest that a batch's sequences are if this example is its longest."""
        raise NotImplementedError

    def _collate_sources(self, sizing: Sizing, features: dict[str, Any]) -> "Sources":
        spec = self.tokenizer._spec
        collation = Collation(spec, self.tokenizer._options, sizing, features, real_inputs(spec, features))
        return Sources(collation, features["input_ids"], token_fills(spec))

    def _settings(self) -> dict[str, Any]:
        return {
            "tokenizer": keras.saving.serialize_keras_object(self.tokenizer),
            "padding": self._padding,
            "pad_to_multiple_of": self._multiple_of,
        }


class Sources:
    """Decides for each feature whether it follows the tokens, and what fills it."""

    def __init__(self, collation: Collation, input_ids: Any, fills: dict[str, int]) -> None:
        self._collation, self._input_ids, self._fills = collation, input_ids, fills

    def features(self, features: dict[str, Any], label_fill: int) -> dict[str, Any]:
        collated = {
            name: self._collation.apply(name, value, self._fills[name])
            if name in self._fills
            else self.any_nest(name, value, label_fill if name in LABEL_NAMES else None)
            for name, value in features.items()
        }
        return self._with_answers_moved(collated)

    def any_nest(self, name: str, nest: Any, label_fill: int | None) -> Any:
        """Labels if there is a `label_fill`, and otherwise features that 0 fills."""
        collated = tf.nest.map_structure(lambda value: self._one(name, value, label_fill), nest)
        return self._with_answers_moved(collated) if isinstance(collated, dict) else collated

    def _one(self, name: str, value: Any, label_fill: int | None) -> Any:
        if self._is_per_example(value):
            return value
        if label_fill is not None and value.dtype.is_numeric:
            return self._collation.apply(name, value, label_fill)
        # Any other sequence follows the tokens if it is as long as they are. If not, it is only padded.
        return tf.cond(
            self._collation.has_one_per_token(value),
            lambda: self._collation.apply(name, value, 0),
            lambda: pad(value)[0],
        )

    def _is_per_example(self, value: Any) -> bool:
        if value.shape.rank is None or value.shape.rank < 2:
            return True
        if isinstance(value, tf.RaggedTensor) or value.shape[1] is None:
            return False
        # A fixed size, as of one-hot labels, belongs to the example unless the tokens have that size too.
        if tf.executing_eagerly():
            return not self._collation.has_one_per_token(value)
        return value.shape[1] != self._input_ids.shape[1]

    def _with_answers_moved(self, features: dict[str, Any]) -> dict[str, Any]:
        if not all(name in features and features[name].shape.rank == 1 for name in _ANSWER_NAMES):
            return features
        moved = self._collation.moved([features[name] for name in _ANSWER_NAMES])
        return features | dict(zip(_ANSWER_NAMES, moved, strict=True))


def _is_encoding(value: Any) -> bool:
    return isinstance(value, Mapping) and "input_ids" in value


def _is_tuple_example(row: Any) -> bool:
    return isinstance(row, tuple) and len(row) in (2, 3) and _is_encoding(row[0])


def _as_columns(name: str, value: Any) -> Any:
    return tuple(_as_columns(name, part) for part in value) if isinstance(value, tuple) else as_column(name, value)
