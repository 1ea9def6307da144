"""The one conversion from Python data to tensors. What goes in comes out, or is refused."""

from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpiece.common.types import Fill

_SCALARS = (str, bytes, int, float, np.generic)
# From here on float32 skips whole numbers.
_FLOAT32_WHOLE_NUMBERS = 2**24


class UnconvertibleError(TypeError):
    """`item` can't be in one tensor with the other items."""

    def __init__(self, item: object, problem: str = "missing values or mixed types") -> None:
        super().__init__(f"The data has {problem}, such as {item!r:.60} of type {type(item).__name__}.")
        self.item = item


def as_tensor(value: object, if_empty: tf.DType = tf.int32) -> tf.Tensor | tf.RaggedTensor:
    """Any nest of sequences, arrays and tensors as one tensor, which is ragged where rows differ in length.

    It goes down one level at a time: `[[], [1, 2]]` has the lengths `[2]` and `[0, 2]`, and the leaves `[1, 2]`.
    """
    if tf.is_tensor(value):
        return value
    if isinstance(value, Iterator | Set | tf.data.Dataset):
        raise TypeError(f"Expected a list, an array or a tensor. Received a {type(value).__name__}: make a list of it.")
    items: Any = [value]
    lengths: list[list[int]] = []
    empty_dtype = None
    while isinstance(items, list) and not all(issubclass(kind, _SCALARS) for kind in set(map(type, items))):
        if any(map(tf.is_symbolic_tensor, items)):
            return tf.convert_to_tensor(value)  # Its lengths aren't known yet. Packing checks them when it runs.
        items = list(map(_unwrapped, items))
        is_row = [isinstance(item, list | tuple | np.ndarray) for item in items]
        if not any(is_row):
            break
        if not all(is_row):
            raise UnconvertibleError(items[is_row.index(False)], "missing values, or single values beside rows")
        lengths.append(list(map(len, items)))
        empty_dtype = next((row.dtype for row in items if _is_typed(row)), empty_dtype)
        items = _next_level(items)
    if isinstance(items, list):
        items = _leaves(items) if items else np.zeros(0, empty_dtype or if_empty.as_numpy_dtype)
    return _nested(tf.constant(items, tf.string if items.dtype.kind in "OSU" else None), lengths)


def widened(values: tf.Tensor | tf.RaggedTensor, fill: Fill) -> tf.Tensor | tf.RaggedTensor:
    """`values`, in a wider type if theirs can't hold the number `fill`: uint16 beside -100 becomes int32."""
    dtype = values.dtype
    number = tf.get_static_value(fill) if tf.is_tensor(fill) else fill
    if not isinstance(number, int | float | np.number):
        return values
    if dtype.is_floating and float(dtype.max) < abs(float(number)) < float("inf"):
        return tf.cast(values, tf.float32 if abs(float(number)) <= float(tf.float32.max) else tf.float64)
    if (dtype.is_integer and not dtype.min <= number <= dtype.max) or (dtype.is_bool and number not in (0, 1)):
        return _as_wider_integers(values, int(number))
    return values


def _as_wider_integers(values: tf.Tensor | tf.RaggedTensor, number: int) -> tf.Tensor | tf.RaggedTensor:
    dtype = values.dtype
    wide = tf.cast(values, tf.int32 if dtype.size < 4 and abs(number) < 2**31 else tf.int64)
    if dtype != tf.uint64:
        return wide
    fits = tf.reduce_all(getattr(wide, "flat_values", wide) >= 0)
    with tf.control_dependencies([tf.Assert(fits, [f"No integer type holds both {number} and values from 2^63 up."])]):
        return tf.identity(wide)


def _unwrapped(item: object) -> object:
    """A list or an array if `item` is any kind of row, and a scalar if it holds one."""
    if isinstance(item, (list, tuple, Mapping, *_SCALARS)):
        return item
    if hasattr(item, "__array__") and not isinstance(item, tf.RaggedTensor):
        array = np.asarray(item)
        return array if array.ndim else array[()]
    return list(item) if isinstance(item, Sequence | tf.RaggedTensor) else item


def _is_typed(row: Any) -> bool:
    return isinstance(row, np.ndarray) and row.dtype != object


def _next_level(rows: list[Any]) -> list[Any] | np.ndarray:
    """The items of all rows. Arrays that are alike are joined whole."""
    filled = [row for row in rows if len(row)] or rows
    if all(map(_is_typed, filled)) and len({(row.dtype, row.shape[1:]) for row in filled}) == 1:
        return np.concatenate(filled)
    return list(chain.from_iterable(filled))


def _leaves(items: list[Any]) -> np.ndarray:
    kinds = set(map(type, items))
    if all(issubclass(kind, str | bytes) for kind in kinds):
        return np.array([item.encode() if isinstance(item, str) else bytes(item) for item in items], object)
    if not all(issubclass(kind, _SCALARS) for kind in kinds):
        raise UnconvertibleError(next(item for item in items if not isinstance(item, _SCALARS)))
    if any(issubclass(kind, str | bytes) for kind in kinds):  # A number among texts.
        raise UnconvertibleError(next(item for item in items if not isinstance(item, str | bytes)))
    return _numbers(items, kinds)


def _numbers(items: list[float], kinds: set[type]) -> np.ndarray:
    array = np.array(items)
    if len(kinds) == 1 and isinstance(items[0], np.generic):
        return array
    if array.dtype.kind in "fO":  # NumPy also falls back on floats or objects for integers that no one type holds.
        integers = [int(item) for item in items if isinstance(item, int | np.integer)]
        if len(integers) == len(items) and (dtype := _integer_type(integers)):
            return np.array(integers, dtype)
        if inexact := [number for number in integers if abs(number) >= 2**63 or float(number) != number]:
            raise UnconvertibleError(inexact[0], "integers that no type holds beside its other numbers")
    return array if kinds & {np.int64, np.float64} else _narrowed(array)


def _integer_type(integers: list[int]) -> type[np.integer] | None:
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= min(integers) and max(integers) <= np.iinfo(dtype).max:
            return dtype
    return None


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Python's numbers in 32 bits, unless a digit would be lost: 0.1 is float32, and 1700000001.5 float64."""
    if array.dtype not in (np.int64, np.float64):
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(np.int32 if array.dtype == np.int64 else np.float32)
    rounded = (narrow != array) & ~np.isnan(array)
    if array.dtype == np.float64 and np.all(np.abs(array[rounded]) < _FLOAT32_WHOLE_NUMBERS):
        rounded = narrow[rounded].astype(str).astype(np.float64) != array[rounded]
    return array if rounded.any() else narrow


def _nested(leaves: tf.Tensor, lengths: list[list[int]]) -> tf.Tensor | tf.RaggedTensor:
    """Dense in the inner levels whose rows are equally long, and ragged from the last that isn't."""
    if not lengths:
        return tf.reshape(leaves, [])
    ragged_rank = max((level for level, sizes in enumerate(lengths) if len(set(sizes)) > 1), default=0)
    shape = [sum(lengths[ragged_rank]), *(sizes[0] for sizes in lengths[ragged_rank + 1 :]), *leaves.shape[1:]]
    values = leaves if leaves.shape == shape else tf.reshape(leaves, shape)
    return tf.RaggedTensor.from_nested_row_lengths(values, lengths[1 : ragged_rank + 1]) if ragged_rank else values
