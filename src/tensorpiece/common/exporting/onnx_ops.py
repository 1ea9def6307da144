"""Conversions of the ops for which tf2onnx's own would give other results. It needs the extra.

tf2onnx takes integers through float32, which can't tell them apart from 16 million on, and rounds their quotients
toward zero. Its scatter keeps one value for each index, where TensorFlow's adds them up.
"""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from tf2onnx.graph import Graph, Node
from tf2onnx.tf_loader import find_function
from tf2onnx.utils import make_name


def _op(graph: Graph, kind: str, *inputs: str, **attributes: object) -> str:
    return graph.make_node(kind, list(inputs), attr=attributes).output[0]


def _replace(graph: Graph, node: Node, kind: str, *inputs: str, **attributes: object) -> None:
    shapes, dtypes = node.output_shapes, node.output_dtypes
    graph.remove_node(node.name)
    graph.make_node(kind, list(inputs), attributes, name=node.name, outputs=node.output, shapes=shapes, dtypes=dtypes)


def _int64(graph: Graph, name: str) -> str:
    return _op(graph, "Cast", name, to=TensorProto.INT64)


def _vector(graph: Graph, name: str) -> str:
    return _op(graph, "Reshape", name, graph.make_const(make_name("flat"), np.array([-1], np.int64)).output[0])


def _dtype(graph: Graph, name: str) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(graph.get_dtype(name))


def _filled(graph: Graph, shape: str, value: np.generic) -> str:
    return _op(graph, "ConstantOfShape", _int64(graph, shape), value=numpy_helper.from_array(np.array([value])))


def _compare(graph: Graph, node: Node) -> None:
    # A loop's counter is int32 here, and becomes int64 in ONNX.
    if graph.get_dtype(node.input[0]) == TensorProto.INT32 and any(each.is_graph_input() for each in node.inputs):
        _replace(graph, node, node.type, *(_int64(graph, name) for name in node.input))


def _floor_mod(graph: Graph, node: Node) -> None:
    left, right = node.input
    if _dtype(graph, left).kind in "iu":
        _replace(graph, node, "Mod", left, right)
    else:
        _replace(
            graph, node, "Sub", left, _op(graph, "Mul", _op(graph, "Floor", _op(graph, "Div", left, right)), right)
        )


def _floor_div(graph: Graph, node: Node) -> None:
    left, right = node.input
    if _dtype(graph, left).kind in "iu":
        _replace(graph, node, "Div", _op(graph, "Sub", left, _op(graph, "Mod", left, right)), right)
    else:
        _replace(graph, node, "Floor", _op(graph, "Div", left, right))


def _top_k(graph: Graph, node: Node) -> None:
    values, count = node.input
    outputs = list(node.output)
    shapes, dtypes = node.output_shapes, node.output_dtypes
    inputs = [values, _vector(graph, _int64(graph, count))]
    top = graph.make_node("TopK", inputs, output_count=2, shapes=shapes, dtypes=[dtypes[0], TensorProto.INT64])
    graph.remove_node(node.name)
    for source, output, shape, dtype in zip(top.output, outputs, shapes, dtypes, strict=True):
        graph.make_node("Cast", [source], {"to": dtype}, outputs=[output], shapes=[shape], dtypes=[dtype])


def _scatter_nd(graph: Graph, node: Node) -> None:
    indices, updates, shape = node.input
    zeros = _filled(graph, shape, _dtype(graph, updates).type(0))
    if graph.get_rank(updates) == graph.get_rank(node.output[0]) == 1:
        _replace(graph, node, "ScatterElements", zeros, _vector(graph, indices), updates, reduction="add")
    else:
        _replace(graph, node, "ScatterND", zeros, _int64(graph, indices), updates, reduction="add")


def _segment_op(reduction: str) -> Callable[[Graph, Node], None]:
    def convert(graph: Graph, node: Node) -> None:
        values, segments, count = node.input
        if graph.get_rank(values) != 1:
            return  # The op stays, and is refused by its name.
        dtype = _dtype(graph, values)
        limits = np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(dtype)
        start = dtype.type({"add": 0, "min": limits.max, "max": limits.min}[reduction])
        results = _filled(graph, _vector(graph, count), start)
        _replace(graph, node, "ScatterElements", results, segments, values, reduction=reduction)

    return convert


def _select(graph: Graph, node: Node) -> None:
    """tf2onnx would multiply by the condition, which takes five ops, and turns an unchosen infinity into NaN."""
    condition, chosen, other = node.input
    if graph.get_dtype(chosen) == TensorProto.BOOL:
        otherwise = _op(graph, "And", _op(graph, "Not", condition), other)
        _replace(graph, node, "Or", _op(graph, "And", condition, chosen), otherwise)
    else:
        _replace(graph, node, "Where", condition, chosen, other)


def _any(graph: Graph, node: Node) -> None:
    flags, axes = node.input
    numbers = _op(graph, "Cast", flags, to=TensorProto.INT32)
    keeps = node.get_attr_value("keep_dims", 0)
    count = _op(
        graph, "ReduceSum", numbers, _vector(graph, _int64(graph, axes)), keepdims=keeps, noop_with_empty_axes=1
    )
    _replace(graph, node, "Cast", count, to=TensorProto.BOOL)


def _if(graph: Graph, node: Node) -> None:
    """tf2onnx's own renames each node, in a time that grows with the square of a branch. Ours have unique names."""
    branches = {key: find_function(node.get_attr_str(key)) for key in ("then_branch", "else_branch")}
    for branch in branches.values():
        branch.parent_graph = graph
        for parameter, outer in zip(branch.inputs, node.input[1:], strict=True):
            parameter.type = "Identity"
            branch.replace_inputs(parameter, [outer])
        branch.inputs = []
        for name, shape, dtype in zip(branch.outputs, node.output_shapes, node.output_dtypes, strict=True):
            branch.set_shape(name, shape)
            branch.set_dtype(name, dtype)
    shapes, dtypes = node.output_shapes, node.output_dtypes
    graph.remove_node(node.name)
    graph.make_node(
        "If", node.input[:1], name=node.name, outputs=node.output, shapes=shapes, dtypes=dtypes, branches=branches
    )


_CONVERSIONS = {
    "StatelessIf": _if,
    "Any": _any,
    "SelectV2": _select,
    "Greater": _compare,
    "Less": _compare,
    "FloorMod": _floor_mod,
    "FloorDiv": _floor_div,
    "TopKV2": _top_k,
    "ScatterNd": _scatter_nd,
    "UnsortedSegmentSum": _segment_op("add"),
    "UnsortedSegmentMin": _segment_op("min"),
    "UnsortedSegmentMax": _segment_op("max"),
}
# As tf2onnx takes them.
HANDLERS: dict[str, tuple[Callable[..., None], list[str]]] = {
    name: (lambda graph, node, *_, convert=convert: convert(graph, node), []) for name, convert in _CONVERSIONS.items()
}
