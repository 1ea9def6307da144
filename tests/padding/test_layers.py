"""`TokenEmbedding`, `Pooling`, `KeepMask` and `Sequential`."""

import functools
import pickle
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from pytorch import tiny
from recorded import checkpoint, close
from serving import Served
from support import as_bytes, plain, run_python

import tensorpiece as tp
from tensorpiece.common.internals import get_keras_mask

TEXTS = ["hi", "a much longer text"]
MASK = np.array([[0, 1, 1, 0], [1, 1, 1, 1], [0, 0, 0, 0]])


@functools.cache
def tokenizer(side="right"):
    """Its pad id is 1."""
    return tp.Tokenizer.from_vocab(tiny.TOKENS, padding_side=side, max_length=32)


def every_layer(kind=tp.Model, side="right"):
    text = keras.Input((), dtype="string", name="text")
    x = tp.TokenEmbedding(tokenizer().vocab_size, 4, max_positions=32)(tokenizer(side)(text))
    x = tp.KeepMask(layers.Conv1D(4, 3, padding="same", bias_initializer="ones"))(x)
    x = tp.KeepMask(layers.Add())([x, tp.KeepMask(layers.MultiHeadAttention(2, 2))(x, value=x, use_causal_mask=True)])
    x = tp.KeepMask(layers.Conv1D(4, 3, padding="same"))(layers.LayerNormalization()(x))
    return kind(text, layers.Concatenate()([tp.Pooling(mode)(x) for mode in ("mean", "max", "first", "last")]))


def stacked_rnns(side="left", **arguments):
    return tp.Sequential(
        [
            tokenizer(side),
            tp.TokenEmbedding(tokenizer().vocab_size, 4),
            tp.KeepMask(layers.Bidirectional(layers.LSTM(2, return_sequences=True, bias_initializer="ones"))),
            tp.KeepMask(layers.GRU(2, return_sequences=True, bias_initializer="ones")),
            tp.Pooling("max"),
        ],
        **arguments,
    )


def alone(model):
    return np.concatenate([model(tf.constant([text])) for text in TEXTS])


@pytest.mark.any_keras
def test_token_embedding_masks_any_pad_id_and_counts_real_tokens():
    layer = tp.TokenEmbedding(5, 3, max_positions=4)
    table, positions = (weight.numpy() for weight in layer.weights)
    vectors = layer({"input_ids": np.array([[9, 0, 2, -100], [1, 2, 3, 4], [1] * 4]), "attention_mask": MASK})
    close(vectors[0], [[0] * 3, table[0] + positions[0], table[2] + positions[1], [0] * 3])
    close(vectors[2], 0)
    assert plain(get_keras_mask(vectors)) == (MASK > 0).tolist()
    close(layer({"input_ids": tf.ragged.constant([[0, 2], [1]])})[0], vectors[0, 1:3])


def test_token_embedding_refuses_what_it_cannot_place():
    layer = tp.TokenEmbedding(5, 3, max_positions=3)
    tokens = {"input_ids": tf.ones([3, 4], tf.int32), "attention_mask": tf.constant(MASK)}
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_positions=3"):
        layer(tokens)
    compiled = tf.function(layer, jit_compile=True)(tokens).numpy()
    assert np.argwhere(np.isnan(compiled[..., 0])).tolist() == [[1, 3]]
    with pytest.raises(TypeError, match="whole dict"):
        layer(tokens["input_ids"])
    with pytest.raises(ValueError, match="return_attention_mask=True"):
        layer({"input_ids": tokens["input_ids"]})


@pytest.mark.any_keras
@pytest.mark.parametrize(
    ("mode", "wanted"), [("mean", [-3, 2.5]), ("max", [-2, 4]), ("first", [-2, 1]), ("last", [-4, 4])]
)
def test_pooling_reads_only_real_tokens(mode, wanted):
    values = np.array([[np.nan, -2, -4, 9], [1, 2, 3, 4], [5, 5, 5, 5]], np.float32)[..., None]
    close(tp.Pooling(mode)(values, mask=MASK)[:, 0], [*wanted, 0])
    close(tp.Pooling(mode)(values[None], mask=MASK[None])[0, :, 0], [*wanted, 0])
    assert tp.Pooling(mode, dtype="mixed_float16")(values, mask=MASK).dtype == "float16"


def test_a_missing_mask_or_another_length_is_refused():
    values = tf.ones([3, 4, 2])
    for layer in (tp.Pooling(), tp.KeepMask(layers.Dense(2))):
        with pytest.raises(ValueError, match="A mask comes from"):
            layer(values)
    with pytest.raises(ValueError, match="doesn't fit"):
        tp.Pooling()(values, mask=MASK[:, :1])
    for inner in (layers.Conv1D(2, 3), layers.GlobalAveragePooling1D()):
        with pytest.raises(ValueError, match="keeps the length"):
            tp.KeepMask(inner)(values, mask=MASK)
    with pytest.raises(TypeError, match="list of all its layers"):
        tp.Sequential([keras.Input((), dtype="string"), tokenizer()])


