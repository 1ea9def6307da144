"""Constants, run-time checks, branches and loops for graphs."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import tensorflow as tf

from tensorpiece.common.converting import checked_by_reshape, is_converting
from tensorpiece.common.internals import NOT_INLINED, calls_what_is_never_inlined, is_in_xla_function
from tensorpiece.common.types import Nest, NumberLike, TextLike

T = TypeVar("T")
U = TypeVar("U")

_MOST_EMBEDDED = 2**14
_PASSED_OVER: weakref.WeakKeyDictionary[tf.Graph, list[tf.Tensor]] = weakref.WeakKeyDictionary()
_NEVER_INLINED: weakref.WeakSet[tf.Graph] = weakref.WeakSet()


def constant(value: NumberLike | TextLike, dtype: tf.DType | None = None) -> tf.Tensor:
    """A large value as an eager tensor, which graphs capture without a copy. A small one as an array, which
    they embed, since each capture adds to the cost of every call."""
    with tf.init_scope(), tf.device("CPU"):
        tensor = tf.constant(value, dtype)
        return tensor if tensor.shape.num_elements() > _MOST_EMBEDDED else tensor.numpy()


def checked(value: T, condition: tf.Tensor, *message: str | tf.Tensor) -> T:
    """`value`, once the scalar `condition` has been seen to hold."""
    if is_converting():
        return checked_by_reshape(value, condition, str(message[0]))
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


def loop(condition: Callable[[T], tf.Tensor], body: Callable[[T], T], state: T, shapes: object = None) -> T:
    """`tf.while_loop` on one nest of tensors. It returns the last state.

    `shapes` has a `TensorShape` for each tensor of `state`. By default only the first axis may change its size.
    """
    # No `Session` runs a converted graph, and a function that is never inlined is already what `_loop` would make.
    if is_converting() or tf.compat.v1.get_default_graph() in _NEVER_INLINED:
        shapes = tf.nest.map_structure(_with_any_length, state) if shapes is None else shapes
        return tf.while_loop(condition, lambda each: [body(each)], [state], [shapes], parallel_iterations=1)[0]
    return _loop(condition, lambda state: (body(state), ()), state, shapes, parallel_iterations=1)[0]


def concat_loop(
    condition: Callable[[T], tf.Tensor], body: Callable[[T], tuple[T, U]], state: T, parallel_iterations: int = 1
) -> U:
    """A `loop` whose body also gives a nest of outputs. It returns those of all turns, joined on their first axis."""
    return _loop(condition, body, state, None, parallel_iterations)[1]


def _loop(
    condition: Callable[[T], tf.Tensor],
    body: Callable[[T], tuple[T, U]],
    state: T,
    shapes: object,
    parallel_iterations: int,
) -> tuple[T, U]:
    """Every loop of this package is made here, so that all run in a `Session` and beside a GPU.

    A `Session` lowers a loop into the ops of its body, each of which then runs on a device that has its kernel. It may
    also inline the lowered loop into a caller. If the loop holds a call that is never inlined, that call then gets an
    edge from outside the loop, and fails with "inputs from different frames". So such a loop stands alone in a function
    that isn't inlined either. Other loops don't, since each such function is optimized again before the first request.
    """
    state = tf.nest.map_structure(tf.convert_to_tensor, state)
    if shapes is None:
        shapes = tf.nest.map_structure(_with_any_length, state)
    if is_in_xla_function():  # XLA lowers nothing, and finds its constants best with no call in between.
        return tf.while_loop(condition, lambda each: [body(each)[0]], [state], [shapes])[0], cast(U, ())
    specs = tf.nest.map_structure(lambda value, shape: tf.TensorSpec(shape, value.dtype), state, shapes)
    step = tf.function(body, autograph=False).get_concrete_function(specs)
    _, outputs_like = step.structured_outputs
    if is_converting():
        return _loop_without_arrays(condition, step, state, shapes)

    stands_alone = calls_what_is_never_inlined(step)
    # A tokenizer's body is quick to trace again, which saves a level of nesting: see `branch`.
    traced_body = body if stands_alone and not step.variables else step

    def turn(state: T, number: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[T, tf.Tensor, list[tf.TensorArray]]:
        state, outputs = traced_body(state)
        arrays = [array.write(number, each) for array, each in zip(arrays, tf.nest.flatten(outputs), strict=True)]
        return state, number + 1, arrays

    def run() -> tuple[T, U]:
        arrays = [
            tf.TensorArray(each.dtype, 0, dynamic_size=True, infer_shape=False, element_shape=_with_any_length(each))
            for each in tf.nest.flatten(outputs_like)
        ]
        all_shapes = (shapes, tf.TensorShape([]), [tf.TensorShape(None)] * len(arrays))
        last, _, arrays = tf.while_loop(
            lambda state, *_: condition(state), turn, (state, tf.constant(0), arrays), all_shapes, parallel_iterations
        )
        return last, tf.nest.pack_sequence_as(outputs_like, [array.concat() for array in arrays])

    if not tf.executing_eagerly() and not stands_alone:
        return run()
    return tf.function(run, autograph=False, experimental_attributes=NOT_INLINED).get_concrete_function()()


def _loop_without_arrays(
    condition: Callable[[T], tf.Tensor], step: tf.types.experimental.ConcreteFunction, state: T, shapes: object
) -> tuple[T, U]:
    """LiteRT has no `TensorArray`. So each turn's outputs are appended to those before, after one row of zeros."""
    _, like = step.structured_outputs

    def turn(state: T, joined: U) -> tuple[T, U]:
        state, outputs = step(state)
        return state, tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), joined, outputs)

    zeros = tf.nest.map_structure(lambda each: tf.zeros([1, *each.shape[1:]], each.dtype), like)
    all_shapes = (shapes, tf.nest.map_structure(_with_any_length, like))
    last, joined = tf.while_loop(lambda state, _: condition(state), turn, (state, zeros), all_shapes)
    return last, tf.nest.map_structure(lambda each: each[1:], joined)


def _with_any_length(value: tf.Tensor) -> tf.TensorShape:
    if not value.shape.rank:
        return value.shape
    return tf.TensorShape([None, *value.shape[1:]])


def without_rare_branches(function: Callable[[], T]) -> tuple[T, tf.Tensor]:
    """`function()` in the graph being traced, as if no rare branch were taken, and whether one should be."""
    graph = tf.compat.v1.get_default_graph()
    _PASSED_OVER[graph] = passed_over = [tf.constant(False)]
    try:
        return function(), tf.reduce_any(passed_over)
    finally:
        del _PASSED_OVER[graph]


def traced(function: Callable[..., Any], *types: Nest, inline: bool = True) -> tf.types.experimental.ConcreteFunction:
    """`function` as a CPU graph of its own, which eager code and other graphs can call."""
    with tf.init_scope():
        return _function(function, inline).get_concrete_function(*types)


def _function(function: Callable[..., Any], inline: bool) -> tf.types.experimental.PolymorphicFunction:
    def on_cpu(*tensors: Nest) -> Nest:
        if not inline:
            _NEVER_INLINED.add(tf.compat.v1.get_default_graph())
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


def no_autograph(function: T) -> T:
    """Spares a public entry point, and all that it calls, from AutoGraph's slow rewriting."""
    return tf.autograph.experimental.do_not_convert(function)
