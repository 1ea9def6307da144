"""Converts a traced function to one file of standard ONNX ops."""

import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

_OPSET = 17


def require_onnx_extra() -> None:
    if not all(map(importlib.util.find_spec, ("tf2onnx", "onnx"))):
        raise ImportError('`format="onnx"` needs the extra `onnx`: install tensorpiece with `pip install ".[onnx]"`.')


def to_onnx(function: tf.types.experimental.ConcreteFunction, metadata: Mapping[str, str]) -> bytes:
    import onnx
    import tf2onnx

    specs = function.structured_input_signature[0]
    wrapper = tf.function(lambda *inputs: function(*inputs), autograph=False)
    model, _ = tf2onnx.convert.from_function(wrapper, specs, opset=_OPSET)
    if unknown := {node.op_type for node in _nodes(model.graph) if not onnx.defs.has(node.op_type)}:
        raise ValueError(f"ONNX has no op for this model's {', '.join(sorted(unknown))}. Use the default export.")
    del model.opset_import[1:]  # tf2onnx also names the domain for classical machine learning.
    onnx.helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)
