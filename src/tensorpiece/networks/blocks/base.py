"""How a block declares its weights. `networks.weight_store` makes the variables afterwards."""

from dataclasses import dataclass, field
from typing import NamedTuple

import keras


class Declared(NamedTuple):
    shape: tuple[int, ...]
    fill: float | None = None  # The value of a new weight. None draws it at random.
    trainable: bool = True


@dataclass(frozen=True)
class Scope:
    """A place in a network: `scope / "mlp" / "up"` names the block "mlp.up".

    These names are the stored format. The order in which blocks are made is too, since for a user's own model Keras
    stores an optimizer's slots by position.
    """

    compute_dtype: str
    name: str = ""
    blocks: dict[str, "Block"] = field(default_factory=dict)  # Shared by all scopes of one network.

    def __truediv__(self, part: str | int) -> "Scope":
        name = f"{self.name}.{part}" if self.name else str(part)
        return Scope(self.compute_dtype, name, self.blocks)

    @property
    def exact_dtype(self) -> str:
        """The type of sums, norms and softmax, which would overflow or blur in 16 bits."""
        return "float64" if self.compute_dtype == "float64" else "float32"


class Block:
    """Anything that holds weights. It is no Keras layer, whose `__call__` would take longer than many blocks do."""

    def __init__(self, scope: Scope, **declared: Declared) -> None:
        self.name = scope.name
        self.compute_dtype = scope.compute_dtype
        self.exact_dtype = scope.exact_dtype
        self.declared = declared
        self.variables: dict[str, keras.Variable] = {}
        scope.blocks[scope.name] = self
