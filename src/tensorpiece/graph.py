"""Constants, run-time checks and branches for graphs."""

from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

T = TypeVar("T")

_MOST_EMBEDDED = 2**14


def constant(value: Any, dtype: tf.DType | None = None) -> tf.Tensor:
    """A large value as an eager tensor, which graphs capture without a copy. A small one as an array, which
    they embed, since each capture adds to the cost of every call."""
    with tf.init_scope(), tf.device("CPU"):
        tensor = tf.constant(value, dtype)
        return tensor if tensor.shape.num_elements() > _MOST_EMBEDDED else tensor.numpy()


def checked(value: tf.Tensor, condition: tf.Tensor, *message: str | tf.Tensor) -> tf.Tensor:
    """`value`, once the scalar `condition` has been seen to hold."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=list(message))]):
        return tf.identity(value)


def out_of_line(compute: Callable[[], T]) -> Callable[[], T]:
    """`compute` as one op, for a branch that is often skipped. Inlined, each of its ops would cost time then."""
    function = tf.function(lambda: compute(), autograph=False, experimental_attributes={"_noinline": True})
    return lambda: function.get_concrete_function()()


def branch(condition: tf.Tensor, rare: Callable[[], T], usual: Callable[[], T]) -> T:
    return tf.cond(condition, out_of_line(rare), usual)


def traced(function: Callable[..., Any], *types: tf.TypeSpec) -> tf.types.experimental.ConcreteFunction:
    """`function` as a CPU graph of its own, which eager code and other graphs can call."""

    def on_cpu(*tensors: Any) -> Any:
        with tf.device("CPU"):
            return function(*tensors)

    with tf.init_scope():
        return tf.function(on_cpu, autograph=False).get_concrete_function(*types)


def plain_python(function: T) -> T:
    """Spares a public entry point, and all that it calls, from AutoGraph's slow rewriting."""
    return tf.autograph.experimental.do_not_convert(function)
