"""Turns a Python list of examples, or a dict of columns, into a dict of tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.common.conversion import as_tensor
from tensorpiece.common.types import Nest


def as_features(features: Mapping[str, object] | Sequence[Mapping[str, object]], layer_name: str) -> dict[str, Any]:
    if isinstance(features, Sequence) and features and all(isinstance(row, Mapping) for row in features):
        features = _columns_of(features)
    if not isinstance(features, Mapping) or "input_ids" not in features:
        received = f"the keys {list(features)}" if isinstance(features, Mapping) else type(features).__name__
        raise ValueError(
            f"A {layer_name} takes a dict with `input_ids`, or a list of such dicts. Received {received}. "
            "Tokenize the text first."
        )
    return {name: as_column(name, column) for name, column in features.items()}


def as_column(name: str, column: Any) -> Nest:
    if isinstance(column, Mapping):
        return {key: as_column(key, value) for key, value in column.items()}
    if isinstance(column, keras.KerasTensor) or tf.is_tensor(column):
        return column
    if getattr(column, "dtype", None) == np.dtype(object):
        column = column.tolist()
    if isinstance(column, list) and column and all(isinstance(row, Mapping) for row in column):
        return as_column(name, _columns_of(column))
    if name in ("word_ids", "sequence_ids") and isinstance(column, list):
        # transformers writes None for "no word".
        column = tf.nest.map_structure(lambda entry: -1 if entry is None else entry, column)
    try:
        return as_tensor(column)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The feature `{name}` can't be a tensor. {error} Mend it or remove it.") from error


def _columns_of(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    for row in rows:
        if row.keys() != rows[0].keys():
            raise ValueError(f"Every example needs the same keys. Received {list(rows[0])} and {list(row)}.")
    return {name: [row[name] for row in rows] for name in rows[0]}
