"""Each private name of Keras and TensorFlow that the package relies on still does what it did."""

import inspect
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import ROOT

from tensorpiece.common import internals

pytestmark = pytest.mark.any_keras


def test_no_other_file_walks_the_stack_or_imports_private_modules():
    private = re.compile(
        r"_getframe|currentframe|inspect\.stack|__internal__|keras\.src|_noinline|\bgen_\w+|pywrap"
        r"|tensorflow\w*\.(python|core|lite)|tf_?text\.python"
    )
    users = [path.name for path in (ROOT / "src").rglob("*.py") if private.search(path.read_text(encoding="utf-8"))]
    assert users == ["internals.py"]


def test_a_parallel_map_is_noticed():
    seen = []
    for calls in (None, 1, 2):
        tf.data.Dataset.range(1).map(lambda number: seen.append(internals.is_in_parallel_map()) or number, calls)
    assert [*seen, internals.is_in_parallel_map()] == [True, False, True, False]


def test_calls_are_inlined_and_branches_keep_their_shapes():
    double = tf.function(lambda values: values * 2)
    function = tf.function(lambda values: tf.cond(values[0, 0] > 0, lambda: double(values), lambda: values))
    graph = internals.with_calls_inlined(function.get_concrete_function(tf.TensorSpec([None, 3])))
    (branching,) = (node for node in graph.node if node.op == "StatelessIf")
    (branch,) = (
        each for each in graph.library.function if each.signature.name == branching.attr["then_branch"].func.name
    )
    assert "Mul" in {node.op for node in branch.node_def}
    assert tf.TensorShape(branch.arg_attr[0].attr["_output_shapes"].list.shape[0]).as_list() == [None, 3]


def test_a_function_that_is_not_inlined():
    function = tf.function(lambda: tf.constant(1), experimental_attributes=internals.NOT_INLINED)
    assert function.get_concrete_function().function_def.attr["_noinline"].b


@pytest.mark.parametrize("options", [{}, {"jit_compile": True}, {"experimental_attributes": internals.NOT_INLINED}])
def test_a_call_that_is_never_inlined_is_found_at_any_depth(options):
    inner = tf.function(lambda: tf.constant(1), **options)
    outer = tf.function(lambda flag: tf.cond(flag, tf.function(lambda: inner()), lambda: 0))
    assert internals.calls_what_is_never_inlined(outer.get_concrete_function(tf.constant(True))) == bool(options)


def test_masks_and_the_symbolic_scope():
    values = tf.ones([1, 2, 1])
    internals.set_keras_mask(values, tf.constant([[False, False]]))
    assert not internals.get_keras_mask(values).numpy().any()
    assert not keras.layers.LSTM(1)(values).numpy().any()
    seen = []
    layer = keras.layers.Lambda(lambda values: seen.append(internals.in_symbolic_scope()) or values, (1,))
    internals.build_by_calling(layer, keras.KerasTensor((1, 1)))
    layer(tf.ones([1, 1]))
    assert (seen[0], seen[-1]) == (True, False)


def test_xla_is_noticed():
    for compiles in (False, True):
        assert tf.function(lambda: tf.constant(internals.is_compiling()), jit_compile=compiles)() == compiles


class Holder(keras.layers.Layer):
    def build(self, input_shape):
        pass

    def call(self, inputs):
        return inputs

    def load_own_variables(self, store):
        self.path_in_file = internals.stored_path(store)


def test_variables_are_set_and_removed_after_building():
    layer = Holder()
    layer.build(())
    for value in (1.0, 2.0):
        internals.set_variable(layer, "number", keras.Variable(value))
    assert layer.get_weights() == [2]
    internals.remove_variable(layer, "number")
    assert layer.weights == []


def test_layers_and_their_paths_in_a_file(tmp_path):
    model = keras.Sequential([keras.Input((1,)), Holder()])
    model.save_weights(tmp_path / "a.weights.h5")
    model.load_weights(tmp_path / "a.weights.h5")
    assert internals.all_layers(model)[0] is model
    assert model.layers[0] in internals.all_layers(model)
    assert model.layers[0].path_in_file == "layers/holder"


def test_inputs_are_taken_as_they_come():
    layer = Holder()
    internals.take_inputs_as_they_come(layer)
    assert layer("text") == "text"
    assert isinstance(layer(np.ones(1)), np.ndarray)


def test_what_fit_does():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    with pytest.raises(ValueError, match="compile"):
        internals.require_compiled(model, "fit")
    assert internals.VALIDATION_IS_READY in inspect.getsource(keras.Model.fit)


def test_metrics():
    source = keras.metrics.MeanMetricWrapper(abs, name="score")
    copy = keras.metrics.MeanMetricWrapper(keras.ops.subtract, name="copy")
    assert internals.wrapped_function(source) is abs
    internals.mark_higher_as_better(source)
    internals.copy_direction(source, copy)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", metrics=[copy])
    stopping = keras.callbacks.EarlyStopping("copy")
    model.fit(np.ones((1, 1)), np.ones((1, 1)), callbacks=[stopping], verbose=0)
    assert stopping.monitor_op(2, 1)


def test_the_outputs_of_each_symbolic_call():
    layer = keras.layers.Identity()
    one, two = layer(keras.Input((1,))), layer([keras.Input((1,)), keras.Input((1,))])
    assert [list(map(id, outputs)) for outputs in internals.outputs_of_calls(layer)] == [[id(one)], list(map(id, two))]
