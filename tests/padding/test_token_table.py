"""How the table of a `TokenEmbedding` starts, and what becomes of an id that it lacks."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import SPECIALS, run_python

import tensorpiece as tp

MATRIX = np.arange(14, dtype="float32").reshape(7, 2)
STARTS = [{"weights": MATRIX}, {"weights": [MATRIX]}, {"embeddings_initializer": keras.initializers.Constant(MATRIX)}]


@pytest.fixture(scope="module")
def tokenizer():
    return tp.Tokenizer.from_vocab([*SPECIALS, "tea", "milk"], add_special_tokens=False)


@pytest.mark.any_keras
@pytest.mark.parametrize("start", STARTS)
def test_the_table_starts_as_in_keras(start):
    layer = tp.TokenEmbedding(7, 2, max_positions=3, **start)
    wanted = keras.layers.Embedding(7, 2, **start)(np.arange(7))
    np.testing.assert_array_equal(layer.weights[0], wanted)
    assert np.abs(layer.weights[1]).max() <= 0.05


@pytest.mark.any_keras
def test_the_config_has_the_initializer():
    config = tp.TokenEmbedding(7, 2, **STARTS[2]).get_config()
    np.testing.assert_array_equal(tp.TokenEmbedding.from_config(config).weights[0], MATRIX)
    del config["embeddings_initializer"]
    assert np.abs(tp.TokenEmbedding.from_config(config | {"format_version": 5}).weights[0]).max() <= 0.05


@pytest.mark.slow
def test_a_frozen_table_reloads_in_a_new_process(tokenizer, tmp_path):
    paths = [tmp_path / f"{number}.keras" for number in range(2)]
    for path, start in zip(paths, STARTS[1:], strict=True):
        tp.Sequential([tokenizer, tp.TokenEmbedding(7, 2, trainable=False, **start), tp.Pooling()]).save(path)
    script = """
import json, sys, keras, tensorpiece
models = map(keras.saving.load_model, sys.argv[1:])
print(json.dumps([[len(model.trainable_weights), model(["milk"]).numpy().tolist()] for model in models]))"""
    assert run_python(script, *paths) == [[0, [[12, 13]]]] * 2


@pytest.mark.any_keras
def test_a_table_that_is_too_small_is_refused_when_the_model_is_made(tokenizer):
    with pytest.raises(ValueError, match="`vocab_size` of 7"):
        tp.Sequential([tokenizer, tp.TokenEmbedding(6, 2)])
    tokens = {name: keras.KerasTensor((None, None), "int32") for name in ("input_ids", "attention_mask")}
    assert tp.TokenEmbedding(6, 2)(tokens).shape == (None, None, 2)


@pytest.mark.any_keras
def test_a_stored_model_whose_table_is_too_small_still_loads(tokenizer):
    config = tp.Sequential([tokenizer, tp.TokenEmbedding(7, 2)]).get_config()
    config["layers"][-1]["config"]["input_dim"] = 6
    loaded = tp.Sequential.from_config(config)
    assert loaded(["tea"]).shape == (1, 1, 2)
    with pytest.raises(tf.errors.InvalidArgumentError, match="vocab_size"):
        loaded(["milk"])


@pytest.mark.parametrize("unknown", [7, -1])
def test_an_id_with_no_row_is_an_error_or_nan(unknown):
    layer = tp.TokenEmbedding(7, 2)
    tokens = {"input_ids": tf.constant([[6, unknown, unknown]]), "attention_mask": tf.constant([[1, 1, 0]])}
    for run in (layer, tf.function(layer)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="vocab_size"):
            run(tokens)
    compiled = tf.function(layer, jit_compile=True)(tokens)
    assert np.isnan(compiled[0, :, 0]).tolist() == [False, True, False]
