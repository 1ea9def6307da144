"""Changes to a converted ONNX graph that make it smaller and faster, and keep its results. It needs the extra."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import onnx
import tensorflow as tf
from onnx import numpy_helper

_LARGE_BYTES = 1024


def with_subgraphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for subgraph in _subgraphs(graph):
        yield from with_subgraphs(subgraph)


def _subgraphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g"))


def read_weights_from_outside_loops(main: onnx.GraphProto) -> None:
    for graph in with_subgraphs(main):
        for loop in (node for node in graph.node if node.op_type == "Loop"):
            body = onnx.helper.get_node_attr_value(loop, "body")
            _read_unchanged_state_from_outside(graph, loop, body)


def _read_unchanged_state_from_outside(graph: onnx.GraphProto, loop: onnx.NodeProto, body: onnx.GraphProto) -> None:
    """The converter hands each weight from one turn to the next. That copies it, and hides that it is a constant."""
    results = {each.name for each in graph.output}
    body_results = [each.name for each in body.output]
    sources = {}
    # Before the state, the inputs have a count and a condition, and the body's outputs have a condition.
    for place in reversed(range(2, len(loop.input))):
        name = body.input[place].name
        if body_results[place - 1] == name and body_results.count(name) == 1 and loop.output[place - 2] not in results:
            sources[name] = sources[loop.output[place - 2]] = loop.input[place]
            del loop.input[place], body.input[place], body.output[place - 1], loop.output[place - 2]
    _rename_inputs(graph, sources)


def _rename_inputs(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for inner in with_subgraphs(graph):
        for node in inner.node:
            if not names.keys().isdisjoint(node.input):
                node.input[:] = [names.get(name, name) for name in node.input]


def store_weights(main: onnx.GraphProto, weights: Mapping[str, tf.Tensor]) -> None:
    """Turns these inputs into constants.

    ONNX Runtime prepares a matrix for fast products only if it is stored in the product's own graph or the next one
    out. So each goes into the innermost graph that holds all its readers.
    """
    for given in [each for each in main.input if each.name in weights]:
        main.input.remove(given)

    def store(graph: onnx.GraphProto, names: set[str]) -> None:
        subgraphs = list(_subgraphs(graph))
        read_inside = [_read_in(with_subgraphs(subgraph)) & names for subgraph in subgraphs]
        counts = Counter(itertools.chain(*read_inside))
        here = _read_in([graph]) & names | {name for name, count in counts.items() if count > 1}
        for name in sorted(here):
            graph.initializer.append(numpy_helper.from_array(np.asarray(weights[name]), name))
        for subgraph, read in zip(subgraphs, read_inside, strict=True):
            store(subgraph, read - here)

    store(main, set(weights))


def _read_in(graphs: Iterable[onnx.GraphProto]) -> set[str]:
    return {name for graph in graphs for node in graph.node for name in node.input}


def store_constants_once(main: onnx.GraphProto) -> None:
    """The converter copies a table into each branch that reads it. A branch can read the main graph's too."""
    names: dict[tuple[int, tuple[int, ...], bytes], str] = {}
    for graph in with_subgraphs(main):
        outputs = {output.name for output in graph.output}
        renamed = {}
        for constant in list(graph.initializer):
            if len(constant.raw_data) < _LARGE_BYTES or constant.name in outputs:
                continue
            key = (constant.data_type, tuple(constant.dims), hashlib.sha256(constant.raw_data).digest())
            if graph is main:
                names.setdefault(key, constant.name)
                continue
            if key not in names:
                names[key] = f"shared_constant_{len(names)}"
                main.initializer.append(constant)
                main.initializer[-1].name = names[key]
            renamed[constant.name] = names[key]
            graph.initializer.remove(constant)
        _rename_inputs(graph, renamed)


def respell_for_fusion(main: onnx.GraphProto) -> None:
    """ONNX Runtime runs a layer norm or a GELU as one op only if it is spelled as PyTorch's exporter spells it.

    Mul(x, x)                 before ReduceMean   ->  Pow(x, 2)
    Mul(x, Reciprocal(y))                         ->  Div(x, y)
    Mul(x, 0.707)             before Erf          ->  Div(x, 1.414)
    """
    graphs = list(with_subgraphs(main))
    scalars = {
        constant.name: numpy_helper.to_array(constant)
        for graph in graphs
        for constant in graph.initializer
        if constant.data_type == onnx.TensorProto.FLOAT and not constant.dims
    }
    numbers = itertools.count()
    for graph in graphs:

        def constant_of(value: float, graph: onnx.GraphProto = graph) -> str:
            graph.initializer.append(numpy_helper.from_array(np.array(value, "f"), f"fusion_constant_{next(numbers)}"))
            return graph.initializer[-1].name

        makers = {output: node for node in graph.node for output in node.output}
        readers = {name: node.op_type for node in graph.node for name in node.input}
        for node in (node for node in graph.node if node.op_type == "Mul"):
            first, second = node.input
            reader = readers.get(node.output[0])
            if first == second and reader == "ReduceMean":
                node.op_type = "Pow"
                node.input[1] = constant_of(2)
            elif second in makers and makers[second].op_type == "Reciprocal":
                node.op_type = "Div"
                node.input[1] = makers[second].input[0]
            elif reader == "Erf" and scalars.get(second):
                node.op_type = "Div"
                node.input[1] = constant_of(1 / float(scalars[second]))
    _drop_unread(graphs)


def _drop_unread(graphs: list[onnx.GraphProto]) -> None:
    read = _read_in(graphs)
    read |= {output.name for graph in graphs for output in graph.output}
    for graph in graphs:
        for node in [node for node in graph.node if node.op_type == "Reciprocal" and node.output[0] not in read]:
            graph.node.remove(node)
        for constant in [constant for constant in graph.initializer if constant.name not in read]:
            graph.initializer.remove(constant)
