"""One contract for `tp.Model`, made in each of three ways."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from recorded import checkpoint, close
from serving import Served, as_examples, assert_stock_serving_runs
from support import run_python
from users_models import MAKERS, Captioner, encoder

import tensorpiece as tp

TEXTS = ["a b", "c", "d e f", "g", "a a"]
AGES = np.arange(5, dtype=np.float32)[:, None] / 5
LABELS = [0, 1, 1, 0, 1]
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def compiled(way, rate=0.0, **options):
    keras.utils.set_random_seed(0)
    model = MAKERS[way](checkpoint())
    model.compile(keras.optimizers.SGD(rate), LOSS, **options)
    return model


@pytest.mark.sweep
@pytest.mark.parametrize("way", MAKERS)
def test_data_in_any_form(way):
    model = compiled(way, run_eagerly=True)
    logits = model(TEXTS)
    wanted = pytest.approx(float(LOSS(tf.constant(LABELS), logits)), rel=1e-5)
    examples = tf.data.Dataset.from_tensor_slices((TEXTS, LABELS))
    generated = tf.data.Dataset.from_generator(lambda: zip(TEXTS, LABELS, strict=True), (tf.string, tf.int32))
    batched = examples.batch(2)
    forms = [(texts, LABELS) for texts in (TEXTS, tf.constant(TEXTS), np.array(TEXTS), pd.Series(TEXTS))]
    for data in (*forms, (examples,), (batched,), (generated,)):
        assert model.evaluate(*data, batch_size=None if data[0] is batched else 3, verbose=0) == wanted
        close(model.predict(data[0], verbose=0), logits)
    assert model.fit(examples, batch_size=2, verbose=0).history["loss"] == [wanted]


IN_A_NEW_PROCESS = """
import json, sys
import keras, users_models
model = keras.saving.load_model(sys.argv[1])
texts, labels = json.loads(sys.argv[2])
model.fit(texts, labels, shuffle=False, verbose=0)
print(json.dumps(model(texts).numpy().tolist()))
"""


@pytest.mark.slow
@pytest.mark.any_keras
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("way", MAKERS)
def test_trains_saves_and_serves(way, tmp_path):
    model = MAKERS[way](checkpoint())
    model.compile(keras.optimizers.Adam(0.02), LOSS, metrics=["accuracy"])
    history = model.fit(TEXTS, LABELS, epochs=20, validation_data=(TEXTS, LABELS), verbose=0).history
    assert history["val_loss"][-1] < history["loss"][0] / 2
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "export")
    assert_stock_serving_runs(tmp_path / "export")
    served = Served(tmp_path / "export")
    for texts in (["a " * 90, *TEXTS], ["b"]):
        close(served(text=texts)["output_0"], model(texts))
    close(served("examples", examples=as_examples(text=TEXTS))["output_0"], model(TEXTS))

    model.fit(TEXTS, LABELS, shuffle=False, verbose=0)
    close(run_python(IN_A_NEW_PROCESS, tmp_path / "model.keras", json.dumps([TEXTS, LABELS])), model(TEXTS), 1e-4)


def with_age():
    text = keras.Input((), dtype="string", name="text")
    age = keras.Input((1,), name="age")
    both = keras.layers.Concatenate()([encoder(checkpoint())(text)["pooler_output"], age])
    return tp.Model([text, age], keras.layers.Dense(2)(both))


def test_text_beside_numbers():
    model = with_age()
    wanted = model([tf.constant(TEXTS), AGES])
    table = pd.DataFrame({"age": AGES[:, 0], "text": TEXTS, "note": [None, 1, "a", 2, 3]})
    for data in (table, {"text": TEXTS, "age": AGES}, (TEXTS, AGES), [np.array(TEXTS), AGES]):
        close(model.predict_on_batch(data), wanted)
    with pytest.raises(ValueError, match="Rename"):
        model.predict({"sentence": TEXTS, "age": AGES})


@pytest.mark.slow
def test_a_functional_model_on_text_runs_under_xla():
    weights = []
    for jit_compile in (False, True):
        model = compiled("functional", 0.1, jit_compile=jit_compile)
        model.fit(TEXTS, LABELS, shuffle=False, verbose=0)
        assert model.jit_compile == jit_compile
        weights.append(model.get_weights()[0])
    close(*weights)
    with pytest.warns(UserWarning, match="jit_compile"):
        assert not compiled("subclass", jit_compile=True).jit_compile


SERIES = [np.full((length, 2), length, np.float32) for length in (3, 1, 2, 4, 1)]
WORDS = [[length % 3] * len(series) for length, series in enumerate(SERIES)]


@pytest.mark.slow
def test_padding_never_counts_and_lengths_stay_open(tmp_path):
    model = Captioner(str(checkpoint()))
    model.compile(keras.optimizers.SGD(0.0), LOSS, metrics=["accuracy"])
    rows = list(zip(zip(TEXTS, SERIES, strict=True), WORDS, strict=True))
    examples = tf.data.Dataset.from_generator(lambda: rows, ((tf.string, tf.float32), tf.int32))
    history = model.fit(examples, batch_size=3, verbose=0).history
    logits = np.concatenate([model(([text], series[None]))[0] for (text, series), _ in rows])
    labels = np.concatenate(WORDS)
    wanted = {"loss": float(LOSS(labels, logits)), "accuracy": (logits.argmax(1) == labels).mean()}
    assert {name: values[0] for name, values in history.items()} == pytest.approx(wanted, rel=1e-5)
    assert model.evaluate((TEXTS, SERIES), WORDS, 2, verbose=0, return_dict=True) == pytest.approx(wanted, rel=1e-5)

    model.export(tmp_path / "export")
    longer = np.ones((1, 9, 2), np.float32)
    close(Served(tmp_path / "export")(text=["a"], input_1=longer)["output_0"], model((["a"], longer)))
    model.save(tmp_path / "model.keras")
    close(keras.saving.load_model(tmp_path / "model.keras")((["a"], longer)), model((["a"], longer)))


@pytest.mark.parametrize("optimizer", ["auto", "adam"])
def test_the_rate_follows_the_weights_that_train(optimizer):
    model = with_age()
    model.compile(optimizer, LOSS)
    assert float(model.optimizer.learning_rate) == pytest.approx(5e-5)
    network = model.layers[1]
    network.trainable = False
    model.compile(optimizer, LOSS, run_eagerly=True)
    assert float(model.optimizer.learning_rate) == pytest.approx(1e-3)
    network.trainable = True
    with pytest.raises(ValueError, match="Compile it again"):
        model.train_on_batch((TEXTS, AGES), LABELS)


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    model = with_age()
    model.save(tmp_path / "model.keras")
    before = (tmp_path / "model.keras").read_bytes()
    monkeypatch.setattr(tp.Encoder, "save_own_variables", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.save(tmp_path / "model.keras")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@keras.saving.register_keras_serializable(package="tests")
class Scaled(tp.Model):
    def __init__(self, factor=1, **kwargs):
        super().__init__(**kwargs)
        self.factor = factor

    def call(self, text):
        return tf.strings.length(text) * self.factor


@pytest.mark.any_keras
def test_a_subclass_is_saved_with_its_arguments(tmp_path):
    model = Scaled(3)
    assert model(["ab"]) == 6
    model.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras")(["ab"]) == 6


@keras.saving.register_keras_serializable(package="tests")
class WithItsOwnGraph(tp.Model):
    def __init__(self, **kwargs):
        text = keras.Input((), dtype="string")
        super().__init__(text, keras.layers.Dense(2)(encoder(checkpoint())(text)["pooler_output"]), **kwargs)


def test_a_subclass_may_pass_inputs_and_outputs_on():
    for _ in range(2):  # The first changes the class.
        model = WithItsOwnGraph()
        close(model.predict_on_batch(TEXTS), model(TEXTS))
    assert not hasattr(Scaled(), "inputs")
