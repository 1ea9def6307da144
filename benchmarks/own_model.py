"""A `tp.Model` of one's own: the time of a step on strings beside one on ids, and the guide's models on Banking77."""

import functools
import statistics
import time
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import keras
import tensorflow as tf
from timing import in_new_process, medians, print_table, print_times, timer

import tensorpiece as tp

LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
STEPS = 40
TURNS = 6
EPOCHS = 10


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


def short_calls(data: corpora.Corpora) -> None:
    """`predict` and `evaluate` on one batch, where making the dataset is most of the work."""
    tokenizer = tp.Tokenizer.from_pretrained(corpora.SMALL_BERT)
    texts = tf.constant(data.queries[:32])
    labels = tf.zeros(32, tf.int32)
    models = {}
    for name, kind in (("keras.Model", keras.Model), ("tp.Model", tp.Model)):
        text = keras.Input((), dtype="string")
        vectors = tp.Pooling()(tp.TokenEmbedding(tokenizer.vocab_size, 32)(tokenizer(text)))
        models[name] = kind(text, keras.layers.Dense(2)(vectors))
        models[name].compile(loss=LOSS, jit_compile=False)
    seconds = {}
    for method, arguments in (("predict", (texts,)), ("evaluate", (texts, labels))):
        calls = {name: functools.partial(getattr(model, method), verbose=0) for name, model in models.items()}
        seconds[method] = medians({name: timer(call, [arguments]) for name, call in calls.items()}, rounds=15)
    print_times("One batch of 32 queries", seconds, "keras.Model")


def cnn(tokenizer: tp.Tokenizer, classes: int) -> tp.Model:
    return tp.Sequential(
        [
            tokenizer,
            tp.TokenEmbedding(tokenizer.vocab_size, 128),
            tp.KeepMask(keras.layers.Conv1D(256, 3, padding="same", activation="relu")),
            tp.Pooling("max"),
            keras.layers.Dropout(0.5),
            keras.layers.Dense(classes),
        ]
    )


def transformer(tokenizer: tp.Tokenizer, classes: int) -> tp.Model:
    text = keras.Input((), dtype="string", name="text")
    x = keras.layers.Dropout(0.3)(tp.TokenEmbedding(tokenizer.vocab_size, 128, max_positions=128)(tokenizer(text)))
    attended = tp.KeepMask(keras.layers.MultiHeadAttention(num_heads=4, key_dim=32))(x, x)
    x = keras.layers.LayerNormalization()(tp.KeepMask(keras.layers.Add())([x, attended]))
    changed = keras.layers.Dense(128)(keras.layers.Dense(256, activation="gelu")(x))
    x = keras.layers.LayerNormalization()(tp.KeepMask(keras.layers.Add())([x, changed]))
    return tp.Model(text, keras.layers.Dense(classes)(keras.layers.Dropout(0.3)(tp.Pooling()(x))))


def seconds_of_first_call(name: str, check_padding: bool, texts: list[str]) -> float:
    """Run in a new process."""
    if name == "CNN":
        layers = cnn(tp.Tokenizer.from_pretrained(corpora.MINILM), 2).layers
        model = tp.Sequential(layers, check_padding=check_padding)
    else:
        text = keras.Input((), dtype="string")
        states = tp.Encoder.from_pretrained(corpora.MINILM)(text)["last_hidden_state"]
        model = tp.Model(text, keras.layers.Dense(2)(tp.Pooling()(states)), check_padding=check_padding)
    start = time.perf_counter()
    model.predict(texts, verbose=0)
    return time.perf_counter() - start


def padding_check(data: corpora.Corpora) -> None:
    seconds = {
        name: {
            "Unchecked": in_new_process(seconds_of_first_call, name, False, data.queries[:32]),
            "Checked": in_new_process(seconds_of_first_call, name, True, data.queries[:32]),
        }
        for name in ("CNN", "MiniLM")
    }
    print_times("The first `predict` of 32 queries", seconds, "Unchecked")


def accuracy(data: corpora.Corpora) -> None:
    tokenizer = tp.Tokenizer.from_corpus(data.queries, vocab_size=2000, max_length=128, strip_accents=True)
    rows = []
    for make in (cnn, transformer):
        keras.utils.set_random_seed(0)
        model = make(tokenizer, len(set(data.labels)))
        model.compile(loss=LOSS, metrics=["accuracy"])
        start = time.perf_counter()
        model.fit(data.queries, numbered(data, data.labels), epochs=EPOCHS, verbose=0)
        seconds = time.perf_counter() - start
        _, share = model.evaluate(data.test_queries, numbered(data, data.test_labels), verbose=0)
        rows.append({"Model": make.__name__, "Test accuracy": f"{share:.1%}", "Seconds": round(seconds)})
    print_table(f"From scratch, after {EPOCHS} epochs", rows)


if __name__ == "__main__":
    corpora.run_parts(__doc__, step, short_calls, padding_check, accuracy)
