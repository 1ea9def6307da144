"""Every private name of Keras and TensorFlow that this package relies on.

An upgrade may change any of them without notice, so tests/test_internals.py tests each one.
"""

import inspect
from types import FrameType
from typing import Any

import keras
import tensorflow as tf

# Keras 3.15 exports each weight twice: as its variable, and as the TensorFlow variable inside it.
EXPORTS_WEIGHTS_TWICE = keras.__version__.startswith("3.15.") and keras.backend.backend() == "tensorflow"
# `fit` passes this to `evaluate` when the validation data is ready.
VALIDATION_IS_READY = "_use_cached_eval_dataset"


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


def as_keras_exports_them(variables: list[keras.Variable]) -> list[Any]:
    """A layer's variables. While Keras 3.15 collects them for an export, the TensorFlow variables inside them."""
    if EXPORTS_WEIGHTS_TWICE and _caller("._backend_track_layer"):
        return [variable._value for variable in variables]
    return variables


def is_compiling() -> bool:
    """Whether the code being traced will run under XLA, where no shape may depend on a value."""
    return keras.backend.backend() != "tensorflow" or tf.__internal__.get_enclosing_xla_context() is not None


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


def stored_path(store: Any) -> str:
    """The path within a weights file of the layer that is reading from `store`."""
    return store._h5_entry_path


def mark_higher_as_better(metric: keras.Metric) -> None:
    """For `EarlyStopping` and `ModelCheckpoint`, which would otherwise ask for a `mode`."""
    metric._direction = "up"


def require_compiled(model: keras.Model, method_name: str) -> None:
    model._assert_compile_called(method_name)


def copy_direction(source: keras.Metric, target: keras.Metric) -> None:
    """Passes on whether higher is better."""
    target._direction = getattr(source, "_direction", None)


def wrapped_function(metric: keras.metrics.MeanMetricWrapper) -> Any:
    return metric._fn
