"""Reads data in memory as columns, by one rule: a tuple holds columns, and a list holds rows.

The result has the form of a dataset's element, which is a nest of tuples and mappings around tensors:

    (["a", "b"], [0, 1])                      two columns
    [("a", 0), ("b", 1)]                      the same, as rows
    [{"text": "a"}, {"text": "b"}]            a table with the column "text"
    [["a", "b"], ["c"]]                       one column, with a list in each row

A single string or number is no column. So a tuple of those, as `zip(*rows)` gives it, is one column.
"""

from collections.abc import Callable, Iterator, Mapping
from types import UnionType

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.common.columns import Column
from tensorpiece.common.types import Data, Tensors

# A column's name, its values, and the names of its classes if it is a `datasets.ClassLabel` -> its tensor.
Convert = Callable[[str, Data, list[str] | None], Column]

RULE = "A tuple holds columns, and a list holds rows."
_SCALARS = (str, bytes, int, float, np.generic, type(None))


class Table(Mapping[str, Tensors]):
    """Named columns. A column becomes a tensor only when it is asked for, so unused ones may hold anything."""

    def __init__(self, columns: Mapping[str, Data], features: Mapping[str, object], convert: Convert) -> None:
        self._columns = columns
        self._features = features
        self._convert = convert
        self._converted: dict[str, Tensors] = {}

    def __getitem__(self, name: str) -> Tensors:
        if name not in self._converted:
            self._converted[name] = read_columns(name, self._columns[name], self._convert, self._features.get(name))
        return self._converted[name]

    def without(self, names: list[str]) -> "Table":
        columns = {name: column for name, column in self._columns.items() if name not in names}
        return Table(columns, self._features, self._convert)

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def read_columns(name: str, data: Data, convert: Convert, feature: object = None) -> Tensors:
    """Converts each column to a tensor, and each table to a `Table`. `feature` is its type in a `datasets.Dataset`."""
    if data is None or isinstance(data, keras.KerasTensor):
        return data
    if hasattr(data, "tocoo"):  # A sparse matrix of SciPy.
        matrix = data.tocoo()
        data = tf.sparse.reorder(tf.SparseTensor(np.stack([matrix.row, matrix.col], 1), matrix.data, matrix.shape))
    if hasattr(data, "nse"):  # One of JAX.
        indices = np.asarray(data.indices, np.int64)
        data = tf.sparse.reorder(tf.SparseTensor(indices, np.asarray(data.data), data.shape))
    if hasattr(data, "column_names"):  # A `datasets.Dataset`, or a dict of them.
        if isinstance(data, Mapping):
            raise ValueError(f"Pass one split of the {type(data).__name__}.")
        if not hasattr(data, "__len__"):
            raise ValueError(
                "A stream must fit in memory: pass `datasets.Dataset.from_list(list(stream), stream.features)`. For a "
                "larger one use `tf.data.Dataset.from_generator`, and give each `ClassLabel` by its name."
            )
        return Table(_by_name(data[:]), data.features, convert)
    if hasattr(data, "column_name"):  # One of its columns.
        feature = data.features
        data = data[:]
    if not tf.is_tensor(data) and getattr(data, "dtype", None) == np.dtype(object):
        data = data.tolist()
    if isinstance(data, tuple) and not all(isinstance(part, _SCALARS) for part in data):
        return tuple(read_columns(name, part, convert) for part in data)
    if _has_rows_of(tuple, data):
        if len(set(map(len, data))) > 1:
            raise ValueError(f"The rows of `{name}` are tuples of different lengths. {RULE} Make a sequence a list.")
        return tuple(read_columns(name, list(column), convert) for column in zip(*data, strict=True))
    if isinstance(data, list) and any(map(is_named_column, data)):
        raise ValueError(f"`{name}` is a list of a table's columns. {RULE} Pass them as a tuple.")
    if isinstance(data, Mapping) or hasattr(data, "columns") or _has_rows_of(Mapping, data):
        return Table(_by_name(data), {}, convert)
    return convert(name, data, getattr(getattr(feature, "feature", feature), "names", None))


def is_named_column(value: Data) -> bool:
    """Whether this is a column of pandas or of `datasets`."""
    return hasattr(value, "iloc") or hasattr(value, "column_name")


def is_list_of_inputs(inputs: object) -> bool:
    """As in Keras, a list with arrays in it holds a model's several inputs."""
    return isinstance(inputs, list) and any(
        isinstance(each, keras.KerasTensor) or is_named_column(each) or len(getattr(each, "shape", ())) > 0
        for each in inputs
    )


def read_call_inputs(inputs: Data, convert: Convert) -> Tensors:
    """The inputs of a call. A tuple or a dict holds several, and each may be one text. What is no data stays."""
    if isinstance(inputs, Mapping):
        return {name: read_call_inputs(value, convert) for name, value in inputs.items()}
    if hasattr(inputs, "_fields"):
        return type(inputs)(*(read_call_inputs(each, convert) for each in inputs))
    if isinstance(inputs, tuple) or is_list_of_inputs(inputs):
        return type(inputs)(read_call_inputs(each, convert) for each in inputs)
    if isinstance(inputs, str | bytes | list | np.ndarray) or is_named_column(inputs):
        return as_dicts(read_columns("inputs", inputs, convert))
    return inputs


def as_dicts(nest: Tensors) -> Tensors:
    """With a dict for each table, all of whose columns are then converted."""
    if isinstance(nest, Mapping):
        return {name: as_dicts(nest[name]) for name in nest}
    return tuple(map(as_dicts, nest)) if type(nest) is tuple else nest


def has_ragged_tensors(data: object) -> bool:
    if isinstance(data, tuple | dict):
        return any(map(has_ragged_tensors, data.values() if isinstance(data, dict) else data))
    return isinstance(data, tf.RaggedTensor)


def has_several_columns(data: Data) -> bool:
    """Whether this is a dataset, a table or a tuple of columns, and so more than a list of values."""
    if isinstance(data, Mapping | tf.data.Dataset) or hasattr(data, "columns") or hasattr(data, "column_names"):
        return True
    if isinstance(data, tuple):
        return not all(isinstance(part, _SCALARS) for part in data)
    return _has_rows_of(tuple | Mapping, data) or (isinstance(data, list) and any(map(is_named_column, data)))


def _has_rows_of(kind: type | UnionType, data: Data) -> bool:
    return isinstance(data, list) and bool(data) and all(isinstance(row, kind) for row in data)


def _by_name(table: Data) -> Mapping[str, Data]:
    if isinstance(table, Mapping):
        return table
    if isinstance(table, list):  # A key that some rows lack is a column with gaps.
        names = dict.fromkeys(name for row in table for name in row)
        return {name: [row.get(name) for row in table] for name in names}
    return {name: table[name] for name in table.columns}
