"""The ways in which data in memory can be read as columns.

A parser sees the same thing for data in memory as for a dataset: a nest of tuples and mappings around tensors. Some
data has two such readings: `(("a", "b"), ("c", "d"))` is two columns, or two rows. So this module lists all readings,
and the parser decides which of them make sense.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.common.columns import Column

# A column's name, its values, and the names of its classes if it is a `datasets.ClassLabel` -> its tensor.
Convert = Callable[[str, Any, list[str] | None], Column]

_SCALARS = (str, bytes, int, float, np.generic, type(None))
# A longer tuple is a tuple of examples.
_MOST_COLUMNS = 64
_MOST_PARTS_WITH_CHOICES = 4


class Table(Mapping[str, Any]):
    """Named columns. A column becomes a tensor only when the task asks for it, so unused ones may hold anything."""

    def __init__(self, columns: Mapping[str, Any], features: Mapping[str, Any], convert: Convert) -> None:
        self._columns = columns
        self._features = features
        self._convert = convert
        self._converted: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._converted:
            self._converted[name] = _converted(name, self._columns[name], self._convert, self._features.get(name))
        return self._converted[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


class Source(NamedTuple):
    """One column or table, as the user gave it."""

    name: str
    values: Any


def readings(name: str, data: Any) -> list[Any]:
    """Nests of tuples around `Source`s, with the most usual reading first."""
    if data is None:
        return [None]
    whole = Source(name, data)
    if isinstance(data, tuple) and data and not any(isinstance(part, _SCALARS) for part in data if part is not None):
        as_columns = _as_columns(name, data) if len(data) <= _MOST_COLUMNS else []
        are_rows = all(isinstance(part, tuple | list | Mapping | np.ndarray) for part in data)
        return as_columns + (readings(name, list(data)) if are_rows or not as_columns else [])
    if not isinstance(data, list) or not data:
        return [whole]
    if all(isinstance(row, tuple) for row in data) and len(set(map(len, data))) == 1:
        if 0 < len(data[0]) <= _MOST_COLUMNS:
            return [*_as_columns(name, [list(column) for column in zip(*data, strict=True)]), whole]
    elif len(data) == 2 and all(map(is_whole_column, data)):
        return [*_as_columns(name, data), whole]
    return [whole]


def is_whole_column(value: Any) -> bool:
    """Whether this is a column even inside a list, as a pandas column or a vector is."""
    return hasattr(value, "iloc") or hasattr(value, "column_name") or (tf.is_tensor(value) and bool(value.shape.rank))


def can_be_read_both_ways(data: Any) -> bool:
    return isinstance(data, tuple) and len(data) > 1 and all(isinstance(part, tuple) for part in data)


def realized(reading: Any, convert: Convert) -> Any:
    """A reading with a tensor or a `Table` for each `Source`."""
    if reading is None:
        return None
    if isinstance(reading, Source):
        return _converted(reading.name, reading.values, convert, None)
    return tuple(realized(part, convert) for part in reading)


def _as_columns(name: str, parts: Sequence[Any]) -> list[Any]:
    choices = [readings(name, part) for part in parts]
    if len(parts) > _MOST_PARTS_WITH_CHOICES:
        choices = [each[:1] for each in choices]
    return list(itertools.product(*choices))


def _converted(name: str, values: Any, convert: Convert, feature: Any) -> Any:
    if hasattr(values, "column_names"):  # A `datasets.Dataset`, or a dict of them.
        if isinstance(values, Mapping) or not hasattr(values, "__len__"):
            raise ValueError(f"Pass one split of the {type(values).__name__}, as a `datasets.Dataset` in memory.")
        return Table(_columns_of(values[:]), values.features, convert)
    if hasattr(values, "column_name"):  # One of its columns.
        feature = values.features
        values = values[:]
    if not tf.is_tensor(values) and getattr(values, "dtype", None) == np.dtype(object):
        values = values.tolist()
    is_rows = isinstance(values, list) and values and all(isinstance(row, Mapping) for row in values)
    if is_rows or isinstance(values, Mapping) or hasattr(values, "columns"):
        return Table(_columns_of(values), {}, convert)
    class_names = getattr(getattr(feature, "feature", feature), "names", None)
    return convert(name, values, class_names)


def _columns_of(table: Any) -> Mapping[str, Any]:
    if isinstance(table, Mapping):
        return table
    if isinstance(table, list):  # A key that some rows lack is a column with gaps.
        names = dict.fromkeys(name for row in table for name in row)
        return {name: [row.get(name) for row in table] for name in names}
    return {name: table[name] for name in table.columns}
