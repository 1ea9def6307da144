"""Names for the types that many signatures share."""

from collections.abc import Iterable, MutableMapping
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf

# Any tensor that a layer may be called on.
AnyTensor: TypeAlias = tf.Tensor | tf.RaggedTensor | tf.SparseTensor | keras.KerasTensor
# Texts as users pass them: one, or lists, arrays, pandas columns and tensors of any shape.
TextLike: TypeAlias = str | bytes | Iterable["TextLike"] | AnyTensor
# The same for numbers.
NumberLike: TypeAlias = float | Iterable["NumberLike"] | AnyTensor
# A layer's part of a weight file.
Store: TypeAlias = MutableMapping[str, np.ndarray]
