"""Changes to a converted LiteRT file: its weights become constants, and it gets metadata."""

from collections.abc import Iterable, Mapping, Sequence

import flatbuffers
import numpy as np
import tensorflow as tf

from tensorpiece.common.internals import litert_schema as schema

_OPS = schema.BuiltinOperator
_ALIGNMENT = 16
_ROOM_FOR_THE_GRAPH = 2**23
# The version of FULLY_CONNECTED from which it takes floats and int8 weights, and rounds each row around its middle.
_WITH_INT8_WEIGHTS = 9


class _AlignedBuffer(schema.BufferT):
    """LiteRT uses a constant in place only if it is aligned."""

    def __init__(self, values: np.ndarray | None) -> None:
        super().__init__()
        self.data = None if values is None else np.ascontiguousarray(values).reshape(-1).view(np.uint8)

    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.data is not None:
            builder.Prep(_ALIGNMENT, self.data.nbytes)
        return super().Pack(builder)


class LiteRTFile:
    def __init__(self, content: bytes) -> None:
        self._model = schema.ModelT.InitFromPackedBuf(content)
        self._model.buffers = [_AlignedBuffer(buffer.data) for buffer in self._model.buffers]
        self._weights: Mapping[str, tf.Tensor] = {}
        # By a weight's name and whether it is transposed, so that all subgraphs share it.
        self._buffers: dict[tuple[str, bool], int] = {}

    def set_inputs(self, names: Sequence[str], weights: Mapping[str, tf.Tensor]) -> None:
        """The inputs are then `names`, in this order. The others become constants with the values in `weights`."""
        self._weights = weights
        (signature,) = self._model.signatureDefs
        by_name = {entry.name.decode(): entry for entry in signature.inputs}
        if by_name.keys() != {*names, *weights}:
            raise ValueError(f"LiteRT's converter made other inputs than {list(names)}. Use the default export.")
        main = self._model.subgraphs[signature.subgraphIndex]
        signature.inputs = [by_name[name] for name in names]
        main.inputs = [entry.tensorIndex for entry in signature.inputs]
        self._make_constant(main, {by_name[name].tensorIndex: name for name in weights})

    def add_metadata(self, name: str, content: str) -> None:
        entry = schema.MetadataT()
        entry.name = name
        entry.buffer = self._add_buffer(np.frombuffer(content.encode(), np.uint8))
        self._model.metadata.append(entry)

    def content(self) -> bytes:
        size = sum(buffer.data.nbytes for buffer in self._model.buffers if buffer.data is not None)
        builder = flatbuffers.Builder(size + _ROOM_FOR_THE_GRAPH)
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return builder.Output()

    def _add_buffer(self, values: np.ndarray) -> int:
        self._model.buffers.append(_AlignedBuffer(values))
        return len(self._model.buffers) - 1

    def _buffer_of(self, name: str, is_transposed: bool = False) -> int:
        if (name, is_transposed) not in self._buffers:
            values = np.asarray(self._weights[name])
            self._buffers[name, is_transposed] = self._add_buffer(values.T if is_transposed else values)
        return self._buffers[name, is_transposed]

    def _code(self, op: schema.OperatorT) -> schema.OperatorCodeT:
        return self._model.operatorCodes[op.opcodeIndex]

    def _make_constant(self, graph: schema.SubGraphT, names: dict[int, str]) -> None:
        """`names` says which weight some tensors hold. The ops that only pass them on or prepare them are dropped."""
        readers: dict[int, list[schema.OperatorT]] = {}
        for op in graph.operators:
            for index in op.inputs:
                readers.setdefault(index, []).append(op)
        kept = []
        for op in graph.operators:
            kind = self._code(op).builtinCode
            name = names.get(op.inputs[0]) if len(op.inputs) else None
            if kind == _OPS.IF:
                self._pass_into_branches(op, names)
            elif kind == _OPS.WHILE:
                self._pass_into_loop(op, names)
            elif name and kind == _OPS.TRANSPOSE:
                graph.tensors[op.outputs[0]].buffer = self._buffer_of(name, is_transposed=True)
                continue
            elif name and kind == _OPS.CAST and self._is_int8_kernel(name, op.outputs[0], readers):
                self._multiply_in_int8(graph.tensors[op.outputs[0]], name, readers[op.outputs[0]])
                continue
            kept.append(op)
        graph.operators = kept
        read = {index for op in kept for index in op.inputs}.union(graph.outputs)
        for index, name in names.items():
            if index in read:
                graph.tensors[index].buffer = self._buffer_of(name)
            else:  # LiteRT would allocate memory even for a tensor that nothing uses.
                graph.tensors[index].shape = [0]

    def _pass_into_branches(self, op: schema.OperatorT, names: dict[int, str]) -> None:
        condition, *operands = op.inputs
        places = {place: names[index] for place, index in enumerate(operands) if index in names}
        op.inputs = [condition, *_without(operands, places)]
        self._pass_into((op.builtinOptions.thenSubgraphIndex, op.builtinOptions.elseSubgraphIndex), places)

    def _pass_into_loop(self, op: schema.OperatorT, names: dict[int, str]) -> None:
        body = self._model.subgraphs[op.builtinOptions.bodySubgraphIndex]
        places = {
            place: names[index]
            for place, index in enumerate(op.inputs)
            if index in names and body.inputs[place] == body.outputs[place]
        }
        names.update((op.outputs[place], name) for place, name in places.items())
        op.inputs = _without(op.inputs, places)
        op.outputs = _without(op.outputs, places)
        body.outputs = _without(body.outputs, places)
        self._pass_into((op.builtinOptions.condSubgraphIndex, op.builtinOptions.bodySubgraphIndex), places)

    def _pass_into(self, subgraphs: Iterable[int], places: Mapping[int, str]) -> None:
        for graph in (self._model.subgraphs[number] for number in subgraphs):
            names = {graph.inputs[place]: name for place, name in places.items()}
            graph.inputs = _without(graph.inputs, places)
            self._make_constant(graph, names)

    def _is_int8_kernel(self, name: str, as_floats: int, readers: Mapping[int, list[schema.OperatorT]]) -> bool:
        return self._weights[name].dtype == tf.int8 and all(
            self._code(op).builtinCode == _OPS.FULLY_CONNECTED and op.inputs[1] == as_floats
            for op in readers[as_floats]
        )

    def _multiply_in_int8(self, kernel: schema.TensorT, name: str, products: list[schema.OperatorT]) -> None:
        """The ops then round their inputs themselves, and the kernel never takes the memory of floats."""
        kernel.type = schema.TensorType.INT8
        kernel.buffer = self._buffer_of(name)
        kernel.quantization = schema.QuantizationParametersT()
        kernel.quantization.scale = [1.0]
        kernel.quantization.zeroPoint = [0]
        for op in products:
            op.builtinOptions.asymmetricQuantizeInputs = True
            self._code(op).version = max(self._code(op).version, _WITH_INT8_WEIGHTS)


def _without(values: Iterable[int], places: Mapping[int, str]) -> list[int]:
    return [value for place, value in enumerate(values) if place not in places]
