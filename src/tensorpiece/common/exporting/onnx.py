"""Converts a traced function to one file of standard ONNX ops."""

import importlib.util
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

_OPSET = 17


def require_onnx_extra() -> None:
    if not all(map(importlib.util.find_spec, ("tf2onnx", "onnx"))):
        raise ImportError('`format="onnx"` needs the extra `onnx`: install tensorpiece with `pip install ".[onnx]"`.')


def to_onnx(function: tf.types.experimental.ConcreteFunction, metadata: Mapping[str, str]) -> bytes:
    import onnx
    import tf2onnx

    from tensorpiece.common.exporting import onnx_graph

    specs = function.structured_input_signature[0]
    wrapper = tf.function(lambda *inputs: function(*inputs), autograph=False)
    handlers: dict[str, Any] = dict.fromkeys(("Greater", "Less"), (_compare_exactly, []))
    model, _ = tf2onnx.convert.from_function(wrapper, specs, opset=_OPSET, custom_op_handlers=handlers)
    graphs = list(onnx_graph.with_subgraphs(model.graph))
    if unknown := {node.op_type for graph in graphs for node in graph.node if not onnx.defs.has(node.op_type)}:
        raise ValueError(f"ONNX has no op for this model's {', '.join(sorted(unknown))}. Use the default export.")
    onnx_graph.store_constants_once(model.graph)
    onnx_graph.respell_for_fusion(model.graph)
    del model.opset_import[1:]  # tf2onnx also names the domain for classical machine learning.
    onnx.helper.set_model_props(model, dict(metadata))
    content = model.SerializeToString()
    try:
        onnx.checker.check_model(content, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(f"This model has a step that ONNX can't express. Use the default export. {error}") from None
    return content


def _compare_exactly(context: Any, node: Any, name: str, arguments: list[str]) -> Any:
    """tf2onnx would compare integers as float32, which can't tell positions apart from 16 million on."""
    import onnx

    # A loop's counter is int32 here, and becomes int64 in ONNX.
    if context.get_dtype(node.input[0]) == onnx.TensorProto.INT32 and any(
        each.is_graph_input() for each in node.inputs
    ):
        for source in list(node.input):
            context.insert_new_node_on_input(node, "Cast", source, to=onnx.TensorProto.INT64)
    return node
