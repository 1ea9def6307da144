"""Converts a traced function to one file of standard ONNX ops."""

import importlib.util
from collections.abc import Mapping
from typing import TYPE_CHECKING

import tensorflow as tf

from tensorpiece.common.exporting.weights import without_weights

if TYPE_CHECKING:
    import onnx

# The first in which a scatter can take a minimum or a maximum.
_OPSET = 18


def require_onnx_extra() -> None:
    if not all(map(importlib.util.find_spec, ("tf2onnx", "onnx"))):
        raise ImportError('`format="onnx"` needs the extra `onnx`: install tensorpiece with `pip install ".[onnx]"`.')


def to_onnx(function: tf.types.experimental.ConcreteFunction, metadata: Mapping[str, str]) -> bytes:
    import onnx

    from tensorpiece.common.exporting import onnx_graph

    function, input_names, weights = without_weights(function, lambda _: True)
    model = _converted(function, [*input_names, *weights])
    graphs = list(onnx_graph.with_subgraphs(model.graph))
    if unknown := {node.op_type for graph in graphs for node in graph.node if not onnx.defs.has(node.op_type)}:
        raise ValueError(f"ONNX has no op for this model's {', '.join(sorted(unknown))}. Use the default export.")
    onnx_graph.read_weights_from_outside_loops(model.graph)
    onnx_graph.store_constants_once(model.graph)
    onnx_graph.respell_for_fusion(model.graph)
    del model.opset_import[1:]  # tf2onnx also names the domain for classical machine learning.
    onnx.helper.set_model_props(model, dict(metadata))
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(f"This model has a step that ONNX can't express. Use the default export. {error}") from None
    onnx_graph.store_weights(model.graph, weights)
    if [each.name for each in model.graph.input] != input_names:
        raise ValueError(f"ONNX's converter made other inputs than {input_names}. Use the default export.")
    return model.SerializeToString()


def _converted(function: tf.types.experimental.ConcreteFunction, input_names: list[str]) -> "onnx.ModelProto":
    """The steps of `tf2onnx.convert.from_function`, which would copy the whole graph for each of 13 optimizers."""
    from tf2onnx import optimizer, tfonnx

    from tensorpiece.common.exporting.onnx_ops import HANDLERS
    from tensorpiece.common.exporting.tf2onnx_input import prepared

    inputs = [each.name for each in function.inputs[: len(input_names)]]
    outputs = {each.name: name for name, each in function.structured_outputs.items()}
    with prepared(function).as_default() as imported:
        graph = tfonnx.process_tf_graph(
            imported,
            continue_on_error=True,
            opset=_OPSET,
            custom_op_handlers=dict(HANDLERS),
            input_names=inputs,
            output_names=list(outputs),
            tensors_to_rename=dict(zip(inputs, input_names, strict=True)) | outputs,
        )
    optimizers = {
        "fold_constants": optimizer.ConstFoldOptimizer,
        "merge_duplication": optimizer.MergeDuplicatedNodesOptimizer,
        "remove_identity": optimizer.IdentityOptimizer,
    }
    return optimizer.optimize_graph(graph, catch_errors=False, optimizers=optimizers).make_model("tensorpiece")
