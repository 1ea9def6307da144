"""Makes the gradient of several replicas, or of several accumulated steps, that of one large batch.

Keras averages the batches' mean losses. That is another loss where the batches have unequal numbers of labels.
"""

from typing import TypeVar

import keras
import tensorflow as tf

from tensorpiece.common.internals import accumulated_gradients

T = TypeVar("T")
NO_COUNT = -1.0
Gradients = list[tf.Tensor | tf.IndexedSlices | None]


def replica_context() -> tf.distribute.ReplicaContext | None:
    """The context of this replica's step, if there are others."""
    context = tf.distribute.get_replica_context()
    return context if context is not None and context.num_replicas_in_sync > 1 else None


def mean_of_replicas(count: tf.Tensor) -> tf.Tensor:
    context = replica_context()
    return count if context is None else context.all_reduce("MEAN", count)


def for_clipping(optimizer: keras.Optimizer, gradients: Gradients) -> Gradients:
    """Keras clips each replica's gradient, and then adds them up. So the first gets their sum, and the others 0."""
    context = replica_context()
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if context is None or not (inner.clipnorm or inner.global_clipnorm or inner.clipvalue):
        return gradients
    sums = iter(context.all_reduce("SUM", [tf.convert_to_tensor(each) for each in gradients if each is not None]))
    is_first = tf.equal(context.replica_id_in_sync_group, 0)
    return [None if each is None else next(sums) * tf.cast(is_first, each.dtype) for each in gradients]


def for_accumulation(
    optimizer: keras.Optimizer, gradients: Gradients, weights: list[keras.Variable], count: tf.Tensor, seen: tf.Variable
) -> Gradients:
    """What to add to the optimizer's sums, so that after `n` steps they are `n` times the mean over all labels.

    `seen` counts the labels since the last update. After steps with 1 and 9 labels and the gradients `a` and `b`, the
    sum should be `2 * (a + 9 * b) / 10`. It holds `a`, so the second step adds `1.8 * b - 0.8 * a`.
    """
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if not inner.gradient_accumulation_steps:
        return gradients
    steps, sums = accumulated_gradients(inner, weights)
    steps = tf.cast(steps, tf.float32)
    # After a reload between two updates, the earlier steps count as much as this one.
    before = tf.where(tf.equal(seen, NO_COUNT) | (steps < 1), steps * count, seen)
    total = seen.assign(before + count)
    new_share = tf.math.divide_no_nan((steps + 1) * count, total)
    old_share = optimizer.scale_loss(tf.math.divide_no_nan((steps + 1) * before, steps * total) - 1)
    return [
        None
        if gradient is None
        else tf.cast(new_share, old.dtype) * tf.convert_to_tensor(gradient) + tf.cast(old_share, old.dtype) * old
        for gradient, old in zip(gradients, sums, strict=True)
    ]


def of_all_replicas(nest: T) -> T:
    """The whole batch, of which this replica has some rows. Each row's gradient flows back to its replica."""
    context = replica_context()
    if context is None:
        return nest
    # One at a time, since TensorFlow can't take the gradient of integers and floats that were gathered together.
    return tf.nest.map_structure(
        lambda each: None if each is None else tf.ensure_shape(context.all_gather(each, 0), [None, *each.shape[1:]]),
        nest,
    )


def has_several_workers(strategy: tf.distribute.Strategy) -> bool:
    is_collective = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    return is_collective and strategy.num_replicas_in_sync > len(strategy.extended.worker_devices)
