"""The optimizer for fine-tuning, and `create_optimizer`."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.common.arguments import integer
from tensorpiece.common.internals import adam_slots
from tensorpiece.networks.tensors import Tensor

DEFAULT = "auto"
FINE_TUNING_RATE = 5e-5
_RATE_FROM_SCRATCH = 1e-3
_NORM_VARIABLES = ("scale", "gamma", "beta")


@keras.saving.register_keras_serializable(package="tensorpiece")
class AdamW(keras.optimizers.AdamW):
    """AdamW that doesn't decay norms and biases, also after a reload. Keras's own forgets what was excluded.

    `include_in_weight_decay` has regexes for the paths of those that decay all the same.
    """

    def __init__(self, *args: Any, include_in_weight_decay: Sequence[str] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._included = tuple(include_in_weight_decay or ())
        self._users_exclusions: Any = ((), None)

    def exclude_from_weight_decay(
        self, var_list: Iterable[keras.Variable] | None = None, var_names: Sequence[str] | None = None
    ) -> None:
        super().exclude_from_weight_decay(var_list, var_names)
        self._users_exclusions = (tuple(id(variable) for variable in var_list or ()), var_names)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if not self.built:
            excluded_ids, names = self._users_exclusions
            excluded = [
                variable for variable in variables if id(variable) in excluded_ids or not self._decays(variable)
            ]
            super().exclude_from_weight_decay(excluded, names)
        super().build(variables)

    def update_step(self, gradient: Tensor, variable: tf.Variable, learning_rate: Tensor) -> None:
        """Keras's step in one op of TensorFlow's, which reads each weight once and is quicker to trace."""
        is_plain = isinstance(gradient, tf.Tensor) and isinstance(variable, tf.Variable) and not self.amsgrad
        if not is_plain or variable.dtype != tf.float32 or tf.distribute.has_strategy():
            super().update_step(gradient, variable, learning_rate)
            return
        momentum, velocity = adam_slots(self, variable)
        step = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=momentum.handle,
            v=velocity.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=tf.cast(learning_rate, tf.float32),
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.cast(gradient, tf.float32),
        )

    def _decays(self, variable: keras.Variable) -> bool:
        path = getattr(variable, "path", variable.name)
        owner, _, name = path.rpartition("/")
        layer_name = owner.rpartition("/")[2]
        is_norm = name in _NORM_VARIABLES or layer_name.endswith("norm")
        if is_norm:
            path += " LayerNorm layer_norm"  # The names by which transformers' users know them.
        if any(re.search(pattern, path) for pattern in self._included):
            return True
        return not (is_norm or "bias" in name or layer_name.endswith("bias"))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"include_in_weight_decay": list(self._included)}


@keras.saving.register_keras_serializable(package="tensorpiece")
class WarmUpThenDecay(keras.optimizers.schedules.LearningRateSchedule):
    """Rises in a line from 0 to `peak`, and then falls to `end` at `total_steps`, as a polynomial of this `power`."""

    def __init__(self, peak: float, end: float, warmup_steps: float, total_steps: int, power: float) -> None:
        self._config = {
            "peak": peak,
            "end": end,
            "warmup_steps": warmup_steps,
            "total_steps": total_steps,
            "power": power,
        }
        self._decay = keras.optimizers.schedules.PolynomialDecay(peak, max(total_steps - warmup_steps, 1), end, power)

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        warmup_steps = self._config["warmup_steps"]
        rising = self._config["peak"] * step / max(warmup_steps, 1)
        return ops.where(step < warmup_steps, rising, self._decay(ops.maximum(step - warmup_steps, 0)))

    def get_config(self) -> dict[str, Any]:
        return dict(self._config)


def create_optimizer(
    init_lr: float,
    num_train_steps: int,
    num_warmup_steps: int,
    min_lr_ratio: float = 0.0,
    adam_beta1: float = 0.9,
    adam_beta2: float = 0.999,
    adam_epsilon: float = 1e-8,
    adam_clipnorm: float | None = None,
    adam_global_clipnorm: float | None = None,
    weight_decay_rate: float = 0.0,
    power: float = 1.0,
    include_in_weight_decay: Sequence[str] | None = None,
) -> tuple[keras.Optimizer, keras.optimizers.schedules.LearningRateSchedule]:
    """Makes AdamW and its schedule, from the arguments of `create_optimizer` in transformers 4.

    Args:
        init_lr: The highest rate. The warm-up rises to it in a line.
        num_train_steps: All steps, with those of the warm-up.
        num_warmup_steps: The steps of the warm-up.
        min_lr_ratio: The rate at the last step, as a share of `init_lr`.
        adam_beta1: Adam's `beta_1`.
        adam_beta2: Adam's `beta_2`.
        adam_epsilon: Adam's `epsilon`.
        adam_clipnorm: Clips each gradient to this norm.
        adam_global_clipnorm: Clips all gradients together to this norm.
        weight_decay_rate: The weight decay. Norms and biases don't decay.
        power: The power of the polynomial by which the rate falls after the warm-up.
        include_in_weight_decay: Regexes for the paths of norms and biases that decay all the same.

    Returns:
        The optimizer, and its schedule.

    Examples:
        >>> optimizer, schedule = tp.create_optimizer(1e-4, num_train_steps=100, num_warmup_steps=20)
        >>> [round(float(schedule(step)), 6) for step in (10, 20, 60)]
        [5e-05, 0.0001, 5e-05]
    """
    # Steps are often computed, as in `0.1 * steps`, and transformers took any number.
    total = integer("num_train_steps", int(num_train_steps))
    if not 0 <= num_warmup_steps <= total:
        raise ValueError(f"`num_warmup_steps` must be from 0 to `num_train_steps`. Received: {num_warmup_steps}")
    if isinstance(include_in_weight_decay, str):
        include_in_weight_decay = [include_in_weight_decay]
    schedule = WarmUpThenDecay(
        float(init_lr), float(init_lr * min_lr_ratio), float(num_warmup_steps), total, float(power)
    )
    optimizer = AdamW(
        schedule,
        weight_decay=weight_decay_rate,
        beta_1=adam_beta1,
        beta_2=adam_beta2,
        epsilon=adam_epsilon,
        clipnorm=adam_clipnorm,
        global_clipnorm=adam_global_clipnorm,
        include_in_weight_decay=include_in_weight_decay,
    )
    return optimizer, schedule


def resolved(optimizer: str | keras.Optimizer | None, rate: float | None) -> keras.Optimizer | None:
    """The optimizer that `compile` was given. The default and a named one get `rate`, or with None Keras's."""
    if not isinstance(optimizer, str):
        return optimizer
    if optimizer == DEFAULT:
        return AdamW(rate or _RATE_FROM_SCRATCH, weight_decay=0.01, epsilon=1e-8, global_clipnorm=1.0)
    named = keras.optimizers.get(optimizer)
    if rate is not None:
        named.learning_rate = rate
    return named
