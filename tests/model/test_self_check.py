"""When a `tp.Model` checks that it reads no padding, and how that is turned off and stored."""

import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import SPECIALS

import tensorpiece as tp
from tensorpiece.model.trial import Trial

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


@pytest.mark.sweep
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


@pytest.mark.sweep
@pytest.mark.parametrize("lacks", [("format_version",), ("format_version", "check_padding")], ids=["5", "4"])
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_model_of_an_earlier_format_is_not_checked(make, lacks):
    model = make()
    model(TEXTS)
    stored = keras.saving.serialize_keras_object(model)
    for name in lacks:
        del stored["build_config"][name]
        stored["config"].pop(name, None)
    assert keras.saving.deserialize_keras_object(stored).predict(TEXTS, verbose=0).shape == (2, 8)


def test_a_batch_that_proves_nothing_is_no_pass():
    model = tp.Sequential(unsound_layers())
    for texts in (["a"], ["a", "b"]):
        assert len(model.predict_on_batch(texts)) == len(texts)
    with pytest.raises(ValueError, match="reads padding"):
        model.predict_on_batch(TEXTS)


def bag_of_ids(mask_zero, **options):
    ids = keras.Input((None,), dtype="int32")
    vectors = keras.layers.Embedding(9, 4, mask_zero=mask_zero)(ids)
    pooled = keras.layers.Dropout(0.5)(keras.layers.GlobalAveragePooling1D()(vectors))
    model = tp.Model(ids, keras.layers.Dense(1)(pooled), **options)
    model.compile("sgd", "mse")
    return model


def rows_of_ids():
    return tf.data.Dataset.range(24).map(lambda number: (tf.range(1, number % 7 + 2), tf.cast(number, tf.float32)))


def test_ids_that_come_padded():
    batches = rows_of_ids().padded_batch(2)
    with pytest.raises(ValueError, match="reads padding"):
        bag_of_ids(mask_zero=False).fit(batches, verbose=0)
    fixed = rows_of_ids().padded_batch(2, ([8], []))
    with_open_shapes = tf.data.Dataset.from_generator(lambda: fixed, output_signature=batches.element_spec)
    model = bag_of_ids(mask_zero=False)
    assert model.evaluate(fixed, verbose=0) == model.evaluate(with_open_shapes, verbose=0)
    with pytest.raises(ValueError, match="reads padding"):  # Now it has seen two widths.
        model.predict(np.array([[1, 2, 3], [4, 0, 0]]))


def test_no_example_is_lost_and_no_seed_moves():
    def trained(check_padding):
        keras.utils.set_random_seed(0)
        model = bag_of_ids(mask_zero=True, check_padding=check_padding)
        model.fit(rows_of_ids().shuffle(24, seed=1).padded_batch(2), epochs=2, verbose=0)
        return model

    model = trained(True)
    keras.tree.map_structure(np.testing.assert_array_equal, model.get_weights(), trained(False).get_weights())
    batches = rows_of_ids().padded_batch(2)
    once = iter(batches)
    stream = tf.data.Dataset.from_generator(lambda: once, output_signature=batches.element_spec)
    fresh = bag_of_ids(mask_zero=True)
    fresh.set_weights(model.get_weights())
    np.testing.assert_array_equal(fresh.predict(stream, verbose=0), model.predict(batches, verbose=0))


def test_a_pass_is_not_repeated(monkeypatch):
    model = bag_of_ids(mask_zero=True)
    model.train_on_batch([[1], [1, 2]], [0.0, 1.0])
    monkeypatch.setattr(Trial, "doubt", None)
    assert model.predict_on_batch([[1], [1, 2, 3, 4]]).shape == (2, 1)


def summing(head):
    """Its padding is zeros, until the first `Dense` has a bias."""
    text = keras.Input((), dtype="string", name="text")
    vectors = tp.TokenEmbedding(7, 8)(tp.Tokenizer.from_vocab([*SPECIALS, *"ab"])(text))
    return tp.Model(text, head(keras.layers.Dense(2)(vectors)))


def test_weights_that_start_at_zero_hide_nothing_from_fit():
    model = summing(lambda vectors: keras.ops.sum(vectors, 1))
    model.compile(loss="mse")
    assert np.isfinite(model.evaluate(TEXTS, [0.0, 1.0], verbose=0))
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
