"""Constants, run-time checks and branches for graphs."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import tensorflow as tf

from tensorpiece.common.internals import NOT_INLINED

T = TypeVar("T")

_MOST_EMBEDDED = 2**14
_PASSED_OVER: weakref.WeakKeyDictionary[tf.Graph, list[tf.Tensor]] = weakref.WeakKeyDictionary()


def constant(value: Any, dtype: tf.DType | None = None) -> tf.Tensor:
    """A large value as an eager tensor, which graphs capture without a copy. A small one as an array, which
    they embed, since each capture adds to the cost of every call."""
    with tf.init_scope(), tf.device("CPU"):
        tensor = tf.constant(value, dtype)
        return tensor if tensor.shape.num_elements() > _MOST_EMBEDDED else tensor.numpy()


def checked(value: T, condition: tf.Tensor, *message: str | tf.Tensor) -> T:
    """`value`, once the scalar `condition` has been seen to hold."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=list(message))]):
        return tf.identity(value)


def branch(condition: tf.Tensor, rare: Callable[[], T], usual: Callable[[], T]) -> T:
    """`tf.cond` with `rare` as one op. Inlined, each of its ops would cost time even when it is skipped.

    Put branches in a row, not inside each other. Under a distribution strategy tf.data optimizes a function once
    for each chain of its callers, so each level of nesting doubles the wait for the first batch.
    """
    if (passed_over := _PASSED_OVER.get(tf.compat.v1.get_default_graph())) is not None:
        passed_over.append(condition)
        return usual()
    return tf.cond(condition, lambda: _function(rare, inline=False).get_concrete_function()(), usual)


def as_one_op(function: Callable[[], T]) -> Callable[[], T]:
    """For a large branch of `tf.cond`, on any device. See `branch`."""
    return lambda: tf.function(function, autograph=False, experimental_attributes=NOT_INLINED).get_concrete_function()()


def rare_loop(condition: Callable[[T], tf.Tensor], step: Callable[[T], T], state: T) -> T:
    """`tf.while_loop` for a loop that usually makes no step, with `step` as one op. `state` is a nest of vectors.

    It nests no deeper than a `branch`, where a loop inside a `branch` would add a level.
    """
    if (passed_over := _PASSED_OVER.get(tf.compat.v1.get_default_graph())) is not None:
        passed_over.append(condition(state))
        return state

    def step_as_one_op(state: T) -> list[T]:
        return [_function(lambda: step(state), inline=False).get_concrete_function()()]

    any_length = tf.nest.map_structure(lambda _: tf.TensorShape([None]), state)
    return tf.while_loop(condition, step_as_one_op, [state], [any_length], parallel_iterations=1)[0]


def without_rare_branches(function: Callable[[], T]) -> tuple[T, tf.Tensor]:
    """`function()` in the graph being traced, as if no rare branch or loop were taken, and whether one should be."""
    graph = tf.compat.v1.get_default_graph()
    _PASSED_OVER[graph] = passed_over = [tf.constant(False)]
    try:
        return function(), tf.reduce_any(passed_over)
    finally:
        del _PASSED_OVER[graph]


def traced(function: Callable[..., Any], *types: Any, inline: bool = True) -> tf.types.experimental.ConcreteFunction:
    """`function` as a CPU graph of its own, which eager code and other graphs can call."""
    with tf.init_scope():
        return _function(function, inline).get_concrete_function(*types)


def _function(function: Callable[..., Any], inline: bool) -> tf.types.experimental.PolymorphicFunction:
    def on_cpu(*tensors: Any) -> Any:
        with tf.device("CPU"):
            return function(*tensors)

    return tf.function(on_cpu, autograph=False, experimental_attributes=None if inline else NOT_INLINED)


@contextlib.contextmanager
def variables_outside_the_trace() -> Iterator[None]:
    """TensorFlow traces a function a second time if it has made variables. Those made in this block don't count."""

    def make_eagerly(next_creator: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
        return next_creator(**arguments | {"experimental_enable_variable_lifting": False})

    with tf.init_scope(), tf.variable_creator_scope(make_eagerly):
        yield


def plain_python(function: T) -> T:
    """Spares a public entry point, and all that it calls, from AutoGraph's slow rewriting."""
    return tf.autograph.experimental.do_not_convert(function)
