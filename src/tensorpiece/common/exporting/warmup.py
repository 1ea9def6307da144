"""The requests that TensorFlow Serving replays before it takes traffic.

They are `PredictionLog` messages. Serving's own classes would be a large dependency for five nested fields:

    PredictionLog.predict_log (6) > request (1) > model_spec (1) > name (1), signature_name (3)
                                                > inputs (2) > key (1), value (2)
"""

import os
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from tensorpiece.common import files
from tensorpiece.common.exporting.signatures import Request, Signature
from tensorpiece.common.protobuf import field

FILE_NAME = "tf_serving_warmup_requests"
# Serving doesn't read a warm-up request's model name. It tells our files from those that users wrote.
_MODEL_NAME = field(1, b"tensorpiece warm-up")


def write_warmup(folder: Path, signatures: Mapping[str, Signature]) -> None:
    with tf.io.TFRecordWriter(os.fspath(folder / FILE_NAME)) as records:
        for name, signature in signatures.items():
            for request in signature.warmup:
                records.write(_prediction_log(name, request))


def has_our_warmup(folder: str) -> bool:
    path = files.joined(folder, FILE_NAME)
    return files.is_file(path) and _MODEL_NAME in files.read_bytes(path)


def _prediction_log(signature_name: str, request: Request) -> bytes:
    message = field(1, _MODEL_NAME + field(3, signature_name.encode()))
    for name, value in request.items():
        message += field(2, field(1, name.encode()) + field(2, tf.make_tensor_proto(value).SerializeToString()))
    return field(6, field(1, message))
