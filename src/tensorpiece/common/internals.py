"""Every private name of Keras, TensorFlow and TF Text that this package relies on.

An upgrade may change any of them without notice, so tests/common/test_internals.py tests each one.
"""

import contextlib
import functools
import importlib.util
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

import keras
import tensorflow as tf
from keras.src import backend as keras_backend
from keras.src.backend.common import masking, symbolic_scope
from keras.src.models import functional
from keras.src.models import model as keras_model
from keras.src.saving import saving_lib
from keras.src.trainers import data_adapters
from keras.src.trainers.data_adapters import data_adapter
from keras.src.utils import io_utils
from tensorflow.lite.python import convert_phase, schema_py_generated
from tensorflow.python.framework import convert_to_constants
from tensorflow.python.grappler import tf_optimizer
from tensorflow.python.saved_model import save_context

from tensorpiece.common.types import Nest, Store

# It has no wheel for Windows. One that is installed and fails to import is an error, and no reason to do without it.
HAS_TF_TEXT = importlib.util.find_spec("tensorflow_text") is not None
if HAS_TF_TEXT:
    from tensorflow_text.core.pybinds import pywrap_fast_wordpiece_tokenizer_model_builder
    from tensorflow_text.python.ops.fast_bert_normalizer import gen_fast_bert_normalizer
    from tensorflow_text.python.ops.fast_wordpiece_tokenizer import gen_fast_wordpiece_tokenizer
    from tensorflow_text.python.ops.sentencepiece_tokenizer import gen_sentencepiece_tokenizer

    # TF Text's public classes own resources and wrap these ops in many more.
    build_fast_wordpiece_model = pywrap_fast_wordpiece_tokenizer_model_builder.build_fast_wordpiece_model
    fast_bert_normalize = gen_fast_bert_normalizer.fast_bert_normalize
    fast_wordpiece_tokenize_with_offsets = gen_fast_wordpiece_tokenizer.fast_wordpiece_tokenize_with_offsets
    sentencepiece_op = gen_sentencepiece_tokenizer.sentencepiece_op
    sentencepiece_tokenize_op = gen_sentencepiece_tokenizer.sentencepiece_tokenize_op
    sentencepiece_tokenize_with_offsets_op = gen_sentencepiece_tokenizer.sentencepiece_tokenize_with_offsets_op

# The classes of LiteRT's file format.
litert_schema = schema_py_generated

get_keras_mask = masking.get_keras_mask
set_keras_mask = masking.set_keras_mask
# Whether Keras is tracing a call on placeholders, only to make the weights or to learn the outputs' shapes.
in_symbolic_scope = symbolic_scope.in_symbolic_scope

# Whether `tf.saved_model.save` is tracing.
is_saving = save_context.in_save_context

# What Keras's loops take their batches from. They take one of these as it is.
DataAdapter: TypeAlias = data_adapter.DataAdapter
get_data_adapter = data_adapters.get_data_adapter

# Asks on the terminal, as `save(overwrite=False)` does.
ask_to_overwrite = io_utils.ask_to_proceed_with_overwrite

ConverterError = convert_phase.ConverterError

# The attributes of a `tf.function` that stays one op in its caller's graph.
NOT_INLINED = {"_noinline": True}
# Keras 3.15 exports each weight twice: as its variable, and as the TensorFlow variable inside it.
EXPORTS_WEIGHTS_TWICE = keras.__version__.startswith("3.15.") and keras.backend.backend() == "tensorflow"


def _caller(*qualified_names: str) -> FrameType | None:
    """The nearest caller that is one of these functions."""
    frame = inspect.currentframe()
    while frame is not None and not frame.f_code.co_qualname.endswith(qualified_names):
        frame = frame.f_back
    return frame


def is_in_parallel_map() -> bool:
    """Whether `Dataset.map` is tracing, and may make several calls at once. TensorFlow has no public way to tell."""
    frame = _caller("_MapDataset.__init__", "_ParallelMapDataset.__init__")
    return frame is not None and tf.get_static_value(frame.f_locals.get("num_parallel_calls", 0)) != 1


