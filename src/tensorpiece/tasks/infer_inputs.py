"""Reads the arguments of `infer`."""

from collections.abc import Mapping
from typing import NamedTuple

import keras
import tensorflow as tf

from tensorpiece.common.columns import Column, without_column_axis
from tensorpiece.common.graph import checked
from tensorpiece.common.strings import as_strings
from tensorpiece.common.types import Data
from tensorpiece.model import datasets
from tensorpiece.model.predicting import joined
from tensorpiece.model.preprocessor import ReadOptions
from tensorpiece.model.reading import has_several_columns
from tensorpiece.tasks.preprocessor import TaskPreprocessor


class InferInputs(NamedTuple):
    columns: dict[str, Column]  # Equally long.
    is_single: bool  # The answers then have no batch axis.


def texts_to_infer(preprocessor: TaskPreprocessor, **given: Data) -> InferInputs:
    """If only the first is given, it may be any data that `predict` takes. Otherwise a single text goes with many."""
    first, *others = given.values()
    if any(isinstance(value, keras.KerasTensor) for value in given.values()):
        raise TypeError("`infer` takes no `keras.Input`. In a Functional model, call this model itself.")
    if all(other is None for other in others) and has_several_columns(first):
        return _of_table(preprocessor, first)
    for name in preprocessor.text_keys:
        if given[name] is None:
            raise TypeError(f"`{name}` must hold strings. Received None.")
    columns = {
        name: without_column_axis(as_strings(name, value, True)) for name, value in given.items() if value is not None
    }
    for name, column in columns.items():
        if column.shape.rank not in (0, 1):
            raise ValueError(
                f"`{name}` must be one text or a list of texts. Its shape: {column.shape}. {preprocessor.list_advice}"
            )
    is_single = not any(column.shape.rank for column in columns.values())
    counts = [column.shape.num_elements() for column in columns.values()]
    problem = f"{list(columns)} must be equally many, or one of them a single text. Received:"
    if len(set(counts) - {1, None}) > 1:
        raise ValueError(f"{problem} {counts}")
    if None in counts:
        sizes = tf.stack([tf.size(column) for column in columns.values()])
        count = tf.where(tf.equal(sizes[0], 1), sizes[-1], sizes[0])
        count = checked(count, tf.reduce_all(tf.equal(sizes, count) | tf.equal(sizes, 1)), problem, sizes)
        return InferInputs({name: tf.broadcast_to(column, [count]) for name, column in columns.items()}, is_single)
    count = next((count for count in counts if count != 1), 1)
    return InferInputs(
        {name: each if each.shape == [count] else tf.broadcast_to(each, [count]) for name, each in columns.items()},
        is_single,
    )


def _of_table(preprocessor: TaskPreprocessor, data: Data) -> InferInputs:
    is_single = False
    if isinstance(data, tf.data.Dataset):
        inputs = _of_dataset(preprocessor, data)
    elif not tf.executing_eagerly():  # An element of a dataset.
        options = ReadOptions(with_labels=False, in_memory=False)
        examples = preprocessor.name_columns(data, options)
        is_single = not preprocessor.is_batch(examples)
        if is_single:
            examples = tf.nest.map_structure(lambda column: column[None], examples)
        inputs = preprocessor.validate(examples, options).inputs
    else:
        is_single = isinstance(data, Mapping) and all(_is_one_text(data.get(name)) for name in preprocessor.text_keys)
        inputs = datasets.read(preprocessor, [data] if is_single else data, with_labels=False).inputs
    if "input_ids" in inputs:
        raise ValueError(
            "`infer` takes texts, and received `input_ids`. Drop them, or call `predict` for their logits."
        )
    names = [name for name in (*preprocessor.all_text_keys, "words") if name in inputs]
    columns = {
        name: inputs[name] if name == "words" else preprocessor.one_text_each(name, inputs[name]) for name in names
    }
    return InferInputs(columns, is_single)


def _is_one_text(value: object) -> bool:
    return isinstance(value, str | bytes) or (isinstance(value, tf.Tensor) and value.shape.rank == 0)


def _of_dataset(preprocessor: TaskPreprocessor, dataset: tf.data.Dataset) -> dict[str, Column]:
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("`infer` answers all of a dataset, and this one never ends. Drop its `repeat`, or use `take`.")
    batches = datasets.read_batches(preprocessor, (dataset, None, None), None, with_labels=False).dataset
    parts = [batch.inputs for batch in batches]
    if not parts:
        return {name: tf.zeros([0] * spec.shape.rank, tf.string) for name, spec in batches.element_spec.inputs.items()}
    return tf.nest.map_structure(lambda each: each if tf.is_tensor(each) else tf.constant(each), joined(parts))
