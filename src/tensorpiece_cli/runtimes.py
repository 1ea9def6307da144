"""Opens an export in the runtime that will serve it."""

import importlib
import importlib.util
import json
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tensorpiece.common import files, internals
from tensorpiece.tokenizer.layer import EXPORTED_OPTIONS


class Runtime(NamedTuple):
    input_names: list[str]
    output_names: list[str]
    options: dict[str, Any]  # Those of its tokenizer, if the export says.
    labels: list[str]  # The names of its `label_id`s.
    # An array of `bytes` for each input -> the outputs.
    run: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]


def open_export(path: str) -> Runtime:
    if files.is_file(files.joined(path, "saved_model.pb")):
        return _in_session(path)
    if not files.is_file(path):
        raise ValueError(f"{path} is not a SavedModel, and no file. Write one with `tensorpiece export`.")
    content = files.read_bytes(path)
    return _in_litert(content) if content[4:8] == b"TFL3" else _in_onnx_runtime(content)


def _in_session(folder: str) -> Runtime:
    """As in TensorFlow Serving. A `Session` rewrites control flow, and `tf.saved_model.load` doesn't."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
    if "serving_default" not in signatures:
        raise ValueError(f"{folder} has no signature `serving_default`. Write it with `export`.")
    signature = signatures["tensors" if "tensors" in signatures else "serving_default"]
    fetches = {name: output.name for name, output in signature.outputs.items()}

    def run(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return session.run(fetches, {signature.inputs[name].name: texts for name, texts in inputs.items()})

    # Exports of format 3 have the file beside the graph.
    places = [files.joined(folder, inner, f"{EXPORTED_OPTIONS}.json") for inner in ("assets.extra", "")]
    recorded = next(map(files.read_bytes, filter(files.is_file, places)), b"{}")
    return Runtime(sorted(signature.inputs), list(fetches), json.loads(recorded), [], run)


def _in_onnx_runtime(content: bytes) -> Runtime:
    session = _imported("onnxruntime", "onnxruntime").InferenceSession(content)
    names = [output.name for output in session.get_outputs()]

    def run(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return dict(zip(names, session.run(names, _as_bytes(inputs)), strict=True))

    metadata = session.get_modelmeta().custom_metadata_map
    return Runtime(sorted(each.name for each in session.get_inputs()), names, *_recorded(metadata), run)


def _in_litert(content: bytes) -> Runtime:
    interpreter = _imported("ai_edge_litert.interpreter", "ai-edge-litert").Interpreter(model_content=content)
    signature = interpreter.get_signature_list()["serving_default"]
    runner = interpreter.get_signature_runner("serving_default")
    model = internals.litert_schema.ModelT.InitFromPackedBuf(content)
    metadata = {entry.name.decode(): bytes(model.buffers[entry.buffer].data) for entry in model.metadata}
    return Runtime(
        sorted(signature["inputs"]),
        signature["outputs"],
        *_recorded(metadata),
        lambda given: runner(**_as_bytes(given)),
    )


def _recorded(metadata: Mapping[str, str] | Mapping[str, bytes]) -> tuple[dict[str, Any], list[str]]:
    return json.loads(metadata.get(EXPORTED_OPTIONS, "{}")), json.loads(metadata.get("labels", "[]"))


def _as_bytes(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: texts.astype(bytes).view(np.uint8).reshape(len(texts), -1) for name, texts in inputs.items()}


def _imported(module: str, package: str) -> ModuleType:
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        raise ImportError(f"Checking this file needs its runtime: `pip install {package}`.")
    return importlib.import_module(module)
