"""A `tp.Model` of one's own: the time of a step on strings beside one on ids, and the guide's RNN on Banking77."""

import statistics
import time
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import keras
import tensorflow as tf
from timing import print_table, print_times

import tensorpiece as tp

LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
STEPS = 40
TURNS = 6


def numbered(data: corpora.Corpora, labels: list[str]) -> list[int]:
    names = sorted(set(data.labels))
    return [names.index(label) for label in labels]


def seconds_a_step(model: keras.Model, batches: tf.data.Dataset) -> float:
    """From the end of the first step, which waits for the iterator."""
    ends = []
    clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter()))
    model.fit(batches, callbacks=[clock], shuffle=False, verbose=0)
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def step(data: corpora.Corpora) -> None:
    def compiled(kind: type[keras.Model], inputs: Any) -> keras.Model:
        states = tp.Encoder.from_pretrained(corpora.SMALL_BERT)(inputs)["last_hidden_state"]
        model = kind(inputs, keras.layers.Dense(len(set(data.labels)))(keras.layers.GlobalAveragePooling1D()(states)))
        model.compile(keras.optimizers.Adam(5e-5), LOSS, jit_compile=False)
        return model

    examples = tf.data.Dataset.from_tensor_slices((data.queries, numbered(data, data.labels)))
    texts = examples.shuffle(len(examples), seed=0).repeat().batch(32).take(STEPS).cache()
    tokenizer = tp.Tokenizer.from_pretrained(corpora.SMALL_BERT)
    ids = texts.map(lambda text, label: (tokenizer(text), label)).cache()
    id_inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in ids.element_spec[0]}
    list(ids)  # Fills both caches.
    contenders = {
        "Ids": (compiled(keras.Model, id_inputs), ids),
        "Strings, tp.Model": (compiled(tp.Model, keras.Input((), dtype="string")), texts),
        "Strings, keras.Model": (compiled(keras.Model, keras.Input((), dtype="string")), texts),
    }
    turns = [{name: seconds_a_step(*each) for name, each in contenders.items()} for _ in range(1 + TURNS)][1:]
    seconds = {name: statistics.median(turn[name] for turn in turns) for name in contenders}
    print_times("A step of fit", {"32 queries": seconds}, "Ids")


def rnn(data: corpora.Corpora) -> None:
    keras.utils.set_random_seed(0)
    text = keras.Input((), dtype="string")
    layers = [
        tp.Encoder.from_pretrained(corpora.SMALL_BERT, output="last_hidden_state", trainable=False),
        keras.layers.LSTM(128),
        keras.layers.Dense(len(set(data.labels))),
    ]
    model = tp.Model(text, keras.Sequential(layers)(text))
    model.compile(loss=LOSS, metrics=["accuracy"])
    test = (data.test_queries, numbered(data, data.test_labels))
    history = model.fit(data.queries, numbered(data, data.labels), epochs=3, validation_data=test, verbose=0).history
    rows = [{"Epoch": epoch, "Test accuracy": f"{share:.1%}"} for epoch, share in enumerate(history["val_accuracy"], 1)]
    print_table("An LSTM on a frozen encoder", rows)


if __name__ == "__main__":
    corpora.run_parts(__doc__, step, rnn)
