"""Names for the types that many signatures share."""

from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

# Any tensor that a layer may be called on.
AnyTensor: TypeAlias = tf.Tensor | tf.RaggedTensor | tf.SparseTensor | keras.KerasTensor
# Texts as users pass them: one, or lists, arrays, pandas columns and tensors of any shape.
TextLike: TypeAlias = str | bytes | Iterable["TextLike"] | AnyTensor
# The same for numbers.
NumberLike: TypeAlias = float | Iterable["NumberLike"] | AnyTensor
# One class or value for each example or token, as numbers or as names.
LabelLike: TypeAlias = NumberLike | TextLike
# What pads a row.
Fill: TypeAlias = float | str | bytes | tf.Tensor
# Tensors or their specs, alone or in tuples and dicts. Only the caller knows the structure, so mypy can't check it.
Nest: TypeAlias = Any
# Data that has been read: a tensor, or tuples, lists and dicts of them. None stands for one that is left out.
Tensors: TypeAlias = AnyTensor | tuple["Tensors", ...] | list["Tensors"] | Mapping[str, "Tensors"] | None
# Data as users pass it, before it is checked: lists, arrays, tensors or pandas, alone or in tuples and tables.
Data: TypeAlias = Any
Json: TypeAlias = dict[str, Any]
# A layer's part of a weight file.
Store: TypeAlias = MutableMapping[str, np.ndarray]
