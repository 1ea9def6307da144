"""What every family is to the rest of the package."""

from collections.abc import Container, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

from keras import ops

from tensorpiece.common.types import Json
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.blocks.context import Context
from tensorpiece.networks.blocks.embedding import Embedding
from tensorpiece.networks.blocks.layers import Stack
from tensorpiece.networks.blocks.linear import Linear
from tensorpiece.networks.config import Config
from tensorpiece.networks.heads import HeadSettings
from tensorpiece.networks.tensors import Tensor
from tensorpiece.networks.weight_map import WeightMap

NO_LIMIT = 2**30


class Parts(NamedTuple):
    """Which optional parts a network is made with."""

    vocabulary: int = 0  # The rows that the embedding needs for added tokens, if that is more than the config's.
    pooler: bool = False
    decoder: bool = False  # For a family whose encoder is of use alone.


class Network:
    """A family's constructor composes blocks, and sets the attributes below. It makes no variable and reads no file."""

    config_class: ClassVar[type[Config]]
    class_name: ClassVar[str]  # In transformers, less "Model" or "For...".
    prefix: ClassVar[str]  # Stands before the network's names, in a checkpoint with a head.
    # The classes of transformers whose names aren't the usual ones, by task. "" is for no task.
    architectures: ClassVar[Mapping[str, str]] = {}
    # The special tokens that transformers' config has by default, for a family that generates.
    generation_defaults: ClassVar[Mapping[str, int]] = {}

    weight_map: WeightMap
    body: Stack  # The encoder. In a family that has only a decoder, that decoder.
    width: int
    max_positions: int  # The longest row.
    heads: dict[str, HeadSettings]  # By task.
    decoder: Stack | None = None
    pooler: Linear | None = None
    first_position: int = 0
    # The longest row that the checkpoint is meant for, where its positions have no limit.
    usual_length: int | None = None
    end_token_id: int | None = None  # For heads that pool the last end token.
    # Settings of the config that act only in training, and aren't implemented.
    untrainable_settings: Mapping[str, Any] = MappingProxyType({})
    config: Config

    def __init__(self, scope: Scope, config: Any, parts: Parts) -> None:
        raise NotImplementedError

    @property
    def embedding(self) -> Embedding:
        return self.body.embeddings.word

    @property
    def token_types(self) -> int:
        table = self.body.embeddings.token_type
        return 0 if table is None else table.rows

    @property
    def last_stack(self) -> Stack:
        """The stack whose states `encode` gives."""
        return self.body

    def positions(self, ids: Tensor, is_real: Tensor) -> Tensor:
        """`[rows, length]`. They count from each row's first real token, so padding on the left changes nothing."""
        has_begun = ops.cumsum(ops.cast(is_real, "int32"), axis=1) > 0
        return ops.where(is_real, ops.cumsum(ops.cast(has_begun, "int32"), axis=1) - 1, 0)

    def encode(self, ids: Tensor, types: Tensor, context: Context) -> Tensor:
        """`[tokens]` ids -> the last hidden states that `AutoModel` gives, as `[tokens, width]`."""
        return self.body(ids, types, context)

    def tensorflow_settings(self, config: Json, stored: Container[str]) -> Json:
        """The settings that transformers' TensorFlow class used in place of those in `config`.

        `stored` has the names of the weights that it wrote.
        """
        return {}

    def is_tied(self, is_stored_apart: bool) -> bool:
        """Whether the output layer is the embedding. As in transformers, one that is stored apart never is."""
        return self.config.tie_word_embeddings and not is_stored_apart

    def untied_settings(self) -> Json:
        """What config.json must say for an output layer that isn't the embedding."""
        return {"tie_word_embeddings": False}

    def architecture(self, task: str) -> str:
        usual = f"For{task}" if task else "Model"
        return self.class_name + self.architectures.get(task, usual)
