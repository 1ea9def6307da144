"""Fits the loss that a user names to a model that gives logits, and the targets to that loss."""

import enum
import inspect
from typing import Any

import keras
from keras import ops

from tensorpiece.model.steps import is_from_keras
from tensorpiece.networks.tensors import Tensor
from tensorpiece.tokenizer.options import IGNORED_LABEL

_ON_LOGITS = {
    "binary_crossentropy": keras.losses.BinaryCrossentropy,
    "binary_focal_crossentropy": keras.losses.BinaryFocalCrossentropy,
    "categorical_crossentropy": keras.losses.CategoricalCrossentropy,
    "categorical_focal_crossentropy": keras.losses.CategoricalFocalCrossentropy,
    "sparse_categorical_crossentropy": keras.losses.SparseCategoricalCrossentropy,
}
# These take probabilities, and have no `from_logits`.
_ON_PROBABILITIES = ("kl_divergence", "dice", "tversky", "categorical_generalized_cross_entropy")


class OutputKind(enum.Enum):
    """What a model's last axis holds."""

    CLASSES = "a choice of one class"
    MULTI_LABEL = "a logit for each label on its own"
    NUMBERS = "numbers"


def resolved(loss: Any, default: keras.Loss, outputs: OutputKind) -> Any:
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


def _function_name(loss: Any) -> str:
    return getattr(getattr(loss, "fn", loss), "__name__", "")


def is_sparse(loss: Any) -> bool:
    return isinstance(loss, keras.losses.SparseCategoricalCrossentropy)


def smoothing_of(loss: Any) -> float:
    return loss.get_config().get("label_smoothing", 0) if isinstance(loss, keras.Loss) else 0


def fitted_targets(loss: Any, targets: Tensor, logits: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Class ids as one of Keras's losses needs them: one-hot unless it is sparse, and with no weight on -100.

    A loss of the user's own gets the ids as they are.
    """
    are_ids = keras.backend.is_int_dtype(targets.dtype)
    if (
        not are_ids
        or not is_from_keras(loss)
        or (is_sparse(loss) and loss.get_config()["ignore_class"] == IGNORED_LABEL)
    ):
        return targets, weights
    counts = ops.cast(ops.not_equal(targets, IGNORED_LABEL), logits.dtype)
    if getattr(loss, "reduction", "mean") in ("mean", "sum_over_batch_size"):
        # Keras divides by the number of all labels, and the mean should be over those that count.
        counts *= ops.divide_no_nan(ops.cast(ops.size(counts), counts.dtype), ops.sum(counts))
    targets = ops.maximum(targets, 0)
    if not is_sparse(loss):
        targets = ops.one_hot(targets, ops.shape(logits)[-1])
    return targets, counts if weights is None else counts * ops.cast(weights, counts.dtype)


def target_count(loss: Any, targets: Tensor, weights: Tensor | None) -> Tensor:
    """How many terms the loss is the mean of: the class ids that aren't -100, or else the rows."""
    if not keras.backend.is_int_dtype(targets.dtype):
        targets = ops.zeros(ops.shape(targets)[:1], "int32")
    counts = ops.cast(ops.not_equal(targets, IGNORED_LABEL), "float32")
    if weights is not None and getattr(loss, "reduction", None) == "mean_with_sample_weight":
        counts *= ops.cast(weights, "float32")
    return ops.sum(counts)
