"""Keeps weights and tables away from the converters, which would copy each of them a dozen times or more.

A converter gets them as further inputs, and never sees their values. Afterwards they become the file's constants.
"""

from collections.abc import Callable
from typing import NamedTuple

import keras
import tensorflow as tf


class WeightsAsTensors(keras.StatelessScope):
    """Each weight is read as an eager tensor, which a trace captures with no copy, as it does our tables."""

    def get_current_value(self, variable: keras.Variable) -> tf.Tensor | None:
        if id(variable) not in self.state_mapping:
            self.add_update((variable, None))  # The next lines ask again, and must get the variable's own value.
            with tf.init_scope():
                self.add_update((variable, tf.convert_to_tensor(variable.value)))
        return super().get_current_value(variable)


class WithoutWeights(NamedTuple):
    function: tf.types.experimental.ConcreteFunction  # It takes the inputs, and then the weights.
    input_names: list[str]
    weights: dict[str, tf.Tensor]  # By the names of their inputs.


def without_weights(
    function: tf.types.experimental.ConcreteFunction, is_input: Callable[[tf.Tensor], bool]
) -> WithoutWeights:
    """Makes an input of each captured tensor that `is_input` chooses. `function` can't be called afterwards."""
    specs = function.structured_input_signature[0]
    captured = {f"tensorpiece_weight_{number}": each for number, each in enumerate(function.captured_inputs)}
    weights = {name: each for name, each in captured.items() if each.dtype != tf.resource and is_input(each)}
    input_specs = tf.nest.flatten(specs)

    def call(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        given = dict(zip(weights, tensors[len(input_specs) :], strict=True))
        function.set_external_captures(list((captured | given).values()))
        return function(*tf.nest.pack_sequence_as(specs, tensors[: len(input_specs)]))

    weight_specs = [tf.TensorSpec(each.shape, each.dtype, name) for name, each in weights.items()]
    traced = tf.function(call, autograph=False).get_concrete_function(*input_specs, *weight_specs)
    return WithoutWeights(traced, [spec.name for spec in input_specs], weights)
