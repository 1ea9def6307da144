"""The check that more padding changes no answer."""

import functools
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from pytorch import tiny
from recorded import checkpoint, load
from support import run_python

import tensorpiece as tp
from tensorpiece.model import padding_check
from tensorpiece.model.padding_check import check_padding

TEXTS = tf.constant(["hi", "", "a much longer text " * 20, "tea", "more"])


@functools.cache
def tokenizer(**options):
    return tp.Tokenizer.from_config(vocabulary().get_config() | options)


@functools.cache
def vocabulary():
    return tp.Tokenizer.from_vocab(tiny.TOKENS, max_length=32)


@functools.cache
def encoder(**options):
    return tp.Encoder.from_pretrained(checkpoint(), **{"max_length": 32} | options)


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def on_text(function):
    text = keras.Input((), dtype="string", name="text")
    return keras.Model(text, function(text))


def on_vectors(head, **options):
    return on_text(lambda text: head(tp.TokenEmbedding(len(tiny.TOKENS), 16)(tokenizer(**options)(text))))


def on_states(head, **options):
    return on_text(lambda text: head(encoder(**options)(text)["last_hidden_state"]))


class Subclass(keras.Model):
    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = list(parts)

    def call(self, inputs):
        return self.function(inputs, *self.parts)


def max_pooling(x):
    return layers.GlobalMaxPooling1D(name="culprit")(x)


def attention(**arguments):
    return layers.MultiHeadAttention(2, 8, **arguments)


def conv(size=3, padding="same", **arguments):
    return layers.Conv1D(8, size, padding=padding, bias_initializer="ones", **arguments)


def refused(model, inputs=TEXTS, layer="culprit"):
    with pytest.raises(ValueError, match="reads padding") as caught:
        check_padding(model, inputs)
    assert layer is None or f"output changes is {layer!r}" in str(caught.value)
    return str(caught.value)


def passes(model, inputs=TEXTS):
    """A model that fails would pass too, so each of the check's calls must succeed."""
    model(keras.tree.map_structure(lambda column: column[:2], inputs))
    run = padding_check._run
    with mock.patch.object(padding_check, "_run", lambda *arguments: run(*arguments) or pytest.fail("a call failed")):
        check_padding(model, inputs)


@pytest.mark.any_keras
def test_max_pooling_is_refused_with_the_fixes():
    message = refused(on_states(max_pooling))
    assert all(fix in message for fix in ("tp.Pooling", "tp.KeepMask", 'padding="max_length"', "check_padding=False"))
    passes(on_text(lambda text: tp.Pooling("max")(encoder()(text, output_hidden_states=True)["hidden_states"][1])))


def test_a_residual_block_is_refused():
    pool = layers.GlobalAveragePooling1D(name="culprit")
    refused(on_states(lambda x: pool(x + attention()(x, x))))
    passes(on_states(lambda x: pool(tp.KeepMask(layers.Add())([x, tp.KeepMask(attention())(x, x)]))))
    added = on_states(lambda x: pool(layers.Add()([x, attention()(x, x)])))
    if np.allclose(added(TEXTS[:1])[0], added(TEXTS[::3])[0], atol=1e-5):  # Keras 3.15 keeps this mask.
        passes(added)
    else:
        refused(added)


@pytest.mark.sweep
@pytest.mark.parametrize("side", ["right", "left"])
def test_a_decoder_of_two_layers_is_refused(side):
    def decode(inputs, encoder, *attentions):
        text, steps = inputs
        states = encoder(text)["last_hidden_state"]
        for layer in attentions:
            steps = steps + layer(steps, states)
        return steps

    inputs = (TEXTS, tf.random.normal([5, 3, 8]))  # As many steps as the shortest trial has tokens.
    wrong = Subclass(decode, encoder(padding_side=side), attention(), attention(name="culprit"))
    wrong((TEXTS[:1], inputs[1][:1]))
    refused(wrong, inputs)
    passes(Subclass(decode, encoder(padding_side=side), tp.KeepMask(attention()), tp.KeepMask(attention())), inputs)


