"""Converts a traced function to one file of LiteRT's builtin ops."""

import re
from collections.abc import Mapping

import tensorflow as tf

from tensorpiece.common import internals
from tensorpiece.common.exporting.weights import without_weights

_LONGEST_BIAS = 2**14


def to_litert(function: tf.types.experimental.ConcreteFunction, metadata: Mapping[str, str]) -> bytes:
    from tensorpiece.common.exporting.litert_file import LiteRTFile

    function, input_names, weights = without_weights(function, _is_table)
    module = tf.Module()
    module.weights = list(function.variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], module)
    try:
        file = LiteRTFile(converter.convert())
    except internals.ConverterError as error:
        ops = sorted(set(re.findall(r"error: '([\w.]+)' op", str(error))))
        raise ValueError(
            f"LiteRT's builtin ops can't express this model's {', '.join(ops) or 'graph'}, as with a recurrent layer. "
            'Use `format="onnx"`, or the default export.'
        ) from error
    file.set_inputs(input_names, weights)
    for name, content in metadata.items():
        file.add_metadata(name, content)
    return file.content()


def _is_table(tensor: tf.Tensor) -> bool:
    """The converter needs the values of biases and of convolutions' kernels, to fuse them into their ops."""
    return tensor.shape.rank == 2 or (tensor.shape.rank == 1 and tensor.shape[0] > _LONGEST_BIAS)
