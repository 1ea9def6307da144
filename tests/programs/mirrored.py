"""Trains under a distribution strategy, joins tokenizer and model, and exports to argv[1].

With TF_CONFIG set it is one worker of several. Otherwise it mirrors over two logical devices.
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

import tensorpiece as tp

tokenizer = tp.Tokenizer.from_pretrained("google-bert/bert-base-uncased", max_length=8)
examples = tf.data.Dataset.from_tensor_slices((["good", "very good", "bad", "so very bad"] * 8, [1, 1, 0, 0] * 8))
examples = examples.map(lambda text, label: ({"input_ids": tokenizer(text)["input_ids"]}, label))
batches = tp.batch(examples, 8, collator=tp.Collator(tokenizer, padding="max_length"), drop_remainder=True)


def make_model():
    ids = keras.Input((None,), dtype="int32", name="input_ids")
    scores = keras.layers.Embedding(tokenizer.vocab_size, 2, mask_zero=True)(ids)
    return keras.Model({"input_ids": ids}, keras.layers.GlobalAveragePooling1D()(scores))


with strategy.scope():
    model = make_model()
    optimizer = keras.optimizers.SGD(5.0)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))


def train_step(features, labels):
    with tf.GradientTape() as tape:
        losses = keras.losses.sparse_categorical_crossentropy(labels, model(features), from_logits=True)
        loss = tf.nn.compute_average_loss(losses)
    optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights, strict=True))


if "TF_CONFIG" in os.environ:
    distributed_step = tf.function(lambda batch: strategy.run(train_step, args=batch))
    for batch in strategy.experimental_distribute_dataset(batches.repeat(3)):
        distributed_step(batch)
else:
    model.fit(batches, epochs=3, shuffle=False, verbose=0)

# A copy outside the strategy exports with no collective ops.
trained = make_model()
trained.set_weights(model.get_weights())
text = keras.Input((), dtype="string", name="text")
keras.Model(text, trained({"input_ids": tokenizer(text)["input_ids"]})).export(sys.argv[1], verbose=False)
print(json.dumps(strategy.num_replicas_in_sync))