SIDES = ["right", pytest.param("left", marks=pytest.mark.slow)]
UNSOUND = {
    "a convolution on the last one's padding": lambda x: conv(name="culprit")(conv()(x)),
    "a convolution wider than a short text": lambda x: max_pooling(conv(7, "valid")(x)),
    "a softmax over all positions": lambda x: layers.Softmax(1, name="culprit")(x * 1.0),
    "one bad output among good ones": lambda x: {"good": tp.Pooling()(x), "bad": max_pooling(x)},
    "a bad output beside a random one": lambda x: [layers.Dropout(0.5)(x, training=True), max_pooling(x)],
    "a probability": lambda x: layers.Dense(1, activation="sigmoid")(max_pooling(x)),
}
SOUND = {
    "tokens that differ only at padding": lambda x: conv()(x),
    "attention's scores": lambda x: attention()(x, x, return_attention_scores=True),
    "a reversed sequence": lambda x: layers.GRU(2, return_sequences=True, go_backwards=True)(x),
    "two sequences joined": lambda x: ops.concatenate([x, x], 1),
    "rows that are mixed": lambda x: ops.matmul(tp.Pooling()(x), ops.transpose(tp.Pooling()(x))),
    "dropout at inference": lambda x: tp.Pooling()(layers.Dropout(0.1)(x, training=True)),
    "slight noise": lambda x: tp.Pooling()(layers.GaussianNoise(1e-4)(x, training=True)),
    "one coin for each call": lambda x: layers.Dropout(0.5, (1, 1))(tp.Pooling()(x), training=True),
    "a class": lambda x: ops.argmax(tp.Pooling()(x), -1),
    "a difference that is zero": lambda x: tp.Pooling()(x) - layers.GlobalAveragePooling1D()(x),
}


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("name", UNSOUND)
def test_unsound_models_are_refused(name, side):
    refused(on_vectors(UNSOUND[name], padding_side=side), layer=None if "random" in name else "culprit")


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("name", SOUND)
def test_sound_models_pass(name, side):
    passes(on_vectors(SOUND[name], padding_side=side))


def test_the_first_position_is_padding_only_on_the_left():
    passes(on_vectors(lambda x: x[:, 0]))
    refused(on_vectors(lambda x: x[:, 0], padding_side="left"), layer=None)


def test_the_options_of_the_tokenizer_decide_whether_widths_vary():
    passes(on_vectors(max_pooling, padding="max_length"))
    passes(on_vectors(max_pooling, max_length=8, pad_to_multiple_of=8))
    mean = layers.Lambda(lambda x: ops.mean(x, 1), name="culprit")
    refused(on_vectors(mean, pad_to_multiple_of=8))
    refused(on_vectors(mean, max_length=4), TEXTS[2:3])  # Every row of this batch is truncated.
    refused(on_vectors(mean), tf.constant(["a"]))


def test_ids_with_no_mask():
    def bag(mask_zero):
        ids = functools.partial(tokenizer(return_attention_mask=False), output="input_ids")
        pool = layers.GlobalAveragePooling1D(name="culprit")
        return on_text(lambda text: pool(layers.Embedding(64, 4, mask_zero=mask_zero)(ids(text))))

    refused(bag(mask_zero=False))
    refused(bag(mask_zero=True))  # The pad id is 1.


def test_two_towers_of_which_one_is_unsound():
    def towers(pool):
        query, passage = (keras.Input((), dtype="string", name=name) for name in ("query", "passage"))
        embedding = tp.TokenEmbedding(len(tiny.TOKENS), 16)
        vectors = [
            tp.Pooling()(embedding(tokenizer()(query))),
            pool(embedding(tokenizer()(passage, padding_side="left"))),
        ]
        return keras.Model({"query": query, "passage": passage}, layers.Dot(1, normalize=True)(vectors))

    inputs = {"query": TEXTS, "passage": TEXTS[::-1]}
    passes(towers(tp.Pooling("last")), inputs)
    refused(towers(max_pooling), inputs)


