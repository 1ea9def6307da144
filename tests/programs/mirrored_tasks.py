"""Trains the task models named in argv[2:] on two logical devices, and on one. argv[1] has their checkpoints as JSON.

For each it prints how far the weights moved, how far the two results are apart, and the scores of both.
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
folders = json.loads(sys.argv[1])

# The replicas get unequal numbers of labels, and the last batch leaves one of them with none.
TEXTS = ["a", "b", "c d e f g h i j", "k l m n o", "p q"]
OTHERS = ["r s t u v w", "x y z", "a", "b", "c"]
IDS = tp.Tokenizer.from_pretrained(folders["MaskedLM"])(TEXTS)
DATA = {
    "TextClassifier": (TEXTS, [0, 1, 2, 1, 0]),
    "TextEmbedder": (TEXTS, OTHERS),
    "TextEmbedder with scores": ((TEXTS, OTHERS), [0.1, 0.9, 0.5, 0.2, 1.0]),
    "TokenClassifier": [(text.split() * 9, [1, 2, 0] * 3 * len(text.split())) for text in TEXTS],
    "QuestionAnswerer": [("a?", text + " b" * 40 * (len(text) > 9), text[0], 0) for text in TEXTS],
    "MaskedLM": (IDS, tf.where(IDS["attention_mask"] > 0, IDS["input_ids"], -100)),
    "TextGenerator": (TEXTS, OTHERS),
}


def trained(name):
    kind = name.split()[0]
    model = getattr(tp, kind).from_pretrained(folders[kind], dropout=0, max_length=32)
    metrics = ["f1"] if kind in ("TokenClassifier", "QuestionAnswerer") else None
    # Eager steps aren't traced, which saves time on one device.
    model.compile(
        keras.optimizers.SGD(0.1, global_clipnorm=1.0), metrics=metrics, run_eagerly=not tf.distribute.has_strategy()
    )
    before = np.concatenate([weight.ravel() for weight in model.get_weights()])
    scores = model.fit(DATA[name], batch_size=4, shuffle=False, verbose=0).history
    after = np.concatenate([weight.ravel() for weight in model.get_weights()])
    return before, after, {name: values[0] for name, values in scores.items()}


results = {}
for name in sys.argv[2:]:
    with strategy.scope():
        _, on_two, scores_on_two = trained(name)
    before, on_one, scores = trained(name)
    results[name] = [float(abs(on_one - before).max()), float(abs(on_one - on_two).max()), [scores, scores_on_two]]
print(json.dumps(results))
