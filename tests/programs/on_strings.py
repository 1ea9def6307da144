"""Trains the models named in argv[3:] on strings, and exports the subclass.

With TF_CONFIG set it is one worker of several. Otherwise it mirrors over two logical devices. argv[1] is a checkpoint,
and argv[2] a folder. For each model it prints how far the weights moved, and how far they are from one device's.
"""

import json
import os
import sys

import tensorflow as tf

if "TF_CONFIG" in os.environ:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
else:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

import keras
import numpy as np
from users_models import MAKERS

import tensorpiece as tp

TEXTS = ["a b", "c", "d e f", "g", "a a", "b c d e", "f"]
LABELS = [0, 1, 1, 0, 1, 0, 0]
MODELS = {name: MAKERS[name] for name in ("subclass", "functional")}
MODELS["task"] = lambda folder: tp.TextClassifier.from_pretrained(folder, dropout=0)


def trained(make, start=None):
    model = make(sys.argv[1])
    model(TEXTS)
    start = start or model.get_weights()
    model.set_weights(start)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1), loss, metrics=["accuracy"], run_eagerly=not tf.distribute.has_strategy())
    model.fit(TEXTS, LABELS, batch_size=4, epochs=2, shuffle=False, verbose=0)
    return model, start


def distance(first, second):
    return float(max(np.abs(one - other).max() for one, other in zip(first, second, strict=True)))


results = {}
for name in sys.argv[3:]:
    make = MODELS[name]
    with strategy.scope():
        model, start = trained(make)
    alone, _ = trained(make, start)
    results[name] = [distance(start, alone.get_weights()), distance(model.get_weights(), alone.get_weights())]
    np.testing.assert_allclose(model.predict(TEXTS, batch_size=4, verbose=0), alone(TEXTS), atol=1e-4)
    if name == "subclass":
        model.export(sys.argv[2])
        outputs = alone(TEXTS[:2]).numpy().tolist()
print(json.dumps([results, outputs]))