def is_asked_by_sequential() -> bool:
    """Whether the property that calls this is being read by a `Sequential` that has no `Input`, to make one."""
    return sys._getframe(2).f_code.co_qualname == "Sequential.build"


def as_keras_exports_them(variables: list[keras.Variable]) -> list[Any]:
    """A layer's variables. While Keras 3.15 collects them for an export, the TensorFlow variables inside them."""
    if EXPORTS_WEIGHTS_TWICE and _caller("._backend_track_layer"):
        return [variable._value for variable in variables]
    return variables


def is_in_xla_function() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def is_compiling() -> bool:
    """Whether the code being traced will run under XLA, where no shape may depend on a value."""
    return keras.backend.backend() != "tensorflow" or is_in_xla_function()


def calls_what_is_never_inlined(function: tf.types.experimental.ConcreteFunction) -> bool:
    """Whether it calls, at any depth, a function that is `NOT_INLINED` or compiled by XLA."""
    attributes = (each.cached_definition.attr for each in function.graph._functions.values())
    return any(name in each and each[name].b for each in attributes for name in ("_noinline", "_XlaMustCompile"))


def with_calls_inlined(function: tf.types.experimental.ConcreteFunction) -> tf.compat.v1.GraphDef:
    """The function's graph after Grappler has inlined its calls. Branches and loops stay, with all their shapes."""
    definition = convert_to_constants.disable_lower_using_switch_merge(function.graph.as_graph_def())
    with function.graph.as_default():
        meta_graph = tf.compat.v1.train.export_meta_graph(graph_def=definition, collection_list=[])
    kept = [each.name for each in (*function.inputs, *function.outputs)]
    meta_graph.collection_def["train_op"].node_list.value.extend(kept)
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.extend(["function", "constfold", "dependency"])
    options.function_optimization = options.AGGRESSIVE
    options.min_graph_nodes = -1
    options.disable_tfg_optimizer = True
    return tf_optimizer.OptimizeGraph(config, meta_graph)


def take_inputs_as_they_come(layer: keras.layers.Layer) -> None:
    """Stops Keras from converting a layer's arguments, which would fail for strings on the JAX backend."""
    layer._convert_input_args = False
    layer._allow_non_tensor_positional_args = True


def all_layers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """The layer and all layers inside it. Each comes before its own sublayers."""
    return layer._flatten_layers()


def set_variable(layer: keras.layers.Layer, attribute: str, variable: keras.Variable) -> None:
    """Gives a layer a variable, also after it has been built, in place of any that the attribute held."""
    if hasattr(layer, attribute):
        remove_variable(layer, attribute)
    layer._tracker.unlock()
    setattr(layer, attribute, variable)


def remove_variable(layer: keras.layers.Layer, attribute: str) -> None:
    """`delattr`, without the garbage collection that Keras runs for each variable."""
    layer._untrack_variable(getattr(layer, attribute))
    if keras.backend.backend() == "tensorflow":
        layer._delete_tracking(attribute)
    object.__delattr__(layer, attribute)


def stored_path(store: Store) -> str:
    """The path within a weights file of the layer that is reading from `store`."""
    return store._h5_entry_path  # type: ignore[attr-defined]


def load_unzipped_models_from(readable: Callable[[str], contextlib.AbstractContextManager[str]]) -> None:
    """Has `keras.saving.load_model` read a folder through `readable`. Keras has no hook that runs before it reads."""
    load = saving_lib._load_model_from_dir

    def load_readable(folder: str, *args: Any, **kwargs: Any) -> keras.Model:
        with readable(folder) as local:
            return load(local, *args, **kwargs)

    saving_lib._load_model_from_dir = load_readable


def mark_higher_as_better(metric: keras.Metric) -> None:
    """For `EarlyStopping` and `ModelCheckpoint`, which would otherwise ask for a `mode`."""
    metric._direction = "up"


def copy_direction(source: keras.Metric, target: keras.Metric) -> None:
    """Passes on whether higher is better."""
    target._direction = getattr(source, "_direction", None)


