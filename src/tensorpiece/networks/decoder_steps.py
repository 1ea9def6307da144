"""Runs a network's decoder: on whole targets for training, and one token at a time for generation."""

import tensorflow as tf
from keras import ops

from tensorpiece.common.internals import is_compiling
from tensorpiece.networks.backbone import Backbone, Mode, Tokens
from tensorpiece.networks.blocks.cache import Cache, KeyValues
from tensorpiece.networks.blocks.context import Context
from tensorpiece.networks.blocks.layouts import Continued, Padded, key_mask
from tensorpiece.networks.compiled import CompiledEncoder
from tensorpiece.networks.tensors import Tensor, cast


class DecoderSteps:
    def __init__(self, backbone: Backbone) -> None:
        assert backbone.network.decoder is not None
        self._backbone = backbone
        self._network = backbone.network
        self._stack = backbone.network.decoder
        self.width = backbone.network.width
        self.has_encoder = self._stack is not self._network.body

    def states(self, tokens: Tokens, mode: Mode) -> Tensor:
        """`[rows, length, width]` for the decoder's inputs. With an encoder, those are `decoder_input_ids`."""
        if not self.has_encoder:
            return self._backbone.states(tokens, mode)
        is_real_source = tokens["attention_mask"] > 0
        memory = self._memory(self.encode(tokens, mode), is_real_source)
        own = {"input_ids": tokens["decoder_input_ids"], "attention_mask": tokens["decoder_attention_mask"]}
        inputs = self._backbone.prepared(own)
        layout = Padded(inputs.is_real)
        context = Context(
            layout, layout.flatten(inputs.positions), self._backbone.dropout(mode), [key_mask(is_real_source)]
        )
        states = self._stack(layout.flatten(inputs.ids), None, context, [[each] for each in memory])
        return layout.unflatten(states if inputs.nan_if_outside is None else states + inputs.nan_if_outside)

    def encode(self, tokens: Tokens, mode: Mode, chunk_sizes: tuple[int, ...] = ()) -> Tensor:
        """The encoder's `[rows, length, width]` states. It computes no padding."""
        inputs = self._backbone.prepared(tokens)
        if mode.compiled:
            return self.compiled_encoder(chunk_sizes)(*inputs[:4])
        context = self._backbone.context(inputs, mode)
        states = self._network.body(context.layout.flatten(inputs.ids), None, context)
        return context.layout.unflatten(states if inputs.nan_if_outside is None else states + inputs.nan_if_outside)

    def compiled_encoder(self, chunk_sizes: tuple[int, ...]) -> CompiledEncoder:
        return self._backbone.compiled_encoder(chunk_sizes, body_only=True)

    def _memory(self, states: Tensor, is_real: Tensor) -> tuple[KeyValues, ...]:
        flat = ops.reshape(states, (-1, self._network.width))
        return tuple(only_group for (only_group,) in self._stack.memory(flat, Padded(is_real)))

    def empty_layers(self, rows: tf.Tensor) -> tuple[KeyValues, ...]:
        """Self-attention's keys and values before the first column."""
        layers = []
        for layer in self._stack.layers:
            heads = layer.attention.heads
            nothing = tf.zeros([rows, heads.keys, 0, heads.size], layer.attention.qkv.compute_dtype)
            layers.append(KeyValues(nothing, nothing))
        return tuple(layers)

    def cache(self, layers: tuple[KeyValues, ...], starts: tf.Tensor, source: tuple[tf.Tensor, ...]) -> Cache:
        """`source` has any encoder's states, and which of them are real."""
        if not source:
            return Cache(layers, starts)
        states, is_real = source
        return Cache(layers, starts, self._memory(states, is_real), (key_mask(is_real),))

    def step(self, ids: tf.Tensor, cache: Cache, index: tf.Tensor) -> tuple[tf.Tensor, Cache]:
        """`[rows, length]` ids from the column `index` on -> their flat states, and the cache with them."""
        length = ids.shape[1] or tf.shape(ids)[1]
        key_count = tf.shape(cache.layers[0].keys)[2] if is_compiling() else index + length
        layout = Continued(tf.range(key_count) >= cache.starts[:, None], index, length)
        # Padding has no position, and a row that has ended may run past the last. Nothing reads their states.
        positions = tf.clip_by_value(
            index + tf.range(length) - cache.starts[:, None], 0, self._network.max_positions - 1
        )
        context = Context(layout, layout.flatten(positions), memory_masks=list(cache.memory_mask))
        states, layers = self._stack.step(layout.flatten(ids), context, cache.memory, cache.layers, index)
        return cast(states, self._network.embedding.exact_dtype), cache._replace(layers=layers)
