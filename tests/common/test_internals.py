"""Each private name of Keras and TensorFlow that the package relies on still does what it did."""

import contextlib
import inspect
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from serving import Served
from support import ROOT

import tensorpiece as tp
from tensorpiece.common import internals
from tensorpiece.tokenizer.kernels.sentencepiece import unigram_kernel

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
    assert internals.output_specs(layer, keras.KerasTensor((3, 1))).shape == (3, 1)
    layer(tf.ones([1, 1]))
    assert (seen[0], seen[-1]) == (True, False)


def test_saving_is_noticed(tmp_path):
    module = tf.Module()
    module.answer = tf.function(lambda: tf.constant(internals.is_saving()), [])
    tf.saved_model.save(module, tmp_path)
    assert tf.saved_model.load(tmp_path).answer() and not internals.is_saving()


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


def test_keras_reads_an_unzipped_model_through_one_function(tmp_path, monkeypatch):
    monkeypatch.setattr(internals.saving_lib, "_load_model_from_dir", internals.saving_lib._load_model_from_dir)
    for name in ("asked", "read"):
        keras.Sequential([keras.Input((1,)), keras.layers.Identity()], name=name).save(tmp_path / name, zipped=False)
    internals.load_unzipped_models_from(lambda folder: contextlib.nullcontext(str(tmp_path / "read")))
    assert keras.saving.load_model(tmp_path / "asked").name == "read"


def test_inputs_are_taken_as_they_come():
    layer = Holder()
    internals.take_inputs_as_they_come(layer)
    assert layer("text") == "text"
    assert isinstance(layer(np.ones(1)), np.ndarray)


def test_metrics():
    source = keras.metrics.MeanMetricWrapper(abs, name="score")
    copy = keras.metrics.MeanMetricWrapper(keras.ops.subtract, name="copy")
    assert internals.wrapped_function(source).func is abs
    assert internals.wrapped_function(keras.losses.Huber(2.0)).keywords == {"delta": 2.0}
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


def test_the_litert_converters_schema_and_error():
    def converted(function, dtype):
        traced = tf.function(function).get_concrete_function(tf.TensorSpec([1], dtype))
        return tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module()).convert()

    model = internals.litert_schema.ModelT.InitFromPackedBuf(converted(tf.negative, tf.float32))
    assert len(model.subgraphs[0].operators) == 1
    with pytest.raises(internals.ConverterError):
        converted(tf.strings.lower, tf.string)


def test_every_name_is_tested_here():
    tests = Path(__file__).read_text(encoding="utf-8")
    source = inspect.getsource(internals)
    names = re.findall(r"^(?:def |class )?([a-zA-Z]\w*)(?: =|\(|:)", source, re.M)
    names += re.findall(r"^    (\w+) = (?:gen|pywrap)_", source, re.M)
    assert len(names) > 30
    assert [name for name in names if not re.search(rf"internals\.{name}\b", tests)] == []


def test_the_kernels_of_tf_text():
    tensorflow_text = pytest.importorskip("tensorflow_text")
    assert internals.HAS_TF_TEXT
    words = tf.constant(["ab"])
    model = internals.build_fast_wordpiece_model(["[UNK]", "a", "##b"], 100, "##", "[UNK]", True, False)
    _, ids, *_ = internals.fast_wordpiece_tokenize_with_offsets(words, np.frombuffer(model, np.uint8))
    assert ids.numpy().tolist() == [1, 2]
    lowering = tensorflow_text.FastBertNormalizer(lower_case_nfd_strip_accents=True)._model
    assert internals.fast_bert_normalize(["AB"], lowering, get_offsets=False)[0].numpy().tolist() == [b"ab"]
    handle = internals.sentencepiece_op(model=unigram_kernel(["a", "b"], [-1, -1])._model)
    settings = {"nbest_size": 0, "alpha": 1.0, "add_bos": False, "add_eos": False, "reverse": False}
    assert internals.sentencepiece_tokenize_op(handle, words, **settings)[0].numpy().tolist() == [0, 1]
    assert internals.sentencepiece_tokenize_with_offsets_op(handle, words, **settings)[3].numpy().tolist() == [1, 2]


def test_a_sequential_that_asks_for_its_inputs_type_is_noticed():
    class Asked(Holder):
        @property
        def compute_dtype(self):
            return "int32" if internals.is_asked_by_sequential() else "float32"

    model = keras.Sequential([Asked()])
    model.build((None, 1))
    assert (model.inputs[0].dtype, model.layers[0].compute_dtype) == ("int32", "float32")


def test_an_export_by_keras_stores_a_weight_once(tmp_path):
    class Listing(keras.Model):
        @property
        def trainable_variables(self):
            return internals.as_keras_exports_them(self.layers[1].weights)

        variables = trainable_variables

    inputs = keras.Input((1,))
    model = Listing(inputs, keras.layers.Dense(7, use_bias=False)(inputs))

    def copies_in_an_export(model):
        model.export(tmp_path / model.name, verbose=False)
        stored = tf.train.list_variables(f"{tmp_path}/{model.name}/variables/variables")
        return [shape for _, shape in stored].count([1, 7])

    assert copies_in_an_export(model) == 1
    assert copies_in_an_export(keras.Model(inputs, model.output)) == (2 if internals.EXPORTS_WEIGHTS_TWICE else 1)
    assert isinstance(model.variables[0], keras.Variable)


