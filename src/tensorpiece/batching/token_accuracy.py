"""The `TokenAccuracy` metric."""

from typing import Any

import keras
from keras import ops

from tensorpiece.common.arguments import integer
from tensorpiece.common.internals import mark_higher_as_better
from tensorpiece.common.types import AnyTensor
from tensorpiece.tokenizer.options import IGNORED_LABEL


@keras.saving.register_keras_serializable(package="tensorpiece")
class TokenAccuracy(keras.metrics.Mean):
    """Sparse categorical accuracy over the labels that aren't -100. Keras's own counts those as wrong.

    In a plain `keras.Model`, use it beside `keras.losses.SparseCategoricalCrossentropy(ignore_class=-100)`.

    Args:
        ignore_class: The label that doesn't count.
        name: The metric's name in the logs.
        dtype: The type of the result.

    Examples:
        >>> float(tp.TokenAccuracy()([[1, 0, -100]], [[[0.0, 1.0], [0.0, 1.0], [1.0, 0.0]]]))
        0.5
    """

    def __init__(self, ignore_class: int = IGNORED_LABEL, name: str = "accuracy", dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self._ignore_class = integer("ignore_class", ignore_class, least=None)
        mark_higher_as_better(self)

    def update_state(self, y_true: AnyTensor, y_pred: AnyTensor, sample_weight: AnyTensor | None = None) -> None:
        """As Keras's, for `[...]` labels and `[..., classes]` scores."""
        y_true = ops.convert_to_tensor(y_true)
        y_pred = ops.convert_to_tensor(y_pred)
        if len(y_true.shape) == len(y_pred.shape) and y_true.shape[-1] not in (None, 1):  # One-hot or soft labels.
            y_true = ops.argmax(y_true, axis=-1)
        predicted = ops.argmax(y_pred, axis=-1)
        labels = ops.reshape(ops.cast(y_true, predicted.dtype), ops.shape(predicted))
        weights = ops.cast(ops.not_equal(labels, self._ignore_class), self.dtype)
        if sample_weight is not None:
            sample_weight = ops.cast(sample_weight, self.dtype)
            while len(sample_weight.shape) < len(weights.shape):
                sample_weight = ops.expand_dims(sample_weight, -1)
            weights *= sample_weight
        # Given rows, Keras would average each row first, and a token would count for less in a wider batch.
        super().update_state(ops.reshape(ops.equal(labels, predicted), (-1,)), ops.reshape(weights, (-1,)))

    def get_config(self) -> dict[str, Any]:
        """Gives the config from which `from_config` makes the same object."""
        return super().get_config() | {"ignore_class": self._ignore_class}