def wrapped_function(wrapper: keras.Loss | keras.Metric) -> functools.partial[Any] | None:
    """The function of one of Keras's losses or metrics that only wraps one, with its arguments."""
    if not type(wrapper).__module__.startswith("keras.") or not hasattr(wrapper, "_fn_kwargs"):
        return None
    return functools.partial(wrapper.fn if isinstance(wrapper, keras.Loss) else wrapper._fn, **wrapper._fn_kwargs)


def batches_of(source: DataAdapter) -> Iterator[Any]:
    """One pass over an adapter's batches. Those of a `PyDataset` stay as the user gave them."""
    if hasattr(source, "py_dataset"):
        source._standardize_batch = lambda batch: batch  # It would refuse a DataFrame.
        return source._get_iterator()
    return source.get_numpy_iterator()


def compute_by_output(
    model: keras.Model,
    describe: Callable[[int], object],
    wrap_loss: Callable[..., Any],
    update_metrics: Callable[..., None],
) -> None:
    """Takes over a compiled model's losses and metrics, once Keras has matched them with its outputs.

    Each loss becomes `wrap_loss(loss, weight, tracker, output)`, and each output's metrics get
    `update_metrics(metrics, output, ...)`. There, `output` is `describe` of its place among the flattened outputs.
    """
    losses = model._compile_loss
    metrics = model._compile_metrics

    def places_in(y_pred: Nest) -> Nest:
        return keras.tree.pack_sequence_as(y_pred, list(range(len(keras.tree.flatten(y_pred)))))

    def build_losses(y_true: Nest, y_pred: Nest) -> None:
        type(losses).build(losses, y_true, y_pred)
        for number, each in enumerate(losses._flat_losses):
            place = keras.tree.flatten(functools.reduce(operator.getitem, each.path, places_in(y_pred)))[0]
            tracker = losses.metrics[number] if losses.metrics else None
            wrapped = wrap_loss(each.loss, each.loss_weights, tracker, describe(place))
            losses._flat_losses[number] = each._replace(loss=wrapped)

    def build_metrics(y_true: Nest, y_pred: Nest) -> None:
        type(metrics).build(metrics, y_true, y_pred)
        for groups in (metrics._flat_metrics, metrics._flat_weighted_metrics):
            for group, place in zip(groups, metrics._flatten_y(places_in(y_pred)), strict=False):
                if group:
                    group.update_state = functools.partial(update_metrics, group.metrics, describe(place))

    if losses is not None:
        losses.build = build_losses
    if metrics is not None:
        metrics.build = build_metrics


def output_losses(model: keras.Model) -> list[Any]:
    """What `compute_by_output` has made of the losses so far."""
    return [each.loss for each in getattr(model._compile_loss, "_flat_losses", None) or ()]


def output_specs(model: keras.Model, inputs: Nest) -> Nest:
    """The outputs of a call on `KerasTensor`s. It makes the weights, and records no node of a Functional model."""
    return keras_backend.compute_output_spec(model, inputs)


def sources_of(dataset: tf.data.Dataset) -> Iterator[tf.data.Dataset]:
    """The datasets that this one was made from, at any distance."""
    for source in dataset._inputs():
        yield source
        yield from sources_of(source)


def compute_loss(model: keras.Model, x: Nest, y: Nest, y_pred: Nest, sample_weight: Nest, training: bool) -> tf.Tensor:
    """The model's `compute_loss`, which in a user's subclass may have no `training`."""
    return model._compute_loss(x, y, y_pred, sample_weight, training)


def takes_training(layer: keras.Operation) -> bool:
    return getattr(layer, "_call_has_training_arg", False)


def step_function(model: keras.Model, step: Callable[..., Any]) -> Callable[..., Any]:
    """Keras's function that runs `step` on an iterator, under the model's strategy and `steps_per_execution`."""
    return model._make_function(step)


def set_jit_compile(model: keras.Model) -> None:
    """Turns XLA on, though the model has layers that can't be compiled."""
    model._jit_compile = True