@pytest.mark.slow
def test_tokens_that_an_encoder_pads_or_that_come_padded():
    def model(pool):
        return Subclass(lambda tokens, layer, pool: pool(layer(tokens)["last_hidden_state"]), encoder(), pool)

    wrong = model(layers.GlobalMaxPooling1D(name="culprit"))
    wrong(TEXTS[:1])
    texts = ["hi", "a longer text"]
    for options in ({}, {"padding_side": "left"}, {"padding": False}):
        tokens = encoder().tokenizer(texts, **options)
        refused(wrong, tokens)
        passes(model(tp.Pooling("max")), tokens)
    passes(wrong, encoder().tokenizer(texts, padding="max_length", max_length=20))
    passes(wrong, encoder().tokenizer(TEXTS, padding="max_length"))


@pytest.mark.slow
def test_a_traced_call_is_checked_and_keeps_no_trace_of_it():
    function = tf.function(lambda text, tokenizer: tf.reduce_mean(tokenizer(text)["input_ids"] * 10, 1))
    model = Subclass(function, tokenizer())
    refused(model, layer=None)
    assert not tf.config.functions_run_eagerly()
    assert model(TEXTS[:1]).numpy().tolist() == [np.sum(tokenizer()("hi")["input_ids"]) * 10 // 4]


def test_no_variable_changes():
    def head(x):
        normalized = layers.BatchNormalization()(tp.Pooling()(x), training=True)
        return layers.Dropout(0.5)(normalized, training=True)

    model = on_vectors(head)
    before = [variable.numpy() for variable in model.variables]
    check_padding(model, TEXTS)
    for variable, value in zip(model.variables, before, strict=True):
        np.testing.assert_array_equal(variable, value)
    assert not any("call" in vars(layer) for layer in model.layers)


def test_a_model_that_fails_or_has_no_tokenizer_proves_nothing():
    calls = []
    check_padding(Subclass(calls.append), TEXTS)
    assert not calls
    check_padding(Subclass(lambda text, tokenizer: calls.append(text) + 1, tokenizer()), TEXTS)
    assert calls


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(dtype):
    keras.config.set_dtype_policy(dtype)
    try:
        block = tp.KeepMask(attention())
        passes(on_states(lambda x: layers.Dense(2)(tp.Pooling()(block(x, x))), dtype=dtype))
        refused(on_states(lambda x: layers.Dense(2)(max_pooling(x)), dtype=dtype))
        refused(on_vectors(lambda x: layers.Dense(2)(max_pooling(x))))
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.mark.slow
def test_task_models_and_all_outputs_of_an_encoder():
    for kind in (tp.TextClassifier, tp.TextEmbedder, tp.TokenClassifier, tp.MaskedLM, tp.TextGenerator):
        passes(on_text(load(kind)))
    passes(on_text(encoder(output_hidden_states=True, output_attentions=True, return_offsets_mapping=True)))
    passes(on_text(encoder(return_overflowing_tokens=True, padding_side="left")))
    refused(on_states(max_pooling, padding=False))
    tagger = load(tp.TokenClassifier)
    refused(on_text(lambda text: ops.mean(tagger(text), 1)), layer=None)


@pytest.mark.slow
def test_under_a_strategy():
    script = """
import json, keras, tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import tensorpiece as tp
from recorded import checkpoint
from tensorpiece.model.padding_check import check_padding

def is_refused(model):
    try:
        check_padding(model, tf.constant(["hi", "a longer text"]))
    except ValueError:
        return True
    return False

with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    encoder = tp.Encoder.from_pretrained(checkpoint(), output="last_hidden_state")
    head = [keras.layers.Dropout(0.5), keras.layers.BatchNormalization(), keras.layers.Dense(2)]
    models = [tp.Sequential([encoder, pool, *head]) for pool in (tp.Pooling(), keras.layers.GlobalMaxPooling1D())]
    inside = list(map(is_refused, models))
print(json.dumps([inside, list(map(is_refused, models))]))"""
    assert run_python(script) == [[False, True]] * 2
