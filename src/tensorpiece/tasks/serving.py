"""The graph from strings to answers, which `infer` runs and `export` writes."""

import functools
import os
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.common.columns import Column, without_column_axis
from tensorpiece.common.files import staged
from tensorpiece.common.graph import checked
from tensorpiece.common.strings import as_strings
from tensorpiece.tasks import datasets
from tensorpiece.tasks.inference import Served
from tensorpiece.tasks.parser import Parser

# Each trace holds a copy of the network's graph.
_MOST_TRACES = 8


class Request(NamedTuple):
    """What a serving graph is asked for."""

    inputs: tuple[str, ...]  # Their names in the signature.
    jit_compile: bool
    # Settings that shape the graph. Each new value is traced.
    static: tuple[tuple[str, Hashable], ...] = ()
    takes_words: bool = False


# The request, the inputs by name, and the settings that are tensors -> the answers.
Serve = Callable[[Request, dict[str, tf.Tensor], dict[str, tf.Tensor]], Served]


class Graphs:
    """Keeps the latest traces of a model."""

    def __init__(self, serve: Serve) -> None:
        self._serve = serve
        self._traced = functools.lru_cache(_MOST_TRACES)(self._trace)

    def function(self, request: Request, settings: Mapping[str, np.ndarray], revision: int) -> Callable[..., Served]:
        """It takes a list of inputs, and the settings."""
        specs = tuple((name, tf.TensorSpec([None] * value.ndim, _dtype_of(value))) for name, value in settings.items())
        return self._traced(request, specs, revision)

    def export(self, path: str | os.PathLike[str], request: Request, settings: Mapping[str, np.ndarray]) -> None:
        """Writes a graph in which the settings are constants."""

        def serve(*inputs: tf.Tensor) -> Served:
            return self._checked(request, list(inputs), {name: tf.constant(value) for name, value in settings.items()})

        module = tf.Module()
        module.serve = tf.function(serve, _input_specs(request), autograph=False)
        module.weights = list(module.serve.get_concrete_function().variables)
        with staged(path) as new:
            tf.saved_model.save(module, os.fspath(new), signatures={"serving_default": module.serve})

    def _trace(
        self, request: Request, specs: tuple[tuple[str, tf.TensorSpec], ...], revision: int
    ) -> Callable[..., Served]:
        serve = tf.function(lambda inputs, settings: self._checked(request, inputs, settings), autograph=False)
        return serve.get_concrete_function(_input_specs(request), dict(specs))

    def _checked(self, request: Request, inputs: list[tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
        if len(inputs) > 1:
            problem = f"{' and '.join(request.inputs)} must be equally many."
            inputs = [checked(inputs[0], tf.equal(tf.size(inputs[0]), tf.size(inputs[1])), problem), *inputs[1:]]
        return self._serve(request, dict(zip(request.inputs, inputs, strict=True)), settings)


def _dtype_of(value: np.ndarray) -> tf.DType:
    return tf.string if value.dtype == object else tf.as_dtype(value.dtype)


def _input_specs(request: Request) -> list[tf.TensorSpec]:
    return [tf.TensorSpec([None, None] if request.takes_words else [None], tf.string, name) for name in request.inputs]


def texts_to_infer(parser: Parser, given: Mapping[str, Any]) -> tuple[dict[str, Column], bool]:
    """The arguments of `infer` as equally long columns, and whether they were a single example.

    If only the first is given, it may be any data that `predict` takes. Otherwise a single text goes with many.
    """
    first, *others = given.values()
    if all(other is None for other in others) and _has_several_columns(first):
        if isinstance(first, Mapping) and all(isinstance(first.get(name), str | bytes) for name in parser.input_names):
            return _read(parser, [first]), True
        return _read(parser, first), False
    for name in parser.input_names:
        if given[name] is None:
            raise TypeError(f"`{name}` must hold strings. Received None.")
    columns = {
        name: without_column_axis(as_strings(name, value, True)) for name, value in given.items() if value is not None
    }
    for name, column in columns.items():
        if column.shape.rank > 1:
            raise ValueError(
                f"`{name}` must be one text or a list of texts. Its shape: {column.shape}.{parser.list_advice()}"
            )
    counts = [column.shape.num_elements() for column in columns.values()]
    if len(set(counts) - {1}) > 1:
        raise ValueError(f"{list(columns)} must be equally many, or one of them a single text. Received: {counts}")
    count = next((count for count in counts if count != 1), 1)
    is_single = not any(column.shape.rank for column in columns.values())
    return {
        name: column if column.shape == [count] else tf.broadcast_to(column, [count])
        for name, column in columns.items()
    }, is_single


def _has_several_columns(data: Any) -> bool:
    if isinstance(data, Mapping | tf.data.Dataset) or hasattr(data, "columns") or hasattr(data, "column_names"):
        return True
    if isinstance(data, tuple):
        return any(not isinstance(part, str | bytes) for part in data)
    return isinstance(data, list) and bool(data) and (isinstance(data[0], tuple | Mapping) or hasattr(data[0], "iloc"))


def _read(parser: Parser, data: Any) -> dict[str, Column]:
    if isinstance(data, tf.data.Dataset):
        if data.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ValueError(
                "`infer` answers all of a dataset, and this one never ends. Drop its `repeat`, or use `take`."
            )
        batches = datasets.from_dataset(parser, data, None, labelled=False)
        parts = [batch.inputs for batch in batches]
        inputs = {
            name: _joined([part[name] for part in parts], spec) for name, spec in batches.element_spec.inputs.items()
        }
    else:
        inputs = datasets.in_memory(parser, data, labelled=False).inputs
    if "input_ids" in inputs:
        raise ValueError(
            "`infer` takes texts, and received `input_ids`. Drop them, or call `predict` for their logits."
        )
    return {name: parser.check_texts(name, column) for name, column in inputs.items()}


def _joined(batches: list[Column], spec: tf.TypeSpec) -> Column:
    if not batches:
        return tf.zeros([0] * spec.shape.rank, tf.string)
    if spec.shape.rank == 2:  # Padded batches of words differ in width.
        batches = [each if isinstance(each, tf.RaggedTensor) else tf.RaggedTensor.from_tensor(each) for each in batches]
    return tf.concat(batches, 0)
