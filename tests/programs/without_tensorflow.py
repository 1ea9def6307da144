"""Runs each ONNX and LiteRT file in the folder argv[1] on the requests in the JSON file beside it."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

results = {}
for path in Path(sys.argv[1]).iterdir():
    if path.suffix == ".json":
        continue
    requests = json.loads(path.with_suffix(".json").read_text())
    requests = [{name: np.array(rows, dtype) for name, (rows, dtype) in request.items()} for request in requests]
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        results[path.name] = [dict(zip(names, session.run(names, request), strict=True)) for request in requests]
    else:
        run = Interpreter(str(path)).get_signature_runner("serving_default")
        results[path.name] = [run(**request) for request in requests]
assert "tensorflow" not in sys.modules
print(json.dumps(results, default=lambda array: array.tolist()))
