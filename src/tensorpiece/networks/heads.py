"""One head, which each family configures for each task."""

from typing import Any

from keras import ops

from tensorpiece.networks.parts import ACTIVATIONS, Dense, Dropout, Part, Table, cast
from tensorpiece.networks.settings import HeadSettings, Settings
from tensorpiece.networks.source import Source
from tensorpiece.networks.transformer import norm


class Head(Part):
    """With `outputs` of None it scores each token of the vocabulary, by an embedding that its caller owns."""

    def __init__(
        self,
        source: Source,
        network: Settings,
        settings: HeadSettings,
        outputs: int | None,
        vocabulary: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.settings, width = settings, network.width
        self.dense = self.norm = self.scorer = self.token_bias = None
        if settings.dense:
            self.dense = self.part(Dense, "dense", source, [settings.dense], width, width, settings.dense_bias)
        if settings.norm:
            self.norm = self.part(norm, "norm", source, network, settings.norm)
        if outputs is not None:
            self.scorer = self.part(Dense, "scorer", source, [settings.output], width, outputs, True)
        elif settings.output_bias:
            stored_name = f"{settings.output}.bias"
            self.token_bias = self.part(Table, "token_bias", source, stored_name, (network.vocabulary,), vocabulary)
        self.dropout = self.part(Dropout, "dropout")

    def apply(self, states: Any, training: bool | None, embedding: Any = None) -> Any:
        """Logits, in 32 bits."""
        states = self.dropout.apply(states, self.settings.early_dropout, training)
        if self.dense is not None:
            states = ACTIVATIONS[self.settings.activation](self.dense.apply(states))
        if self.norm is not None:
            states = self.norm.apply(states)
        states = self.dropout.apply(states, self.settings.dropout, training)
        if self.scorer is not None:
            return cast(self.scorer.apply(states), self.exact_dtype)
        products = ops.matmul(cast(states, self.compute_dtype), ops.transpose(cast(embedding, self.compute_dtype)))
        logits = cast(products, self.exact_dtype)
        return logits if self.token_bias is None else logits + cast(self.token_bias.table, self.exact_dtype)
