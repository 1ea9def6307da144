"""Runs exports as TensorFlow Serving does: in a `Session`, which rewrites their control flow."""

import os
import tempfile

import numpy as np
import tensorflow as tf
from loops import Library
from tensorflow.core.protobuf import saved_model_pb2

from tensorpiece.common.columns import decoded

# The TF Text ops that stock TensorFlow Serving 2.12 links.
SERVED_TEXT_OPS = {
    "FastBertNormalize",
    "FastWordpieceTokenizeWithOffsets",
    "SentencepieceOp",
    "SentencepieceTokenizeOp",
    "SentencepieceTokenizeWithOffsetsOp",
}
PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


class Served:
    def __init__(self, folder):
        self.folder = os.fspath(folder)
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        with self._session.graph.as_default():
            self.signatures = tf.compat.v1.saved_model.load(self._session, ["serve"], self.folder).signature_def

    def __call__(self, signature="serving_default", **inputs):
        """The outputs as `infer` would give them."""
        definition = self.signatures[signature]
        assert inputs.keys() == set(definition.inputs)
        feeds = {definition.inputs[name].name: values for name, values in inputs.items()}
        outputs = self._session.run({name: output.name for name, output in definition.outputs.items()}, feeds)
        return {name: decoded(np.asarray(values)) for name, values in outputs.items()}

    def warmup_requests(self):
        """Each signature's name with its inputs, read by Serving's own message classes."""
        from tensorflow_serving.apis import prediction_log_pb2

        for record in tf.data.TFRecordDataset(f"{self.folder}/assets.extra/tf_serving_warmup_requests"):
            request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
            inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
            yield request.model_spec.signature_name, inputs


def as_examples(**columns):
    """Serialized `tf.Example`s of strings and floats."""
    examples = []
    for row in zip(*columns.values(), strict=True):
        example = tf.train.Example()
        for name, value in zip(columns, row, strict=True):
            if isinstance(value, str):
                example.features.feature[name].bytes_list.value.append(value.encode())
            else:
                example.features.feature[name].float_list.value.extend(np.ravel(value))
        examples.append(example.SerializeToString())
    return examples


def ops_of(folder):
    graph = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    return {node.op for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes}


def assert_stock_serving_runs(folder):
    """It has only ops that Serving has, no loop that could fail there, and no path of this machine."""
    assert not Library(folder).faults()
    ops = ops_of(folder)
    assert not any(op.startswith(("Xla", "Collective")) for op in ops)
    assert ops - (set(dir(tf.raw_ops)) - PYTHON_OPS) <= SERVED_TEXT_OPS, folder.name
    graph = (folder / "saved_model.pb").read_bytes()
    paths = (tempfile.gettempdir() + "/", os.path.dirname(__file__), "site-packages", ".cache/")
    assert not any(path.encode() in graph for path in paths)
