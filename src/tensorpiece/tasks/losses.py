"""Fits the loss that a user names to a model that gives logits, and the targets to that loss."""

import enum
import inspect
from collections.abc import Callable
from typing import TypeAlias

import keras

from tensorpiece.model.objective import is_from_keras
from tensorpiece.networks.tensors import Tensor

_ON_LOGITS = {
    "binary_crossentropy": keras.losses.BinaryCrossentropy,
    "binary_focal_crossentropy": keras.losses.BinaryFocalCrossentropy,
    "categorical_crossentropy": keras.losses.CategoricalCrossentropy,
    "categorical_focal_crossentropy": keras.losses.CategoricalFocalCrossentropy,
    "sparse_categorical_crossentropy": keras.losses.SparseCategoricalCrossentropy,
}
# These take probabilities, and have no `from_logits`.
_ON_PROBABILITIES = ("kl_divergence", "dice", "tversky", "categorical_generalized_cross_entropy")

LossLike: TypeAlias = str | keras.Loss | Callable[..., Tensor] | None


class OutputKind(enum.Enum):
    """What a model's last axis holds."""

    CLASSES = "a choice of one class"
    MULTI_LABEL = "a logit for each label on its own"
    NUMBERS = "numbers"


def resolved(loss: LossLike, default: keras.Loss, outputs: OutputKind) -> LossLike:
    """A loss that takes logits for probabilities would train on nonsense. A named one is mended, another refused."""
    if loss is None:
        return default
    if isinstance(loss, list | tuple | dict):
        losses = keras.tree.flatten(loss)
        if len(losses) != 1:
            raise ValueError(f"This model has one output, and takes one loss. Received: {loss}")
        return resolved(losses[0], default, outputs)
    if isinstance(loss, str):
        if loss.lower() in ("ce", "crossentropy") and outputs is not OutputKind.NUMBERS:
            return default
        loss = keras.losses.get(loss)
        if isinstance(loss, keras.Loss):
            loss = getattr(loss, "fn", loss)
    if inspect.isclass(loss):
        loss = loss()
    if is_from_keras(loss) and (kind := _ON_LOGITS.get(_function_name(loss))) and not isinstance(loss, keras.Loss):
        loss = default if isinstance(default, kind) else kind(from_logits=True)
    if isinstance(loss, keras.Loss) and loss.get_config().get("from_logits") is False:
        raise ValueError(f"This model gives logits. Make the loss with `{type(loss).__name__}(from_logits=True)`.")
    name = _function_name(loss) if is_from_keras(loss) else ""
    if name in _ON_PROBABILITIES and outputs is not OutputKind.NUMBERS:
        raise ValueError(f"This model gives logits, and the loss {name} takes probabilities. Use a cross-entropy.")
    if "categorical" in name and outputs is not OutputKind.CLASSES:
        raise ValueError(f"The loss {name} is for a choice of one class, and this model gives {outputs.value}.")
    return loss


def _function_name(loss: LossLike) -> str:
    return getattr(getattr(loss, "fn", loss), "__name__", "")


def is_sparse(loss: LossLike) -> bool:
    return isinstance(loss, keras.losses.SparseCategoricalCrossentropy)


def smoothing_of(loss: LossLike) -> float:
    return loss.get_config().get("label_smoothing", 0) if isinstance(loss, keras.Loss) else 0
