"""Turns what users pass as text into string tensors, or says what is wrong with it."""

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.common.conversion import UnconvertibleError, as_tensor
from tensorpiece.common.internals import in_symbolic_scope
from tensorpiece.common.types import AnyTensor, Data

_HINTS = {"text_pair": " To tokenize (text, label) elements, map `lambda text, label: (tokenizer(text), label)`."}


def as_strings(name: str, value: Data, as_words: bool) -> AnyTensor:
    """A tensor of strings, or None. Only lists of words stay ragged. A tensor's other gaps become empty texts."""
    if value is None:
        return None
    if isinstance(value, tf.Tensor) and value.dtype == tf.float32 and in_symbolic_scope():
        # Keras stores only the shapes of a subclass's inputs, and builds it again by a call on float32.
        return tf.as_string(value)
    if isinstance(value, tf.SparseTensor):
        value = tf.ensure_shape(tf.sparse.to_dense(tf.sparse.reorder(value)), value.shape)
    elif isinstance(value, tf.RaggedTensor) and not as_words:
        value = value.to_tensor()
    elif not isinstance(value, keras.KerasTensor) and not tf.is_tensor(value):
        value = _from_python(name, value)
    if value.dtype != "string" and value.dtype != tf.string:
        dtype = getattr(value.dtype, "name", value.dtype)
        raise TypeError(f"`{name}` must hold strings. Received a tensor of {dtype}.{_HINTS.get(name, '')}")
    if isinstance(value, tf.RaggedTensor) and not as_words:
        raise ValueError(
            f"`{name}` has rows of unequal length. If each row is the words of one text, pass "
            "`is_split_into_words=True`."
        )
    return value


def declares_texts_per_row(text: object) -> bool:
    """Whether a model's input has any number of texts in a row. A batch that has one each then keeps that axis."""
    return isinstance(text, keras.KerasTensor) and len(text.shape) == 2 and text.shape[1] is None


def _from_python(name: str, value: Data) -> tf.Tensor | tf.RaggedTensor:
    if isinstance(value, Mapping):
        raise TypeError(f"`{name}` must hold strings. Received a dict with {list(value)}: pass one of its values.")
    if isinstance(value, list | tuple) and value and isinstance(value[0], keras.KerasTensor):
        raise TypeError(f"`{name}` is a list of inputs. Pass a pair as two arguments: `layer(text, text_pair)`.")
    try:
        with tf.device("CPU"):
            strings = as_tensor(value, if_empty=tf.string)
            # NumPy gives an empty list the type float.
            return tf.as_string(strings) if 0 in np.array(strings.shape) and strings.dtype != tf.string else strings
    except UnconvertibleError as error:
        raise TypeError(
            f"`{name}` must hold strings. {error} Convert it with `str`, and fill or drop missing values."
        ) from None
    except UnicodeEncodeError as error:
        raise ValueError(f"`{name}` has a lone surrogate ({error}). Pass the original bytes instead.") from None
