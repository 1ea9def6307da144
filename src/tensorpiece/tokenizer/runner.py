"""Runs a spec. Each kind of eager call is traced once."""

import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tensorpiece.common.columns import Column
from tensorpiece.common.graph import checked, traced, without_rare_branches
from tensorpiece.common.types import Nest
from tensorpiece.tokenizer import shapes
from tensorpiece.tokenizer.encoding import Outputs, encode
from tensorpiece.tokenizer.options import IGNORED_LABEL, NO_PAD_TOKEN, Options, require_pad_token
from tensorpiece.tokenizer.portable.tokenizer import PortableTokenizer
from tensorpiece.tokenizer.spec import Spec
from tensorpiece.tokenizer.text.batch_tokenizer import BatchTokenizer, RoutingTokenizer
from tensorpiece.tokenizer.text.decoding import Decoding
from tensorpiece.tokenizer.text.sharding import SMALL_BATCH_BYTES
from tensorpiece.tokenizer.token_table import TokenTable


class Runner:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.text = RoutingTokenizer(spec)
        self._traces: dict[object, Callable[..., Nest]] = {}
        self._fast_traces: dict[object, Callable[..., Nest]] = {}
        self._tracing = threading.RLock()

    def encode(self, options: Options, inputs: dict[str, Column]) -> Outputs:
        """The outputs for `text`, and for `text_pair` and `text_target` if `inputs` has them."""
        static_shapes = self.output_shapes(options, inputs)
        lengths = [options.max_length or 0, options.max_target_length or options.max_length or 0]
        settings = (_any_length(options), tuple(inputs))
        outputs = self._run(self._encode, settings, *inputs.values(), tf.constant(lengths))
        if not tf.executing_eagerly():
            for name, output in outputs.items():
                if not isinstance(output, tf.RaggedTensor):
                    output.set_shape(static_shapes[name])
        return {name: outputs[name] for name in static_shapes}

    def output_shapes(self, options: Options, inputs: dict[str, Column]) -> dict[str, tf.TensorShape]:
        """Raises if the options, the tokenizer and the inputs don't go together."""
        options.check(self.spec, pair="text_pair" in inputs, target="text_target" in inputs)
        static_shapes = shapes.output_shapes(options, inputs)
        if options.padding and (static_shapes["input_ids"].rank or 0) > 1:
            require_pad_token(self.spec)
        return static_shapes

    def decode(self, ids: tf.Tensor | tf.RaggedTensor, skip_special_tokens: bool) -> tf.Tensor:
        texts = self._run(self._decode, (skip_special_tokens,), ids)
        if ids.shape.rank:
            texts.set_shape(ids.shape[:-1])
        return texts

    @functools.cached_property
    def portable(self) -> PortableTokenizer:
        return PortableTokenizer(self.spec)

    @functools.cached_property
    def token_table(self) -> TokenTable:
        return TokenTable(self.spec)

    @functools.cached_property
    def _decoder(self) -> Decoding:
        return Decoding(self.spec)

    def _run(self, method: Callable[..., Nest], settings: tuple[Any, ...], *tensors: Column) -> Nest:
        if not tf.executing_eagerly():
            # In the caller's own graph, to save a level of nesting: see `graph.branch`.
            with self._tracing, tf.device("CPU"):
                return method(*settings, *tensors)
        types = tuple(map(shapes.signature, tensors))
        key = (method.__name__, settings, types)
        if key not in self._traces and method == self._encode:
            outputs = self._try_fast_path(settings, types, tensors)
            if outputs is not None:
                return outputs
        return self._trace(self._traces, key, functools.partial(method, *settings), types)(*tensors)

    def _try_fast_path(
        self, settings: tuple[Any, ...], types: tuple[tf.TypeSpec, ...], tensors: tuple[Column, ...]
    ) -> Outputs | None:
        """Traces the fast path first, and the code for large batches and rare texts when a batch needs it."""
        options = settings[0]
        size = sum(
            int(tf.strings.length(getattr(texts, "flat_values", texts)).numpy().view("u4").sum())
            for texts in tensors[:-1]
        )
        if size > min(SMALL_BATCH_BYTES, options.max_text_bytes, options.max_batch_bytes):
            return None

        def encode(*tensors: Column) -> tuple[Outputs, tf.Tensor]:
            return without_rare_branches(
                lambda: self._encode(*settings, *tensors, text=BatchTokenizer(self.text.pipeline))
            )

        try:
            outputs, is_rare = self._trace(self._fast_traces, (settings, types), encode, types)(*tensors)
        except tf.errors.InvalidArgumentError:  # It may come from tokens that a rare branch would have mended.
            return None
        return None if is_rare.numpy() else outputs

    def _trace(
        self,
        traces: dict[object, Callable[..., Nest]],
        key: object,
        function: Callable[..., Nest],
        types: tuple[tf.TypeSpec, ...],
    ) -> Callable[..., Nest]:
        if key not in traces:
            with self._tracing:
                if key not in traces:
                    traces[key] = traced(function, *types)
        return traces[key]

    def _encode(
        self, options: Options, names: tuple[str, ...], *tensors: Column, text: BatchTokenizer | None = None
    ) -> Outputs:
        text = text or self.text
        *values, lengths = tensors
        first, batch_shape = shapes.flatten_texts(values[0], options.is_split_into_words)
        if options.padding and "pad" not in self.spec.roles:  # The rank may be known only now.
            batch_shape = checked(batch_shape, tf.size(batch_shape) < 1, NO_PAD_TOKEN)
        flat = {"text": first}
        for name, value in zip(names[1:], values[1:], strict=True):
            as_words = options.is_split_into_words and name != "text_target"
            flat[name] = shapes.matching(name, *shapes.flatten_texts(value, as_words), batch_shape)
        targets = flat.pop("text_target", None)
        outputs = encode(self.spec, text, options, lengths[0], list(flat.values()))
        if options.return_overflowing_tokens:
            return outputs
        if targets:
            encoded = encode(self.spec, text, options.for_targets(), lengths[1], [targets], IGNORED_LABEL)
            outputs["labels"] = encoded["input_ids"]
        rank = shapes.output_shapes(options, dict(zip(names, values, strict=True)))["input_ids"].rank
        return {name: shapes.unflatten(rows, batch_shape, rank and rank - 1) for name, rows in outputs.items()}

    def _decode(self, skip_special_tokens: bool, ids: Column) -> tf.Tensor:
        if not isinstance(ids, tf.RaggedTensor):
            # A lone id is a row of one.
            ids = tf.reshape(ids, tf.concat([[1], tf.shape(ids)], 0)[tf.minimum(tf.rank(ids), 1) :])
        values, splits, batch_shape = shapes.flatten_rows(ids)
        return tf.reshape(self._decoder(values, splits, skip_special_tokens), batch_shape)


@functools.lru_cache(maxsize=256)
def _any_length(options: Options) -> Options:
    """Lengths reach a trace as tensors, so only their presence tells traces apart."""
    return dataclasses.replace(
        options, max_length=options.max_length and 1, max_target_length=options.max_target_length and 1
    )


# A runner holds its spec, so the id is not reused while the entry lasts.
_RUNNERS: weakref.WeakValueDictionary[int, Runner] = weakref.WeakValueDictionary()


def runner_for(spec: Spec) -> Runner:
    """Layers with one spec share one set of kernel buffers and traces, for as long as any of them lives."""
    return _RUNNERS.get(id(spec)) or _RUNNERS.setdefault(id(spec), Runner(spec))
