"""Prepares a traced function for tf2onnx.

tf2onnx's own preparation lets Grappler's TFG passes run, which drop the shapes of some branches' arguments. Its
conversions then go wrong in silence: a product loses its transpose, for example.
"""

import copy
import itertools

import tensorflow as tf

from tensorpiece.common import internals

# TensorFlow and tf2onnx both keep functions by their names for the whole process.
_FUNCTION_NUMBERS = itertools.count()


def prepared(function: tf.types.experimental.ConcreteFunction) -> tf.Graph:
    """The function's graph, with its calls inlined and its variables as constants."""
    definition = internals.with_calls_inlined(function)
    _freeze_variables(definition, function)
    _copy_functions(definition)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(definition, name="")
    return graph


def _freeze_variables(definition: tf.compat.v1.GraphDef, function: tf.types.experimental.ConcreteFunction) -> None:
    """For a layer that has a `tf.Variable` of its own. Keras's variables are inputs by now."""
    variables = {id(variable.handle): variable for variable in function.variables}
    values = {inner.op.name: variables[id(outer)] for outer, inner in function.graph.captures if id(outer) in variables}
    for node in definition.node:
        if node.op == "ReadVariableOp" and node.input[0] in values:
            value = tf.make_tensor_proto(values[node.input[0]].numpy())
            attributes = {"dtype": node.attr["dtype"], "value": tf.compat.v1.AttrValue(tensor=value)}
            node.CopyFrom(tf.compat.v1.NodeDef(name=node.name, op="Const", attr=attributes))


def _copy_functions(definition: tf.compat.v1.GraphDef) -> None:
    """Gives each branch and loop a function of its own, with names that no other has, and drops unused functions.

    In ONNX a subgraph belongs to one node, and sees the names outside it.
    """
    originals = {function.signature.name: copy.deepcopy(function) for function in definition.library.function}
    definition.ClearField("library")
    waiting = list(definition.node)
    while waiting:
        for attribute in [each for each in waiting.pop().attr.values() if each.HasField("func")]:
            function = definition.library.function.add()
            function.CopyFrom(originals[attribute.func.name])
            prefix = f"f{next(_FUNCTION_NUMBERS)}_"
            attribute.func.name = function.signature.name = prefix + function.signature.name
            for named in (*function.signature.input_arg, *function.node_def):
                named.name = prefix + named.name
            for node in function.node_def:
                node.input[:] = [f"^{prefix}{name[1:]}" if name[0] == "^" else prefix + name for name in node.input]
            for results in (function.ret, function.control_ret):
                results.update({key: prefix + name for key, name in results.items()})
            waiting.extend(function.node_def)
