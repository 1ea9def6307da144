"""Changes to a converted ONNX graph that make it smaller and faster, and keep its results. It needs the extra."""

import hashlib
import itertools
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

_LARGE_BYTES = 1024


def with_subgraphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from with_subgraphs(attribute.g)


def store_constants_once(main: onnx.GraphProto) -> None:
    """The converter copies an embedding into each branch that reads it. A branch can read the main graph's too."""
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
        for inner in with_subgraphs(graph):
            for node in inner.node:
                node.input[:] = [renamed.get(name, name) for name in node.input]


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
    read = {name for graph in graphs for node in graph.node for name in node.input}
    read |= {output.name for graph in graphs for output in graph.output}
    for graph in graphs:
        for node in [node for node in graph.node if node.op_type == "Reciprocal" and node.output[0] not in read]:
            graph.node.remove(node)
        for constant in [constant for constant in graph.initializer if constant.name not in read]:
            graph.initializer.remove(constant)
