"""Trains each task model on ids over two logical devices, and exports it with strings.

argv[1] has each class's checkpoint as JSON, and argv[2] is a folder. It prints whether each trained and serves.
"""

import json
import sys

import keras
import numpy as np
import tensorflow as tf

import tensorpiece as tp

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

EXAMPLES = {
    "TextClassifier": lambda ids: (ids, 1),
    "TextEmbedder": lambda ids: (ids, {name: values[::-1] for name, values in ids.items()}),
    "TokenClassifier": lambda ids: (ids, ids["input_ids"] % 3),
    "QuestionAnswerer": lambda ids: ids | {"start_positions": 1, "end_positions": 2},
    "MaskedLM": lambda ids: ids,
    "TextGenerator": lambda ids: (ids, ids["input_ids"]),
}
FROM_TEXTS = {"TokenClassifier": [(["a", "b."], [1, 0])], "QuestionAnswerer": [("a?", "b " * 200 + "c", "c", 400)]}
results, texts = {}, ["a b c d e f g h", "c d e", "f a b", "b b"]
for name, folder in json.loads(sys.argv[1]).items():
    with strategy.scope():
        model = getattr(tp, name).from_pretrained(folder)
        model.compile(keras.optimizers.SGD(0.1))
        before = model.get_weights()[0]
        ids = tf.data.Dataset.from_tensor_slices(model.encoder.tokenizer(texts * 4, padding=False))
        model.fit(ids.map(lambda row: row).map(EXAMPLES[name]), batch_size=8, verbose=0)
        if name in FROM_TEXTS:  # Windows, and the metrics that need more than labels.
            model.compile(metrics=["f1"])
            model.fit(FROM_TEXTS[name] * 3, batch_size=4, verbose=0)
    model.export(f"{sys.argv[2]}/{name}")
    inputs, served = [texts] * len(model.input_names), tf.saved_model.load(f"{sys.argv[2]}/{name}")
    key = {"TextEmbedder": "embedding", "TextGenerator": "token_ids"}.get(name, "score")
    serves = np.allclose(served.serve(*inputs)[key], model.infer(*inputs)[key], atol=1e-5)
    results[name] = [bool((model.get_weights()[0] != before).any()), serves]
print(json.dumps(results))