def accumulated_gradients(optimizer: keras.Optimizer, variables: list[keras.Variable]) -> tuple[Any, list[Any]]:
    """How many steps the optimizer has added up since its last update, and their sum for each variable."""
    sums = [optimizer._accumulated_gradients[optimizer._get_variable_index(variable)] for variable in variables]
    return optimizer._iterations % optimizer.gradient_accumulation_steps, sums


def adam_slots(optimizer: keras.optimizers.Adam, variable: tf.Variable) -> tuple[tf.Variable, tf.Variable]:
    """The variable's momentum and velocity."""
    index = optimizer._get_variable_index(variable)
    return optimizer._momentums[index].value, optimizer._velocities[index].value


Functional = functional.Functional
has_inputs_and_outputs = keras_model.functional_init_arguments


class Call(NamedTuple):
    """One call of a layer or an op in a Functional model. The tensors in it are symbolic."""

    operation: keras.Operation
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: list[keras.KerasTensor]


def calls_of(model: keras.Model) -> list[Call]:
    """The calls of a Functional model, each after those that it depends on."""
    nodes = (node for _, nodes in sorted(model._nodes_by_depth.items(), reverse=True) for node in nodes)
    return [
        Call(node.operation, node.arguments.args, node.arguments.kwargs, node.outputs)
        for node in nodes
        if not node.is_input
    ]


def outputs_of_calls(layer: keras.layers.Layer) -> list[list[keras.KerasTensor]]:
    """The outputs of each call of a layer on symbolic tensors."""
    return [node.outputs for node in layer._inbound_nodes]


def functional_of(layer: keras.Operation) -> keras.Model | None:
    """The layer if it is a Functional model, the one inside it if it is a `Sequential`, and otherwise None."""
    return layer if isinstance(layer, Functional) else getattr(layer, "_functional", None)


def flat_inputs(model: keras.Model, inputs: Nest) -> list[Any]:
    """What a Functional model is called on, as one tensor for each of its inputs, with their types and ranks."""
    return model._standardize_inputs(inputs)


def producer_of(tensor: keras.KerasTensor) -> keras.Operation:
    """The layer or the op whose output this is."""
    return tensor._keras_history.operation


class TrainerFixes:
    """Stands before `keras.Model`. It changes what `fit` does before its first step, and what a plain save traces."""

    _distribute_strategy: tf.distribute.Strategy | None
    _for_building: Callable[[Any], Any]
    _input_signature: Callable[[], Any]

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Nest = None) -> None:
        if iterator is not None and iterator.data_adapter.num_batches is None:
            begin = type(iterator.data_adapter).on_epoch_begin

            def begin_anew() -> None:
                """Keras would end each epoch after as many steps as the first one had, and drop any further batches."""
                iterator._num_batches = None
                begin(iterator.data_adapter)

            iterator.data_adapter.on_epoch_begin = begin_anew
        strategy = self._distribute_strategy
        if strategy is None:
            return
        if iterator is not None:
            # Keras would build on the mean of the replicas' batches, and strings have none.
            _, _, batches = next(iter(iterator))
            data_batch = tf.nest.map_structure(lambda each: strategy.experimental_local_results(each)[0], next(batches))
            iterator.reset()
        super()._maybe_symbolic_build(data_batch=self._for_building(data_batch))  # type: ignore[misc]

    @property
    def _default_save_signature(self) -> tf.types.experimental.PolymorphicFunction:
        """For `tf.saved_model.save`. Keras's takes floats, or is missing."""
        if isinstance(self, Functional):
            return super()._default_save_signature  # type: ignore[misc]
        return tf.function(lambda inputs: self(inputs), [self._input_signature()])  # type: ignore[operator]


class SavesPlainVariables:
    """For `tf.saved_model.save`. A `Session` leaves Keras's variables uninitialized, so it gets those inside them."""

    variables: list[keras.Variable]

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        children = super()._trackable_children(save_type, **kwargs)  # type: ignore[misc]
        if save_type != "savedmodel":
            return children
        functions = {name: each for name, each in children.items() if hasattr(each, "get_concrete_function")}
        return functions | {f"variable_{number}": each.value for number, each in enumerate(self.variables)}
