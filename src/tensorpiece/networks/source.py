"""Where a network's weights come from when it is made."""

from collections.abc import Collection, Sequence

import keras
import numpy as np

from tensorpiece.loading.weights import StoredWeights

_NEW_WEIGHTS_SPREAD = 0.02
# Of two weights that are one, a file may have only the other name.
_TIED = {
    "word_embeddings.weight": ("lm_head.decoder.weight", "cls.predictions.decoder.weight", "vocab_projector.weight"),
    "tok_embeddings.weight": ("decoder.weight",),
    "lm_head.bias": ("lm_head.decoder.bias",),
    "cls.predictions.bias": ("cls.predictions.decoder.bias",),
}


class Source:
    """Gives each weight as it is asked for, so that the checkpoint is never in memory beside the network.

    Args:
        stored: The checkpoint's weights. Without them all are zeros, for Keras to restore.
        may_be_new: Prefixes of the names that are drawn afresh if the checkpoint lacks them.
        replaced: Prefixes of the names that are drawn afresh in any case.
    """

    def __init__(
        self, stored: StoredWeights | None = None, may_be_new: Collection[str] = (), replaced: Collection[str] = ()
    ) -> None:
        self.stored, self._may_be_new, self._replaced = stored, tuple(may_be_new), tuple(replaced)
        self.new: list[str] = []
        self._problems: list[str] = []
        self._asked: set[str] = set()

    def read(self, name: str, shape: Sequence[int], if_new: float | None = None) -> np.ndarray:
        """The weight as PyTorch lays it out. A new one is filled with `if_new`, or else random."""
        if self.stored is None:
            return np.zeros(shape, np.float32)
        twins = (twin for ending, twins in _TIED.items() if name.endswith(ending) for twin in twins)
        name = next((known for known in (name, *twins) if known in self.stored), name)
        found = self.stored.shapes.get(name)
        self._asked.add(name)
        if name.startswith(self._replaced) or (found is None and name.startswith(self._may_be_new)):
            self.new.append(name)
            return random_weights(shape) if if_new is None else np.full(shape, if_new, np.float32)
        if found != tuple(shape):
            self._problems.append(f"{name} is " + (f"{found}, not {tuple(shape)}" if found else "missing"))
        elif (value := self.stored[name]).dtype.kind in "iub":
            self._problems.append(f"{name} holds {value.dtype}, not floats")
        else:
            return value
        return np.zeros(shape, np.float32)

    def check(self, checkpoint_name: str, layer_name: str) -> None:
        """Raises if a weight was missing or misshapen, or if one of a layer was left over, as heads may be."""
        layers = layer_name.partition("{")[0]
        self._problems += [
            f"{name} has no place" for name in self.stored or () if name.startswith(layers) and name not in self._asked
        ]
        if self._problems:
            shown = "; ".join(self._problems[:20]) + (
                f"; and {len(self._problems) - 20} more" * (len(self._problems) > 20)
            )
            raise ValueError(f"The weights of {checkpoint_name} don't fit its config.json: {shown}.")


def random_weights(shape: Sequence[int]) -> np.ndarray:
    return keras.ops.convert_to_numpy(
        keras.initializers.RandomNormal(stddev=_NEW_WEIGHTS_SPREAD)(tuple(shape), "float32")
    )
