"""Converts a traced function to one file of LiteRT's builtin ops."""

import re
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tensorpiece.common import internals


def to_litert(function: tf.types.experimental.ConcreteFunction, metadata: Mapping[str, str]) -> bytes:
    module = tf.Module()
    module.weights = list(function.variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], module)
    try:
        model = internals.litert_schema.ModelT.InitFromPackedBuf(converter.convert())
    except internals.ConverterError as error:
        ops = sorted(set(re.findall(r"error: '([\w.]+)' op", str(error))))
        raise ValueError(
            f"LiteRT's builtin ops can't express this model's {', '.join(ops) or 'graph'}, as with a recurrent layer. "
            'Use `format="onnx"`, or the default export.'
        ) from error
    for name, content in metadata.items():
        buffer = internals.litert_schema.BufferT()
        buffer.data = np.frombuffer(content.encode(), np.uint8)
        entry = internals.litert_schema.MetadataT()
        entry.name = name
        entry.buffer = len(model.buffers)
        model.buffers.append(buffer)
        model.metadata.append(entry)
    return internals.litert_bytes(model)
