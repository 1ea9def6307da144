"""One transformer encoder, which each family configures."""

import functools
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from tensorpiece.networks.layouts import Layout
from tensorpiece.networks.parts import ACTIVATIONS, Dense, Dropout, Norm, Part, Table, cast
from tensorpiece.networks.settings import Settings
from tensorpiece.networks.source import Source

_UNSEEN = -1e9
_FARTHEST_BUCKET = 128


class Context(NamedTuple):
    """What a block needs besides its states."""

    layout: Layout
    biases: list[Any]  # For each group of rows, what is added to its attention scores.
    rotation: tuple[Any, Any] | None
    training: bool | None


class Embeddings(Part):
    def __init__(self, source: Source, settings: Settings, vocabulary: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        width = settings.width

        def table(name: str, stored_name: str, rows: int, columns: int = width, grown: int = 0) -> Any:
            return self.part(Table, name, source, f"{stored_name}.weight", (rows, columns), grown) if rows else None

        self._pad_id, self._pad_position = settings.pad_id, settings.pad_position
        skipped = 0 if settings.pad_position is None else settings.pad_position + 1
        self.words = table("words", settings.names.words, settings.vocabulary, grown=vocabulary)
        self.positions = table(
            "positions", "embeddings.position_embeddings", (settings.positions + skipped) * settings.has_position_table
        )
        self.types = table("types", "embeddings.token_type_embeddings", settings.token_types)
        self.distances = table(
            "distances", "encoder.relative_attention_bias", settings.relative_buckets, settings.attention_heads
        )
        self.norm = self.part(norm, "norm", source, settings, settings.names.embedding_norm)

    def apply(self, ids: Any, positions: Any, types: Any) -> Any:
        states = self.words.apply(ids, self._pad_id)
        if self.types is not None:
            states += self.types.apply(types)
        if self.positions is not None:
            states += self.positions.apply(positions, self._pad_position)
        return self.norm.apply(states)


class Block(Part):
    def __init__(self, source: Source, settings: Settings, number: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._settings, names, width = settings, settings.names, settings.width
        prefix = names.layer.format(number)

        def dense(name: str, stored: tuple[str, ...], inputs: int, outputs: int, bias: bool) -> Dense:
            return self.part(Dense, name, source, [prefix + part for part in stored], inputs, outputs, bias)

        bias, inner = settings.attention_bias, settings.inner_width
        self.projections = dense("projections", names.projections, width, 3 * width, bias)
        self.attention_output = dense("attention_output", (names.attention_output,), width, width, bias)
        self.attention_norm = None
        if number or not settings.norms_first:  # The embeddings have just been through one.
            self.attention_norm = self.part(norm, "attention_norm", source, settings, prefix + names.attention_norm)
        bias = settings.feed_forward_bias
        self.expansion = dense("expansion", (names.expansion,), width, inner * (1 + settings.is_gated), bias)
        self.contraction = dense("contraction", (names.contraction,), inner, width, bias)
        self.feed_forward_norm = self.part(
            norm, "feed_forward_norm", source, settings, prefix + names.feed_forward_norm
        )
        self.dropout = self.part(Dropout, "dropout")

    def apply(self, states: Any, context: Context) -> Any:
        for step, step_norm in ((self._attend, self.attention_norm), (self._feed_forward, self.feed_forward_norm)):
            normalized = step_norm.apply if step_norm else ACTIVATIONS["linear"]
            if self._settings.norms_first:
                states = states + cast(step(normalized(states), context), self.exact_dtype)
            else:
                states = normalized(states + cast(step(states, context), self.exact_dtype))
        return states

    def _attend(self, states: Any, context: Context) -> Any:
        settings, size = self._settings, self._settings.width // self._settings.attention_heads
        projected = ops.reshape(self.projections.apply(states), (-1, 3, settings.attention_heads, size))
        if context.rotation is not None:
            cosines, sines = context.rotation
            first, second = ops.split(projected, 2, axis=-1)
            projected = projected * cosines + ops.concatenate([second, first], axis=-1) * sines
        attended = []
        for (queries, keys, values), bias in zip(context.layout.to_heads(projected), context.biases, strict=True):
            scores = cast(ops.matmul(queries * size**-0.5, ops.swapaxes(keys, -1, -2)), self.exact_dtype)
            shares = cast(ops.softmax(scores + bias), self.compute_dtype)
            attended.append(
                ops.matmul(self.dropout.apply(shares, settings.attention_dropout, context.training), values)
            )
        output = self.attention_output.apply(context.layout.from_heads(attended))
        return self.dropout.apply(output, settings.attention_output_dropout, context.training)

    def _feed_forward(self, states: Any, context: Context) -> Any:
        settings, activate, inner = self._settings, ACTIVATIONS[self._settings.activation], self.expansion.apply(states)
        if settings.is_gated:
            inner, gates = ops.split(inner, 2, axis=-1)
            inner = activate(inner) * gates
        else:
            inner = activate(inner)
        output = self.contraction.apply(self.dropout.apply(inner, settings.inner_dropout, context.training))
        return self.dropout.apply(output, settings.output_dropout, context.training)


class Transformer(Part):
    """`vocabulary` is the rows that the embedding must have, if that is more than the checkpoint's."""

    def __init__(self, source: Source, settings: Settings, vocabulary: int, pooler: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings, width = settings, settings.width
        # The largest weight goes first, while there is room for its copy.
        self.embeddings = self.part(Embeddings, "embeddings", source, settings, vocabulary)
        self.blocks = [self.part(Block, f"block_{n}", source, settings, n) for n in range(settings.layers)]
        self.final_norm = (
            self.part(norm, "final_norm", source, settings, "final_norm") if settings.norms_first else None
        )
        self.pooler = self.part(Dense, "pooler", source, ["pooler.dense"], width, width, True) if pooler else None
        self.dropout = self.part(Dropout, "dropout")

    def positions(self, ids: Any, is_real: Any) -> Any:
        """Counted from each row's first real token, so that padding on the left changes nothing."""
        if self.settings.pad_position is None:
            has_begun = ops.cumsum(ops.cast(is_real, "int32"), axis=1) > 0
            return ops.where(is_real, ops.cumsum(ops.cast(has_begun, "int32"), axis=1) - 1, 0)
        counts = ops.cast(ops.logical_and(is_real, ops.not_equal(ids, self.settings.pad_position)), "int32")
        return ops.cumsum(counts, axis=1) * counts + self.settings.pad_position

    def apply(self, layout: Layout, ids: Any, positions: Any, types: Any, training: bool | None) -> list[Any]:
        """The flat states after the embeddings, and after each block."""
        ids, positions, types = map(layout.flatten, (ids, positions, types))
        settings = self.settings
        states = [
            self.dropout.apply(self.embeddings.apply(ids, positions, types), settings.embedding_dropout, training)
        ]
        biases = functools.cache(lambda window: [self._bias(mask, window) for mask in layout.masks])
        rotation = functools.cache(lambda base: self._rotation(positions, base))
        for number, block in enumerate(self.blocks):
            turned = rotation(settings.rotary_bases[number]) if settings.rotary_bases else None
            context = Context(layout, biases(settings.windows[number] if settings.windows else None), turned, training)
            states.append(block.apply(states[-1], context))
        return states if self.final_norm is None else [*states[:-1], self.final_norm.apply(states[-1])]

    def pool(self, first_states: Any) -> Any:
        return ops.tanh(self.pooler.apply(first_states))  # type: ignore[union-attr]

    def _bias(self, is_real: Any, window: int | None) -> Any:
        is_seen, columns = (
            ops.expand_dims(ops.expand_dims(is_real, 1), 1),
            ops.arange(ops.shape(is_real)[1], dtype="int32"),
        )
        distances = columns - ops.expand_dims(columns, 1)
        if window is not None:
            is_seen = ops.logical_and(is_seen, ops.abs(distances) <= window)
        bias = (1 - ops.cast(is_seen, self.exact_dtype)) * _UNSEEN
        if self.embeddings.distances is None:
            return bias
        buckets = ops.take(_buckets(), ops.clip(distances, -_FARTHEST_BUCKET, _FARTHEST_BUCKET) + _FARTHEST_BUCKET)
        return bias + ops.transpose(self.embeddings.distances.apply(buckets), (2, 0, 1))

    def _rotation(self, positions: Any, base: float) -> tuple[Any, Any]:
        """`[tokens, 3, 1, size]` factors for a vector and for its swapped halves. Values don't turn."""
        size = self.settings.width // self.settings.attention_heads
        rates = np.float32(1) / np.float32(base) ** (np.arange(0, size, 2, dtype=np.float32) / np.float32(size))
        angles = ops.reshape(ops.cast(positions, "float32"), (-1, 1, 1, 1)) * (
            np.array([1, 1, 0], "f")[:, None, None] * rates
        )
        cosines, sines = ops.cos(angles), ops.sin(angles)
        factors = ops.concatenate([cosines, cosines], axis=-1), ops.concatenate([-sines, sines], axis=-1)
        return cast(factors[0], self.compute_dtype), cast(factors[1], self.compute_dtype)


def norm(source: Source, settings: Settings, stored_name: str, **kwargs: Any) -> Norm:
    return Norm(source, stored_name, settings.width, settings.epsilon, settings.norm_bias, **kwargs)


def _buckets() -> np.ndarray:
    """MPNet's bucket for each distance from -128 to 128: one each up to 8, and then two for each doubling."""
    distances = np.arange(-_FARTHEST_BUCKET, _FARTHEST_BUCKET + 1)
    far = 8 + np.searchsorted([128, 256, 512, 1024, 2048, 4096, 8192], distances**2, side="right")
    return (np.where(abs(distances) < 8, abs(distances), far) + 16 * (distances > 0)).astype(np.int32)
