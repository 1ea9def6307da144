"""The graph from strings to answers, which `infer` runs and `export` writes."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tensorpiece.common import exporting
from tensorpiece.common.graph import checked
from tensorpiece.common.rows import Rows, flatten
from tensorpiece.encoder.layer import Encoder, backbone_of
from tensorpiece.networks.backbone import Mode, Tokens
from tensorpiece.tasks.infer_inputs import InferInputs
from tensorpiece.tasks.inference import Answers, Served, in_batches, run_by_length
from tensorpiece.tokenizer.portable.text_bytes import TextBytes
from tensorpiece.tokenizer.spec_layer import definition_of
from tensorpiece.tokenizer.text.routing import Limits, within_limits
from tensorpiece.tokenizer.warmup import warmup_requests

# Each trace holds a copy of the network's graph.
_MOST_TRACES = 8
NAN_PROBLEM = "The model's outputs are NaN. Its weights are broken, or they overflow float16. Load it again in float32."

# Scalars hold for all rows. A vector has one entry for all rows, or one for each.
Settings = Mapping[str, tf.Tensor | np.ndarray | np.generic | str]
Static = TypeVar("Static", bound=Hashable)


class Request(NamedTuple, Generic[Static]):
    """What a serving graph is asked for."""

    inputs: tuple[str, ...]  # Their names in the signature.
    jit_compile: bool
    static: Static  # The task's setting that shapes the graph, such as `top_k`. Each new value is traced.
    takes_words: bool = False
    fills: tuple[tuple[str, int], ...] = ()  # What pads the outputs that aren't padded with 0 or "".
    is_portable: bool = False  # `serve` then gets `TextBytes` in place of strings.
    is_converted: bool = False  # The answers must then be numbers.

    @property
    def specs(self) -> list[tf.TensorSpec]:
        return [tf.TensorSpec([None, None] if self.takes_words else [None], tf.string, name) for name in self.inputs]


# The request, the inputs by name, and the settings as tensors -> the answers.
Serve = Callable[[Request, dict[str, tf.Tensor], dict[str, tf.Tensor]], Served]


class Server:
    """Runs a model's `serve` on any number of texts, and keeps its latest traces."""

    def __init__(self, serve: Serve, encoder: Encoder) -> None:
        self._serve = serve
        self._encoder = encoder
        self._backbone = backbone_of(encoder)
        self._tokenizer = encoder.tokenizer
        options = definition_of(self._tokenizer).options
        self._limits = Limits(options.max_text_bytes, options.max_batch_bytes)
        self._traced = functools.lru_cache(_MOST_TRACES)(self._trace)

    def infer(self, request: Request, texts: InferInputs, batch_size: int, settings: Settings | None = None) -> Answers:
        """NumPy arrays, or in a graph tensors."""
        columns = list(texts.columns.values())
        if tf.executing_eagerly():
            tensors = _as_tensors(settings or {})
            serve = self._function(request, tensors)
            answers = run_by_length(
                lambda batch, rows: serve(batch, tensors | {"rows": tf.constant(rows, tf.int32)}),
                columns,
                batch_size,
                dict(request.fills),
            )
        else:
            dense = [each.to_tensor() if isinstance(each, tf.RaggedTensor) else each for each in columns]
            answers = self.in_graph(request, dense, settings or {})
        return {name: values[0] for name, values in answers.items()} if texts.is_single else answers

    def in_graph(self, request: Request, inputs: Sequence[tf.Tensor], settings: Settings) -> Served:
        count = tf.shape(inputs[0])[0]
        if len(inputs) > 1:
            count = checked(count, tf.equal(count, tf.shape(inputs[1])[0]), _unequal_problem(request))
        tensors = _as_tensors(settings) | {"rows": tf.range(count)}
        return self._function(request, tensors)(list(inputs), tensors)

    def export(
        self,
        destination: exporting.Destination,
        request: Request,
        settings: Settings | None = None,
        other_signatures: Callable[[Request, exporting.Signature], dict[str, exporting.Signature]] | None = None,
        metadata: Mapping[str, str] | None = None,
        cuts_long_texts: bool | None = None,
    ) -> None:
        """Writes a graph in which the settings are constants. `other_signatures` is given the default one."""
        request = request._replace(is_portable=destination.is_portable, is_converted=destination.is_converted)
        with self._encoder._exported_to(destination):
            if destination.is_converted:
                exporting.write(destination, self._on_bytes(destination, request), metadata=metadata)
                return
            warmup = warmup_requests(self._tokenizer, request.specs, cuts_long_texts=cuts_long_texts)
            default = exporting.Signature(
                lambda *inputs: self.in_graph(request, inputs, settings or {}), request.specs, warmup
            )
            others = {}
            if other_signatures is not None:
                others = other_signatures(request, default)
            elif request.jit_compile:
                encoder = self._backbone.compiled_encoder()
                others["compile"] = compiling([[size] for size in encoder.sizes], encoder.run_on_zeros)
            exporting.write(destination, default, others, metadata)

    def _on_bytes(self, destination: exporting.Destination, request: Request) -> exporting.Signature:
        def serve(*inputs: tf.Tensor) -> Served:
            data = [tf.cast(each, tf.int32) for each in inputs]
            if len(data) > 1:
                is_paired = tf.equal(tf.shape(data[0])[0], tf.shape(data[1])[0])
                data = [checked(each, is_paired, _unequal_problem(request)) for each in data]
            return self._serve(request, dict(zip(request.inputs, map(TextBytes, data), strict=True)), {})

        return exporting.Signature(serve, list(map(destination.text_spec, request.inputs)), [])

    def _function(self, request: Request, settings: Mapping[str, tf.Tensor]) -> Callable[..., Served]:
        """It takes a list of inputs, and the settings with `rows`."""
        specs = {name: tf.TensorSpec([None] * value.shape.rank, value.dtype) for name, value in settings.items()}
        specs["rows"] = tf.TensorSpec([None], tf.int32)
        return self._traced(request, tuple(sorted(specs.items())), self._backbone.revision)

    def _trace(
        self, request: Request, specs: tuple[tuple[str, tf.TensorSpec], ...], revision: int
    ) -> Callable[..., Served]:
        def serve(inputs: list[tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
            row_of = functools.partial(tf.gather, tf.pad(settings["rows"], [[0, 1]]))
            allowed = [within_limits(self._limits, _whole_texts(texts), row_of) for texts in inputs]
            with tf.control_dependencies(allowed):
                inputs = [tf.identity(texts) for texts in inputs]
            if request.is_portable:
                inputs = list(map(TextBytes, inputs))
            return self._serve(request, dict(zip(request.inputs, inputs, strict=True)), settings)

        with tf.init_scope():
            return tf.function(serve, autograph=False).get_concrete_function(request.specs, dict(specs))


def network_outputs(run: Callable[[Tokens, Mode], tf.Tensor], tokens: Tokens, request: Request) -> tf.Tensor:
    """For a model's `serve`: runs its network on any number of ragged or dense rows."""
    _, splits = flatten(tokens["input_ids"])
    rows = Rows({name: flatten(values)[0] for name, values in tokens.items()}, splits)
    return in_batches(lambda batch: float_outputs(run, batch, request), rows)


def float_outputs(run: Callable[[Tokens, Mode], tf.Tensor], batch: Tokens, request: Request) -> tf.Tensor:
    """The network's outputs for one padded batch, as float32 that isn't NaN."""
    return without_nan(tf.cast(run(batch, Mode(compiled=request.jit_compile, is_bounded=True)), tf.float32))


def without_nan(outputs: tf.Tensor) -> tf.Tensor:
    return checked(outputs, ~tf.reduce_any(tf.math.is_nan(outputs)), NAN_PROBLEM)


def compiling(shapes: Sequence[Sequence[int]], run: Callable[..., tf.Tensor]) -> exporting.Signature:
    """A signature for the warm-up alone. Given the number of a shape, it has XLA compile `run` for that."""

    def compile_shape(shape_number: tf.Tensor) -> Served:
        output = run(*tf.unstack(tf.gather(shapes, shape_number[0])))
        return {"size": tf.fill(tf.shape(shape_number), tf.size(output))}

    warmup = [{"shape_number": np.array([number], np.int32)} for number in range(len(shapes))]
    return exporting.Signature(compile_shape, [tf.TensorSpec([None], tf.int32, "shape_number")], warmup)


def _unequal_problem(request: Request) -> str:
    return f"{' and '.join(request.inputs)} must be equally many."


def _as_tensors(settings: Settings) -> dict[str, tf.Tensor]:
    return {name: tf.convert_to_tensor(value) for name, value in settings.items()}


def _whole_texts(texts: tf.Tensor) -> tf.Tensor:
    return texts if texts.shape.rank == 1 else tf.strings.reduce_join(texts, 1)
