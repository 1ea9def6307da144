"""A network together with its variables: running it on a batch, freezing it, adapting it and quantizing it."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tensorpiece.common.arguments import integer
from tensorpiece.common.exporting import Destination
from tensorpiece.common.graph import checked, concat_loop
from tensorpiece.common.internals import is_compiling
from tensorpiece.common.types import Json
from tensorpiece.networks import lora
from tensorpiece.networks.blocks.base import Block, Scope
from tensorpiece.networks.blocks.context import NO_DROPOUT, NO_RECORDER, Context, DropoutFunction, Recorder
from tensorpiece.networks.blocks.layouts import Layout, Packed, Padded
from tensorpiece.networks.compiled import CompiledEncoder, chunk_sizes
from tensorpiece.networks.config import unimplemented
from tensorpiece.networks.families import compose
from tensorpiece.networks.network import Parts
from tensorpiece.networks.pooling import pool
from tensorpiece.networks.tensors import Tensor, cast
from tensorpiece.networks.weight_store import Reader, Weights

# `input_ids`, `attention_mask` and optionally `token_type_ids`, each as dense `[rows, length]` int32.
Tokens = Mapping[str, Tensor]
# Attention needs memory for the square of a row's width, so long rows go a few at a time.
POSITIONS_AT_ONCE = 2**13


class Mode(NamedTuple):
    training: bool = False
    compiled: bool = False  # The network runs under XLA, inside a graph that doesn't.
    padded: bool = False  # Computes every position, whatever the model's `padding_free`.
    is_bounded: bool = False  # The caller gives only a few rows at a time.


class Prepared(NamedTuple):
    """`[rows, length]` inputs that lie within their tables."""

    ids: Tensor
    types: Tensor
    positions: Tensor
    is_real: Tensor
    # Compiled code can't raise. There, this is NaN if an input was outside its table, and is added to the states.
    nan_if_outside: Tensor | None
    document_ids: Tensor | None  # Where a row holds several texts, as the blocks of `pack` do.


def too_long(positions: int) -> str:
    return f"A row is longer than the model's {positions} positions. Truncate it."


def _outside(rows: int) -> str:
    return f"An id is outside the embedding's {rows} rows. Use this encoder's tokenizer."


def _trains(block: Block) -> bool:
    return any(variable.trainable for variable in block.variables.values())


class Backbone:
    def __init__(
        self,
        config: Json,
        parts: Parts,
        policy: keras.DTypePolicy,
        dropout: float | None,
        padding_free: bool,
        read: Reader | None,
        owner_name: str,
    ) -> None:
        scope = Scope(policy.compute_dtype)
        self.parts = parts
        self.network = compose(scope, config, parts, dropout)
        self.weights = Weights(scope.blocks.values(), read, owner_name, name="network", dtype=policy)
        self.seeds = keras.random.SeedGenerator()
        self.padding_free = padding_free
        self.lora: lora.Lora | None = None
        self.is_int8 = False
        # Counts the changes after which a traced graph is out of date.
        self.revision = 0
        # The longest row that the compiled encoder has a shape of its own for.
        self.longest_row = 0
        self._compute_dtype = policy.compute_dtype
        self._is_converted = False
        self._compiled = functools.lru_cache(2)(self._compile)

    def dropout(self, mode: Mode) -> DropoutFunction:
        if not mode.training:
            return NO_DROPOUT
        for name, value in self.network.untrainable_settings.items():
            raise ValueError(f"{unimplemented(name, value)} It acts only in training: set it to 0 in config.json.")
        return DropoutFunction(self.seeds)

    def states(self, tokens: Tokens, mode: Mode, recorder: Recorder = NO_RECORDER) -> Tensor:
        """The last `[rows, length, width]` states. Padding has zeros."""
        if not self._is_converted or mode.compiled or recorder is not NO_RECORDER:
            return self._states(tokens, mode, recorder)

        def of_any_rows() -> Tensor:
            return self._states(tokens, mode, recorder) if mode.is_bounded else self._states_in_slices(tokens, mode)

        if not self._packs(mode):
            return of_any_rows()
        # One row with no padding has nothing to gain from the packing, which costs ONNX Runtime and LiteRT the most.
        mask = tokens["attention_mask"]
        is_one_full_row = tf.equal(tf.shape(mask)[0], 1) & (tf.size(mask) > 0) & (tf.reduce_min(mask) > 0)
        return tf.cond(is_one_full_row, lambda: self._states(tokens, mode._replace(padded=True), recorder), of_any_rows)

    def _states_in_slices(self, tokens: Tokens, mode: Mode) -> Tensor:
        """A few rows at a time, which bounds the memory of a user's model in ONNX and LiteRT."""
        shape = tf.shape(tokens["attention_mask"])
        size = tf.maximum(POSITIONS_AT_ONCE // tf.maximum(shape[1], 1), 1)

        def of_slice(start: Tensor) -> tuple[Tensor, Tensor]:
            rows = {name: values[start : start + size] for name, values in tokens.items()}
            states = self._states(rows, mode, NO_RECORDER)
            return start + size, tf.reshape(states, [-1, states.shape[-1]])

        states = concat_loop(lambda start: start < shape[0], of_slice, tf.constant(0))
        return tf.reshape(states, [shape[0], shape[1], states.shape[-1]])

    def _packs(self, mode: Mode) -> bool:
        return self.padding_free and not (mode.padded or is_compiling())

    def _states(self, tokens: Tokens, mode: Mode, recorder: Recorder) -> Tensor:
        inputs = self.prepared(tokens)
        if mode.compiled:
            return cast(self.compiled_encoder()(*inputs[:4]), self._compute_dtype)
        context = self.context(inputs, mode)
        context.recorder = recorder
        layout = context.layout
        if "inputs_embeds" in tokens:
            context.inputs_embeds = layout.flatten(tokens["inputs_embeds"])
        states = self.network.encode(layout.flatten(inputs.ids), layout.flatten(inputs.types), context)
        if inputs.nan_if_outside is not None:
            states += inputs.nan_if_outside
        return layout.unflatten(cast(states, self._compute_dtype))

    def embed(self, ids: Tensor) -> Tensor:
        """A GPU would give zeros for an id outside the table. Compiled code can't raise, and gives NaN."""
        table = self.network.embedding
        has_row = (ids >= 0) & (ids < table.rows)
        if is_compiling():
            return ops.where(ops.expand_dims(has_row, -1), table(ids), float("nan"))
        return table(checked(ids, tf.reduce_all(has_row), _outside(table.rows)))

    def pooler_output(self, states: Tensor, mask: Tensor) -> Tensor:
        assert self.network.pooler is not None
        return ops.tanh(self.network.pooler(pool("cls", states, mask)))

    def pooled(self, tokens: Tokens, mode: Mode, pooling: str) -> Tensor:
        """`[rows, width]`, as a family's head for sequences pools: see `HeadSettings`."""
        states = self.states(tokens, mode)
        mask = tokens["attention_mask"]
        if pooling == "pooler":
            return self.pooler_output(states, mask)
        if pooling == "end":
            return pool("lasttoken", states, mask * ops.cast(tokens["input_ids"] == self.network.end_token_id, "int32"))
        return pool(pooling, states, mask)

    def context(self, inputs: Prepared, mode: Mode) -> Context:
        layout: Layout
        if self._packs(mode) and inputs.document_ids is None:
            layout = Packed(inputs.is_real)
        else:
            layout = Padded(inputs.is_real, inputs.document_ids)
        return Context(layout, layout.flatten(inputs.positions), self.dropout(mode))

    def prepared(self, tokens: Tokens) -> Prepared:
        network = self.network
        is_real = tokens["attention_mask"] > 0
        positions = network.positions(tokens["input_ids"], is_real)
        documents = tokens.get("document_ids")
        if documents is not None:  # A token's position is the number of earlier tokens in its own document.
            is_same = ops.equal(ops.expand_dims(documents, 1), ops.expand_dims(documents, 2))
            positions = ops.sum(ops.tril(ops.cast(is_same, "int32"), -1), axis=2)
        ids = ops.where(is_real, tokens["input_ids"], 0)
        types = ops.where(is_real, tokens["token_type_ids"], 0) if self._has_types(tokens) else ops.zeros_like(ids)
        rows = network.embedding.rows
        type_count = max(network.token_types, 1)
        checks = {
            _outside(rows): (ids >= 0) & (ids < rows),
            f"A token type is beyond the model's {type_count}. Leave them out.": (types >= 0) & (types < type_count),
            too_long(network.max_positions): positions < network.first_position + network.max_positions,
        }
        if not is_compiling():
            ids, types, positions = (
                checked(values, tf.reduce_all(holds), problem)
                for values, (problem, holds) in zip((ids, types, positions), checks.items(), strict=True)
            )
            if self._is_converted:  # A check is dropped there unless its value is used, and some use no positions.
                ids += tf.minimum(positions, 0)
            return Prepared(ids, types, positions, is_real, None, documents)
        if (ids.shape[1] or 0) > network.max_positions:
            raise ValueError(too_long(network.max_positions))
        all_hold = ops.all(ops.stack(list(checks.values())))
        return Prepared(ids, types, positions, is_real, ops.where(all_hold, 0.0, float("nan")), documents)

    def _has_types(self, tokens: Tokens) -> bool:
        return "token_type_ids" in tokens and self.network.token_types > 0

    def compiled_encoder(self, sizes: tuple[int, ...] = (), body_only: bool = False) -> CompiledEncoder:
        return self._compiled(self.revision, sizes, body_only)

    def _compile(self, revision: int, sizes: tuple[int, ...], body_only: bool) -> CompiledEncoder:
        return CompiledEncoder(self.network, list(sizes) or chunk_sizes(self.longest_row), body_only)

    def freeze(self, count: int) -> None:
        """Freezes the embeddings and the first layers, and thaws the other layers. Under LoRA only adapters thaw."""
        self.require_floats("freeze")
        names = [layer.name for layer in self.network.body.layers]
        if integer("n", count, least=0) > len(names):
            raise ValueError(f"Can't freeze {count} layers: this encoder has {len(names)}.")
        if set(names[:count]) & set(names[count:]):
            raise ValueError(
                f"Can't freeze {count} layers: they share weights with later ones. Freeze 0 or {len(names)}."
            )
        is_frozen = {"embeddings": True, "final_norm": count == len(names)}
        is_frozen |= {name: number < count for number, name in enumerate(names)}
        for block in self.weights.blocks:
            for prefix, frozen in is_frozen.items():
                if f"{block.name}.".startswith(f"{prefix}."):
                    for key, variable in block.variables.items():
                        variable.trainable = not frozen and (self.lora is None or lora.is_adapter(key))

    def enable_lora(self, rank: int, alpha: float | None, targets: Iterable[str] | str | None) -> None:
        self.require_floats("enable_lora")
        if self.lora is not None:
            raise ValueError("LoRA is enabled already. To start anew, call `save_pretrained` and load that folder.")
        settings = lora.plan(self.weights, self.network.weight_map, rank, alpha, targets)
        frozen_blocks = [block for block in self.weights.blocks if not _trains(block)]
        for variable in self.weights.weights:
            variable.trainable = False
        self.attach_lora(settings)
        for block in frozen_blocks:
            for variable in block.variables.values():
                variable.trainable = False

    def attach_lora(self, settings: lora.Lora) -> None:
        lora.attach(self.weights, self.network.weight_map, settings)
        self.lora = settings
        self.revision += 1

    @contextlib.contextmanager
    def exported_to(self, destination: Destination) -> Iterator[None]:
        """Within this context LoRA is merged, and in ONNX and LiteRT a single row skips the packing."""
        if destination.is_converted and self._compute_dtype != "float32":
            destination.require_default(f"a model in {self._compute_dtype}")
        if self.lora is None and not destination.is_converted:  # The usual traces will do.
            yield
            return
        self.revision += 1
        self._is_converted = destination.is_converted
        try:
            with self.weights.with_lora_merged():
                yield
        finally:
            self._is_converted = False
            self.revision += 1

    def to_int8(self) -> None:
        if self.is_int8:
            raise ValueError("This model is in int8 already.")
        if self._compute_dtype != "float32" or keras.backend.backend() != "tensorflow":
            raise ValueError('int8 needs Keras\'s TensorFlow backend, and a model loaded with `dtype="float32"`.')
        # Tables of positions and distances are small, and each of their errors would reach every token.
        small_tables = ("position", "token_type", "relative_bias", "distance")
        self.weights.to_int8(block for block in self.weights.blocks if not block.name.endswith(small_tables))
        for variable in self.weights.weights:
            variable.trainable = False
        self.lora = None
        self.is_int8 = True
        self.revision += 1

    def set_trainable(self, trainable: bool) -> None:
        """For all weights, whatever was frozen before. Under LoRA only adapters thaw, and in int8 nothing does."""
        for block in self.weights.blocks:
            for key, variable in block.variables.items():
                can_train = lora.is_adapter(key) or (self.lora is None and not self.is_int8)
                variable.trainable = trainable and can_train

    def require_floats(self, method_name: str) -> None:
        if self.is_int8:
            raise ValueError(
                f"`{method_name}` needs float weights, and this model was quantized to int8. Call it on the model as "
                "it was before `quantize`, and quantize afterwards."
            )

    def checkpoint_weights(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each weight by its name in a checkpoint, as PyTorch lays it out."""
        for block, key, value in self.weights.values():
            yield from self.network.weight_map.written(block, key, value)

    def settings(self) -> dict[str, Any]:
        lora_settings = None if self.lora is None else self.lora._asdict()
        return {"lora": lora_settings, "int8": self.is_int8, "frozen": self.weights.frozen()}