@pytest.mark.any_keras
def test_attention_leaves_each_mask_where_it_belongs():
    states = tp.TokenEmbedding(2, 2)({"input_ids": MASK, "attention_mask": MASK})
    queries = tf.ones([3, 4, 2])
    attention = tp.KeepMask(layers.MultiHeadAttention(1, 2))
    outputs, scores = attention(query=states, value=states, return_attention_scores=True)
    assert plain(get_keras_mask(outputs)) == plain(get_keras_mask(states)) == (MASK > 0).tolist()
    close(scores[0, 0, 1, ::3], 0)
    assert get_keras_mask(attention(queries, states)) is None
    assert get_keras_mask(tp.KeepMask(layers.Attention())([queries, states])) is None
    assert plain(get_keras_mask(tp.KeepMask(layers.Add())([queries, states]))) == (MASK > 0).tolist()


def test_keep_mask_passes_training_on():
    dropout = tp.KeepMask(layers.Dropout(0.5, seed=0))
    values = tf.ones([1, 4, 16])
    assert np.all(dropout(values, mask=MASK[1:2]))
    assert not np.all(dropout(values, mask=MASK[1:2], training=True))


@pytest.mark.any_keras
@pytest.mark.sweep
@pytest.mark.parametrize("side", ["left", "right"])
def test_plain_keras_gives_the_same_answer_in_any_batch(side, tmp_path):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*mask")
        model = every_layer(keras.Model, side)
        wanted = alone(model)
    close(model(tf.constant(TEXTS)), wanted)
    model.save(tmp_path / "model.keras")
    close(keras.saving.load_model(tmp_path / "model.keras")(tf.constant(TEXTS)), wanted)


@pytest.mark.any_keras
def test_the_layers_go_in_a_keras_sequential():
    stack = [tp.TokenEmbedding(tokenizer().vocab_size, 4), tp.KeepMask(layers.Conv1D(2, 3, padding="same"))]
    model = keras.Sequential([tokenizer(), *stack, tp.Pooling("max")])
    close(model(tf.constant(TEXTS)), alone(model))


@pytest.mark.any_keras
def test_stacked_rnns_keep_their_masks_when_stored(tmp_path):
    model = stacked_rnns(name="stack")
    assert isinstance(model, tp.Model)
    assert model.layers[0] is tokenizer("left")
    wanted = alone(model)
    model.save(tmp_path / "model.keras")
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    for copy in (keras.saving.load_model(tmp_path / "model.keras"), pickle.loads(pickle.dumps(model)), clone):
        assert (type(copy), copy.name) == (tp.Sequential, "stack")
        close(copy(TEXTS), wanted)


def test_a_sequential_takes_words_or_an_encoder():
    encoder = tp.Encoder.from_pretrained(checkpoint(), is_split_into_words=True)
    model = tp.Sequential([encoder, tp.Pooling()])
    close(model([["hi", ""], ["two", "words"]])[0], np.mean(encoder([["hi"]])["last_hidden_state"][0], 0))


@pytest.mark.slow
@pytest.mark.any_keras
def test_a_sequential_trains_exports_and_loads_in_a_new_process(tmp_path):
    model = stacked_rnns()
    model.compile("adam", "mse")
    history = model.fit(TEXTS, np.ones((2, 2)), epochs=3, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
    model.export(tmp_path / "export")
    close(Served(tmp_path / "export")(text=TEXTS)["output_0"], alone(model))
    model.save(tmp_path / "model.keras")
    script = """
import sys, keras, tensorpiece
print(keras.saving.load_model(sys.argv[1]).predict(sys.argv[2:], verbose=0).tolist())"""
    close(run_python(script, tmp_path / "model.keras", *TEXTS), alone(model))


@pytest.mark.slow
@pytest.mark.any_keras
def test_the_layers_train_under_xla():
    model = every_layer(side="left")
    model.compile("adam", "mse", jit_compile=True)
    history = model.fit(TEXTS, np.ones((2, 16)), epochs=3, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
    close(model.predict(TEXTS, verbose=0), alone(model))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["tf_saved_model", "portable", "onnx", "litert"])
def test_every_kind_of_export_gives_the_same_answer_in_any_batch(form, tmp_path):
    model = every_layer(side="left")
    path = tmp_path / "model"
    model.export(path, **{"portable": True} if form == "portable" else {"format": form})
    if form == "onnx":
        import onnxruntime

        (answers,) = onnxruntime.InferenceSession(path).run(None, {"text": as_bytes(TEXTS)})
    elif form == "litert":
        from ai_edge_litert.interpreter import Interpreter

        answers = Interpreter(str(path)).get_signature_runner("serving_default")(text=as_bytes(TEXTS))["output_0"]
    else:
        answers = Served(path)(text=TEXTS)["output_0"]
    close(answers, alone(model), 1e-4)


def test_a_bidirectional_layer_gets_no_warning():
    layer = tp.KeepMask(keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True)))
    with warnings.catch_warnings(action="error"):
        assert layer(tf.ones([1, 3, 2]), mask=tf.constant([[1, 1, 0]])).shape == (1, 3, 4)


@pytest.mark.parametrize("options", [{"strides": 2, "padding": "same"}, {"padding": "valid"}], ids=str)
def test_a_layer_that_changes_the_length_is_refused_when_the_model_is_built(options):
    with pytest.raises(ValueError, match=r"^KeepMask is for a layer that keeps the length"):
        tp.KeepMask(keras.layers.Conv1D(2, 3, **options))(keras.Input((None, 2)))
