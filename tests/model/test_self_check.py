"""When a `tp.Model` checks that it reads no padding, and how that is turned off and stored."""

import pickle

import keras
import pytest
import tensorflow as tf
from support import SPECIALS

import tensorpiece as tp

pytestmark = [pytest.mark.any_keras, pytest.mark.filterwarnings("ignore:.*mask")]
TEXTS = ["a", "a b a b"]


def unsound_layers():
    tokenizer = tp.Tokenizer.from_vocab([*SPECIALS, *"ab"], output="input_ids")
    return [tokenizer, keras.layers.Embedding(7, 8), keras.layers.GlobalAveragePooling1D(name="mean")]


@keras.saving.register_keras_serializable(package="tests")
class Unsound(tp.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.stack = unsound_layers()

    def call(self, text):
        for layer in self.stack:
            text = layer(text)
        return text


MAKERS = {"sequential": lambda **options: tp.Sequential(unsound_layers(), **options), "subclass": Unsound}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_each_way_in_refuses(make, tmp_path):
    model = make()
    model.compile(loss="mse")
    dataset = tf.data.Dataset.from_tensor_slices((TEXTS, [0.0, 1.0]))
    for run in (lambda: model.fit(dataset), lambda: model.evaluate(TEXTS, [0, 1]), lambda: model.predict(TEXTS)):
        with pytest.raises(ValueError, match=r"reads padding.*'mean'"):
            run()
    with pytest.raises(ValueError, match="reads padding"):
        model.export(tmp_path / "export")
    assert not (tmp_path / "export").exists()


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_the_setting_is_stored(make):
    checked = make()
    checked(TEXTS)
    with pytest.raises(ValueError, match="reads padding"):
        pickle.loads(pickle.dumps(checked)).predict(TEXTS)
    model = make(check_padding=False)
    model(TEXTS)
    for copy in (pickle.loads(pickle.dumps(model)), type(model).from_config(model.get_config())):
        assert copy.predict(TEXTS, verbose=0).shape == (2, 8)


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_model_of_format_4_is_not_checked(make):
    model = make()
    model(TEXTS)
    stored = keras.saving.serialize_keras_object(model)
    del stored["build_config"]["check_padding"]
    stored["config"].pop("check_padding", None)
    assert keras.saving.deserialize_keras_object(stored).predict(TEXTS, verbose=0).shape == (2, 8)


def summing(head):
    """Its padding is zeros, until the first `Dense` has a bias."""
    text = keras.Input((), dtype="string", name="text")
    vectors = tp.TokenEmbedding(7, 8)(tp.Tokenizer.from_vocab([*SPECIALS, *"ab"])(text))
    return tp.Model(text, head(keras.layers.Dense(2)(vectors)))


def test_weights_that_start_at_zero_hide_nothing_from_fit():
    model = summing(lambda vectors: keras.ops.sum(vectors, 1))
    model.compile(loss="mse")
    with pytest.raises(ValueError, match="reads padding"):
        model.fit(TEXTS, [0.0, 1.0])
    assert not model.get_weights()[-1].any()
    assert model.predict(TEXTS, verbose=0).shape == (2, 2)


def test_labels_are_checked_by_their_scores():
    def labels(pool):
        return lambda vectors: keras.ops.argmax(keras.layers.Dense(2)(pool(vectors)), -1)

    assert summing(labels(tp.Pooling())).predict(TEXTS, verbose=0).shape == (2,)
    with pytest.raises(ValueError, match="reads padding"):
        summing(labels(lambda vectors: keras.ops.mean(vectors, 1))).predict(TEXTS)
