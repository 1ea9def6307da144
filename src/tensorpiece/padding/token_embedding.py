"""The `TokenEmbedding` layer."""

from collections.abc import Mapping
from typing import Any, Self

import keras
import tensorflow as tf
from keras import ops

from tensorpiece.common import internals
from tensorpiece.common.arguments import integer, optional_integer
from tensorpiece.common.features import as_column
from tensorpiece.common.graph import checked, no_autograph
from tensorpiece.common.layer import VersionedLayer
from tensorpiece.common.types import NumberLike
from tensorpiece.encoder.inputs import dense_tokens
from tensorpiece.networks.tensors import Tensor
from tensorpiece.padding.masks import zeroed
from tensorpiece.tokenizer.spec_layer import SpecLayer


@keras.saving.register_keras_serializable(package="tensorpiece")
class TokenEmbedding(VersionedLayer):
    """Turns a tokenizer's output into vectors that are zero at padding and carry a Keras mask.

    The mask is the tokenizer's `attention_mask`, so it is right for any pad id.

    Args:
        input_dim: The number of ids, which is `tokenizer.vocab_size`.
        output_dim: The width of a vector.
        max_positions: Adds a learned vector for each position, up to this many. Positions count only real tokens, so
            the padding may be on either side.
        embeddings_initializer: How the tokens' vectors start, as in Keras's `Embedding`. It isn't used for positions.
        weights: The tokens' vectors, as an `[input_dim, output_dim]` matrix or a list of that one matrix.
        **kwargs: Keras's arguments for a layer, such as `name`. `trainable=False` freezes the positions too.

    Examples:
        >>> tokens = {"input_ids": [[7, 4, 1]], "attention_mask": [[1, 1, 0]]}
        >>> tp.TokenEmbedding(10, 2)(tokens).numpy()[0, 2].tolist()
        [0.0, 0.0]
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        max_positions: int | None = None,
        *,
        embeddings_initializer: str | keras.Initializer = "uniform",
        weights: NumberLike | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_dim = integer("input_dim", input_dim)
        self.output_dim = integer("output_dim", output_dim)
        self.max_positions = optional_integer("max_positions", max_positions)
        self.supports_jit = True
        self._is_from_config = False
        start = {"embeddings_initializer": embeddings_initializer, "weights": weights}
        self.token_embedding = self._table("tokens", self.input_dim, **start)
        if self.max_positions is not None:
            self.position_embedding = self._table("positions", self.max_positions)

    def _table(self, name: str, rows: int, **start: Any) -> keras.layers.Embedding:
        name = f"{self.name}_{name}"
        table = keras.layers.Embedding(rows, self.output_dim, dtype=self.dtype_policy, name=name, **start)
        table.build()
        table.trainable = self.trainable
        return table

    @no_autograph
    def __call__(self, tokens: Mapping[str, Any], **kwargs: Any) -> Tensor:
        """Embeds the tokens.

        Args:
            tokens: A dict with `input_ids` and `attention_mask`, each `[..., length]`. Ragged ids need no mask, and are
                padded on the right.
            **kwargs: Keras's arguments for a call.

        Returns:
            `[..., length, output_dim]` vectors.

        Raises:
            ValueError: If a model is being made, and the tokens come from a tokenizer with more ids than `input_dim`.
            tf.errors.InvalidArgumentError: If an id has no vector, or a row has more than `max_positions` tokens. XLA
                can't raise, so there such tokens get NaN.
        """
        if not isinstance(tokens, Mapping) or "input_ids" not in tokens:
            received = f"the keys {list(tokens)}" if isinstance(tokens, Mapping) else type(tokens).__name__
            raise TypeError(
                f"A TokenEmbedding takes a tokenizer's whole dict, with `input_ids` and `attention_mask`. Received "
                f"{received}. Call a tokenizer first, and make it without `output=`."
            )
        tokens = {name: tokens[name] for name in ("input_ids", "attention_mask") if name in tokens}
        tokens = {name: each if hasattr(each, "shape") else as_column(name, each) for name, each in tokens.items()}
        ids = tokens["input_ids"]
        if "attention_mask" not in tokens and not (isinstance(ids, tf.RaggedTensor) or getattr(ids, "ragged", False)):
            raise ValueError(
                "A TokenEmbedding needs `attention_mask` to know the padding. Make the tokenizer with "
                "`return_attention_mask=True`."
            )
        # A stored model must load even if its table is too small, since it works on the ids that the table has.
        if isinstance(ids, keras.KerasTensor) and not self._is_from_config:
            self._require_rows_for(ids)
        kwargs.pop("mask", None)  # `keras.Sequential` passes on the masks of the ids, which have none.
        return super().__call__(tokens, **kwargs)

    def _require_rows_for(self, ids: keras.KerasTensor) -> None:
        try:
            source = internals.producer_of(ids)
        except AttributeError:  # Keras traces a subclass on tensors that no layer has made.
            return
        if isinstance(source, SpecLayer) and source.vocab_size > self.input_dim:
            raise ValueError(
                f"{source.name!r} has a `vocab_size` of {source.vocab_size}, and {self.name!r} has vectors for only "
                f"{self.input_dim} ids. Make it as `TokenEmbedding(tokenizer.vocab_size, {self.output_dim})`."
            )

    @no_autograph
    def call(self, tokens: Mapping[str, Tensor]) -> Tensor:
        """Keras runs this in a call, once the arguments are tensors."""
        tokens = dense_tokens(tokens, None)
        mask = ops.not_equal(tokens["attention_mask"], 0)
        problem = (
            f"An id is outside the {self.input_dim} rows of {self.name!r}, which needs its tokenizer's `vocab_size`. "
            "Pass that as `input_dim`."
        )
        vectors = _looked_up(self.token_embedding, zeroed(tokens["input_ids"], mask), problem)  # A pad id needs no row.
        if self.max_positions is not None:
            # The mask 0 0 1 1 1 gives the positions 0 0 0 1 2.
            vectors += self._position_vectors(zeroed(ops.cumsum(ops.cast(mask, "int32"), axis=-1) - 1, mask))
        vectors = zeroed(vectors, mask)
        internals.set_keras_mask(vectors, mask)
        return vectors

    def _position_vectors(self, positions: Tensor) -> Tensor:
        problem = (
            f"A text has more tokens than the `max_positions={self.max_positions}` of {self.name!r}. Raise that, or "
            f"make the tokenizer with `max_length={self.max_positions}`."
        )
        return _looked_up(self.position_embedding, positions, problem)

    def compute_output_spec(self, tokens: Mapping[str, keras.KerasTensor]) -> keras.KerasTensor:
        """Gives the outputs' shapes and types, for a Functional model."""
        return keras.KerasTensor((*tokens["input_ids"].shape, self.output_dim), self.compute_dtype)

    def compute_mask(self, tokens: Mapping[str, Tensor], previous_mask: None = None) -> Tensor | None:
        """For the making of a Functional model. On values, `call` has set the mask."""
        if "attention_mask" not in tokens or getattr(tokens["attention_mask"], "ragged", False):
            return None
        return ops.not_equal(tokens["attention_mask"], 0)

    def _settings(self) -> dict[str, Any]:
        sizes = {"input_dim": self.input_dim, "output_dim": self.output_dim, "max_positions": self.max_positions}
        initializer = keras.initializers.serialize(self.token_embedding.embeddings_initializer)
        return sizes | {"embeddings_initializer": initializer}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        layer = cls(**settings)
        layer._is_from_config = True
        return layer


def _looked_up(table: keras.layers.Embedding, rows: Tensor, problem: str) -> Tensor:
    """For a row that the table lacks, Keras's lookup gives zeros on a GPU, and another row's vector under XLA."""
    is_known = (rows >= 0) & (rows < table.input_dim)
    if internals.is_compiling():  # XLA drops assertions.
        return ops.where(ops.expand_dims(is_known, -1), table(rows), float("nan"))
    return table(checked(rows, tf.reduce_all(is_known), problem))
