"""One head, which each family configures for each task."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tensorpiece.networks.blocks.activations import ACTIVATIONS
from tensorpiece.networks.blocks.base import Block, Scope
from tensorpiece.networks.blocks.context import DropoutFunction
from tensorpiece.networks.blocks.embedding import Embedding
from tensorpiece.networks.blocks.linear import Bias, Linear
from tensorpiece.networks.blocks.norms import LayerNorm
from tensorpiece.networks.tensors import Tensor, cast
from tensorpiece.networks.weight_map import WeightMap

# The tasks, by what follows "For" in the names of transformers' classes.
SEQUENCE = "SequenceClassification"
TOKEN = "TokenClassification"
ANSWER = "QuestionAnswering"
MASKED = "MaskedLM"
GENERATION = "Generation"


@dataclass(frozen=True)
class HeadSettings:
    """Pooling, dropout, a dense layer with its activation and norm, dropout, and the output layer.

    All but the last are optional. A string is the name of that module in a checkpoint.
    """

    output: str
    dropout: float = 0.0
    pooling: str | None = None  # "cls", "mean", "pooler" or "end", which is the last end token.
    early_dropout: float = 0.0
    dense: str | None = None
    dense_bias: bool = True
    activation: str = "linear"
    norm: str | None = None
    norm_epsilon: float = 1e-12
    norm_bias: bool = True
    # The rest is for heads that score the vocabulary.
    output_bias: str | None = None
    trains_output_bias: bool = True
    output_scale: float = 1.0

    def modules(self) -> list[str]:
        return [name for name in (self.dense, self.norm, self.output, self.output_bias) if name]

    def weight_map(self, scores_vocabulary: bool) -> WeightMap:
        modules = {"dense": self.dense, "norm": self.norm, "output": self.output, "output_bias": self.output_bias}
        # A bias that is tied to the output layer's may be stored under either name.
        other_names: dict[str, tuple[str, ...]] = {}
        if scores_vocabulary and self.output_bias != self.output:
            other_names[f"{self.output_bias}.bias"] = (f"{self.output}.bias",)
        return WeightMap({f"head.{ours}": theirs for ours, theirs in modules.items() if theirs}, other_names)


class Head:
    """Scores `outputs` labels. If that is None it scores the vocabulary, by `embedding` if it is `tied` to it."""

    def __init__(
        self, scope: Scope, settings: HeadSettings, width: int, outputs: int | None, embedding: Embedding, tied: bool
    ) -> None:
        self.settings = settings
        self._scores_vocabulary = outputs is None
        self._tied = tied
        self._exact_dtype = scope.exact_dtype
        self._dense = self._norm = self._bias = None
        inner_width = width if outputs else embedding.width
        if settings.dense:
            self._dense = Linear(scope / "dense", width, inner_width, settings.dense_bias)
        if settings.norm:
            self._norm = LayerNorm(scope / "norm", inner_width, settings.norm_epsilon, settings.norm_bias)
        self._output: Callable[[Tensor], Tensor]
        if outputs:
            self._output = Linear(scope / "output", inner_width, outputs)
        elif tied:
            self._output = embedding.scores
        else:
            self._output = Linear(scope / "output", inner_width, embedding.rows, bias=False)
        if settings.output_bias and not outputs:
            self._bias = Bias(scope / "output_bias", embedding.rows, settings.trains_output_bias)

    def checkpoint_weights(self, values: Iterable[tuple[Block, str, np.ndarray]]) -> Iterator[tuple[str, np.ndarray]]:
        """The head's weights by their names in a checkpoint, as PyTorch lays them out."""
        weight_map = self.settings.weight_map(self._scores_vocabulary)
        for block, key, value in values:
            for name, part in weight_map.written(block, key, value):
                yield name, part
                if not self._tied:  # transformers then doesn't tie the output layer's bias to the head's either.
                    yield from ((other, part) for other in weight_map.other_names_of(name))

    def __call__(self, states: Tensor, dropout: DropoutFunction) -> Tensor:
        """`[..., width]` -> `[..., outputs]` logits, in 32 bits."""
        states = dropout(states, self.settings.early_dropout)
        if self._dense is not None:
            states = ACTIVATIONS[self.settings.activation](self._dense(states))
        if self._norm is not None:
            states = self._norm(states)
        states = dropout(states, self.settings.dropout)
        if self.settings.output_scale != 1:
            states *= self.settings.output_scale
        logits = cast(self._output(states), self._exact_dtype)
        return logits if self._bias is None else self._bias(logits)