def test_the_question_before_overwriting(monkeypatch):
    answers = iter("yn")
    monkeypatch.setattr("builtins.input", lambda _: next(answers))
    assert [internals.ask_to_overwrite("a") for _ in range(2)] == [True, False]


def test_the_graph_of_a_functional_model():
    first = keras.Input((1,), name="first")
    second = keras.Input((1,), name="second", optional=True)
    layers = [keras.layers.Dropout(0.5), keras.layers.Add()]
    model = keras.Model([first, second], layers[1]([layers[0](first), second]))
    assert isinstance(model, internals.Functional)
    assert [internals.has_inputs_and_outputs(args, {}) for args in ((first, second), ())] == [True, False]
    calls = internals.calls_of(model)
    assert calls[0] == internals.Call(layers[0], (first,), calls[0].kwargs, internals.outputs_of_calls(layers[0])[0])
    assert internals.producer_of(model.output) is calls[1].operation is layers[1]
    assert internals.producer_of(second).optional
    assert [each.shape for each in internals.flat_inputs(model, [np.ones(2), np.ones(2)])] == [(2, 1)] * 2
    assert list(map(internals.takes_training, layers)) == [True, False]
    assert internals.functional_of(keras.Sequential([first, layers[0]])).inputs == [first]
    assert (internals.functional_of(model), internals.functional_of(layers[0])) == (model, None)


def test_sources_of_batches():
    class Indexed(keras.utils.PyDataset):
        num_batches = 1

        def __getitem__(self, index):
            return (tf.constant(["a"]),)

    source = internals.get_data_adapter(Indexed())
    assert isinstance(source, internals.DataAdapter)
    assert internals.get_data_adapter(source) is source
    assert [tf.is_tensor(x) for (x,) in internals.batches_of(source)] == [True]


def test_the_sources_of_a_dataset():
    first = tf.data.Dataset.range(2)
    second = first.map(tf.negative)
    assert {first, second} <= set(internals.sources_of(second.batch(1).prefetch(1)))


def test_losses_and_metrics_by_output():
    inputs = keras.Input((1,))
    model = keras.Model(inputs, [keras.layers.Identity(name=name)(inputs) for name in "ab"])
    model.compile(loss=["mse", "mae"], loss_weights=[1.0, 3.0], metrics=[["mse"], ["mae"]])
    seen = []

    def wrap(loss, weight, tracker, output):
        seen.append((loss.name, weight, tracker.name, output))
        return lambda *_: tf.constant(2.0)

    internals.compute_by_output(model, str, wrap, lambda metrics, output, *_: seen.append((metrics[0].name, output)))
    both = [tf.ones([1, 1])] * 2
    assert internals.compute_loss(model, None, both, both, None, False) == 8
    model.compute_metrics(None, both, both)
    assert seen == [("mse", 1, "a_loss", "0"), ("mae", 3, "b_loss", "1"), ("mse", "0"), ("mae", "1")]
    assert [loss() for loss in internals.output_losses(model)] == [2, 2]


def test_steps_and_accumulated_gradients():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    model.compile(keras.optimizers.SGD(gradient_accumulation_steps=3), jit_compile=False)
    model.optimizer.apply([tf.ones([1, 1])], model.weights)
    steps, (total,) = internals.accumulated_gradients(model.optimizer, model.weights)
    assert (steps, total.numpy()) == (1, 1)
    for compiles in (False, True):
        step = internals.step_function(model, lambda data: {"xla": tf.constant(internals.is_in_xla_function())})
        assert step(iter([tf.ones([1])]))["xla"] == compiles
        internals.set_jit_compile(model)


def test_our_adamw_steps_as_keras_does():
    ours, _ = tp.create_optimizer(0.1, 10, 0, weight_decay_rate=0.1)
    theirs = keras.optimizers.AdamW(tp.create_optimizer(0.1, 10, 0)[1], 0.1, epsilon=1e-8)
    results = []
    for optimizer in (ours, theirs):
        weight = keras.Variable([1.0, -2.0], name="kernel")
        for gradient in ([0.5, 0.1], [-0.3, 0.2], [0.0, 4.0]):
            optimizer.apply([tf.constant(gradient)], [weight])
        results.append([weight.numpy(), *internals.adam_slots(optimizer, weight)])
    np.testing.assert_allclose(*results, rtol=1e-4)


class Fixed(internals.SavesPlainVariables, internals.TrainerFixes, keras.Model):
    def build(self, input_shape):
        self.scale = self.add_weight((), "ones")

    def call(self, numbers):
        return tf.cast(numbers, tf.float32) * self.scale

    def _input_signature(self):
        return tf.TensorSpec([None], tf.int32, "numbers")


def test_later_epochs_may_be_longer_and_a_plain_save_runs_in_a_session(tmp_path):
    counts = iter((1, 3))
    signature = (tf.TensorSpec([1], tf.int32),) * 2
    data = tf.data.Dataset.from_generator(lambda: [([1], [1])] * next(counts, 0), output_signature=signature)
    model = Fixed()
    model.compile("sgd", "mse")
    steps = []
    counting = keras.callbacks.LambdaCallback(on_train_batch_end=lambda step, logs: steps.append(step))
    model.fit(data, epochs=2, shuffle=False, verbose=0, callbacks=[counting])
    assert steps == [0, 0, 1, 2]
    tf.saved_model.save(model, tmp_path)
    assert Served(tmp_path)(numbers=[2])["output_0"] == 2
