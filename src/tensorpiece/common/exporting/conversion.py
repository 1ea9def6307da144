"""Traces a signature for ONNX or LiteRT, and converts it."""

from collections.abc import Mapping

import tensorflow as tf

from tensorpiece.common.converting import converting
from tensorpiece.common.exporting.litert import to_litert
from tensorpiece.common.exporting.onnx import to_onnx
from tensorpiece.common.exporting.signatures import Signature
from tensorpiece.common.exporting.weights import WeightsAsTensors

CONVERTERS = {"onnx": to_onnx, "litert": to_litert}
# Both formats end at 2 GiB, and the graph itself needs some room.
_MOST_WEIGHT_BYTES = 2**31 - 2**24


def converted(format: str, signature: Signature, metadata: Mapping[str, str]) -> bytes:
    """The content of the file."""
    with converting(), WeightsAsTensors():
        function = tf.function(signature.function, autograph=False).get_concrete_function(*signature.specs)
    tensors = [each for each in function.captured_inputs if each.dtype != tf.resource]
    size = sum(each.shape.num_elements() * each.dtype.size for each in (*tensors, *function.variables))
    if size > _MOST_WEIGHT_BYTES:
        raise ValueError(
            f'This model has {size / 2**30:.1f} GiB of weights, and a file of `format="{format}"` ends at 2 GiB. '
            'Call `quantize("int8")` first, or use the default export.'
        )
    return CONVERTERS[format](function, metadata)
