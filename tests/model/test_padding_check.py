"""The check that more padding changes no answer."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from pytorch import tiny
from recorded import checkpoint, load
from support import run_python

import tensorpiece as tp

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
        tp.check_padding(model, inputs)
    assert layer is None or f"output changes is {layer!r}" in str(caught.value)
    return str(caught.value)


def passes(model, inputs=TEXTS):
    tp.check_padding(model, inputs)


def cannot_tell(model, reason, inputs=TEXTS):
    with pytest.raises(ValueError, match=f"(?s)Can't tell.*{reason}"):
        tp.check_padding(model, inputs)


@pytest.mark.any_keras
def test_max_pooling_is_refused_with_the_fixes():
    message = refused(on_states(max_pooling))
    assert all(fix in message for fix in ("tp.Pooling", "tp.KeepMask", 'padding="max_length"', "check_padding=False"))
    assert "train the model again" in message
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

    inputs = (TEXTS, tf.random.normal([5, 3, 8]))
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
    "two convolutions with strides": lambda x: max_pooling(conv(7, "valid", strides=3)(conv(7, "valid", strides=3)(x))),
    "a kernel of 15": lambda x: max_pooling(conv(15, "valid")(x)),
    "a dilation of 32": lambda x: max_pooling(conv(2, "valid", dilation_rate=32)(x)),
    "pooling between convolutions": lambda x: max_pooling(
        conv(5, "valid")(layers.MaxPooling1D(5)(conv(5, "valid")(x)))
    ),
    "a probability": lambda x: layers.Dense(1, activation="sigmoid")(max_pooling(x)),
}
SOUND = {
    "tokens that differ only at padding": lambda x: conv()(x),
    "attention's scores": lambda x: attention()(x, x, return_attention_scores=True),
    "a reversed sequence": lambda x: layers.GRU(2, return_sequences=True, go_backwards=True)(x),
    "two sequences joined": lambda x: ops.concatenate([x, x], 1),
    "a class": lambda x: ops.argmax(tp.Pooling()(x), -1),
    "a difference that is zero": lambda x: tp.Pooling()(x) - layers.GlobalAveragePooling1D()(x),
}

# Nothing can be proved of these, and nothing is wrong with them.
RANDOM_OR_MIXING = {
    "rows that are mixed": lambda x: ops.matmul(tp.Pooling()(x), ops.transpose(tp.Pooling()(x))),
    "a centred batch": lambda x: tp.Pooling()(x) - ops.mean(tp.Pooling()(x), 0),
    "the batch's maximum": lambda x: tp.Pooling()(x) - ops.max(tp.Pooling()(x), 0),
    "dropout at inference": lambda x: tp.Pooling()(layers.Dropout(0.1)(x, training=True)),
    "slight noise": lambda x: tp.Pooling()(layers.GaussianNoise(1e-4)(x, training=True)),
    "one coin for each call": lambda x: layers.Dropout(0.5, (1, 1))(tp.Pooling()(x), training=True),
}
LENGTHS = tf.constant(
    ["a b c d e f g h i " * (count // 9) + "j " * (count % 9) for count in (1, 4, 9, 20, 30, 45, 60, 90)]
)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("name", RANDOM_OR_MIXING)
def test_models_that_are_random_or_mix_rows_are_taken(name, side):
    plain = on_vectors(RANDOM_OR_MIXING[name], padding_side=side)
    assert len(tp.Model(plain.input, plain.output).predict_on_batch(TEXTS)) == len(TEXTS)
    if "coin" not in name and "noise" not in name:  # Those may give the same answer twice, and then pass.
        cannot_tell(plain, "random, or mixes")


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("name", UNSOUND)
def test_unsound_models_are_refused(name, side):
    model = on_vectors(UNSOUND[name], padding_side=side, max_length=128)
    refused(model, LENGTHS, layer=None if "random" in name or side == "left" else "culprit")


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
    cannot_tell(on_vectors(mean, max_length=4), "too alike", LENGTHS[1:])  # Every row is truncated.
    cannot_tell(on_vectors(mean, pad_to_multiple_of=8), "too alike", LENGTHS[:2])
    cannot_tell(on_vectors(mean), "too alike", ["a"])
    cannot_tell(on_vectors(mean), "no rows", [])


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["two convolutions with strides", "a dilation of 32", "pooling between convolutions"])
def test_export_tries_long_texts(name, tmp_path):
    plain = on_vectors(UNSOUND[name], max_length=128)
    with pytest.raises(ValueError, match="reads padding"):
        tp.Model(plain.input, plain.output).export(tmp_path)


def test_padding_of_other_sequences_and_the_advice_for_each():
    text = keras.Input((), dtype="string", name="text")
    vectors = tp.TokenEmbedding(len(tiny.TOKENS), 16)(tokenizer(add_special_tokens=False)(text))
    texts = ["a", "a b", "a b c a"]

    features = keras.Input((None, 2), name="features")
    data = (texts, [np.full((len(each.split()), 2), -1.0) for each in texts])
    refused(keras.Model([text, features], max_pooling(layers.Concatenate()([vectors, features]))), data)
    passes(
        keras.Model([text, features], tp.Pooling("max")(tp.KeepMask(layers.Concatenate())([vectors, features]))), data
    )

    tags = keras.Input((None,), dtype="int32", name="tags")
    data = (["a", "a b", "a b"], [[1, 2, 3], [4], [2, 2]])
    for mask_zero, check in ((False, refused), (True, passes)):
        pooled = layers.GlobalAveragePooling1D(name="culprit")(layers.Embedding(5, 4, mask_zero=mask_zero)(tags))
        check(keras.Model([text, tags], layers.Concatenate()([tp.Pooling()(vectors), pooled])), data)

    sentences = keras.Input((None,), dtype="string", name="sentences")
    vectors = tp.Pooling()(tp.TokenEmbedding(len(tiny.TOKENS), 16)(tokenizer()(sentences)))
    documents = [["a b"], ["a", "b c"], ["c", "a", "a b c"]]
    refused(keras.Model(sentences, layers.GlobalAveragePooling1D(name="culprit")(vectors)), documents)
    passes(keras.Model(sentences, tp.Pooling()(vectors, mask=ops.not_equal(sentences, ""))), documents)


def test_the_advice_for_time_series_and_for_text_vectorization():
    series = keras.Input((None, 2))
    data = [np.ones((length, 2)) for length in (1, 3, 6)]
    assert "Masking()" in refused(keras.Model(series, layers.GRU(4, name="culprit")(series)), data)
    passes(keras.Model(series, layers.GRU(4)(layers.Masking()(series))), data)

    def vectorized(text, **options):
        ids = layers.TextVectorization(vocabulary=["tea", "text"], **options)(text)
        return layers.GlobalAveragePooling1D(name="culprit")(layers.Embedding(4, 4)(ids))

    assert "output_sequence_length" in refused(on_text(vectorized))
    passes(on_text(functools.partial(vectorized, output_sequence_length=8)))


def test_a_maximum_that_only_a_very_short_text_shows():
    texts = [" ".join(tiny.TOKENS[5:][:count]) for count in (14, 18, 30)]
    refused(on_vectors(max_pooling, add_special_tokens=False), texts)


def test_one_keep_mask_around_a_block():
    class Block(layers.Layer):
        def __init__(self):
            super().__init__()
            self.attention = attention()
            self.norm = layers.LayerNormalization()

        def call(self, x):
            return self.norm(x + self.attention(x, x))

    pool = layers.GlobalAveragePooling1D(name="culprit")
    assert "around it may do" in refused(on_vectors(lambda x: pool(Block()(x))))
    passes(on_vectors(lambda x: pool(tp.KeepMask(Block())(x))))


def in_batches(texts, **options):
    return tf.data.Dataset.from_tensor_slices(texts).batch(2).map(lambda text: tokenizer(**options)(text))


@pytest.mark.parametrize("side", SIDES)
def test_a_tokenizer_in_tf_data(side):
    def translator(mask_zero):
        source, target = (keras.Input((None,), dtype="int32", name=name) for name in ("source", "target"))
        embedding = layers.Embedding(64, 8, mask_zero=mask_zero)
        return keras.Model([source, target], attention(name="culprit")(embedding(target), embedding(source)))

    def as_ids(tokens):
        ids = (tokens["input_ids"] + 1) * tokens["attention_mask"]
        return ({"source": ids, "target": tf.ones([2, 3], tf.int32)},)

    batches = in_batches(LENGTHS[:4], padding_side=side)
    refused(translator(mask_zero=False), batches.map(as_ids))
    passes(translator(mask_zero=True), batches.map(as_ids))

    def on_tokens(pool):
        return Subclass(lambda tokens, embed, pool: pool(embed(tokens)), tp.TokenEmbedding(64, 4), pool)

    refused(on_tokens(layers.Lambda(lambda x: ops.mean(x, 1), name="culprit")), batches)
    passes(on_tokens(tp.Pooling()), batches)
    passes(on_tokens(layers.GlobalMaxPooling1D()), in_batches(LENGTHS[:4], padding="max_length", max_length=8))


def test_integers_that_were_never_padded():
    digits = keras.Input((None,), dtype="int32")
    model = tp.Model(digits, layers.GlobalAveragePooling1D()(layers.Embedding(10, 4)(digits)))
    batches = [np.array([[1, 0, 2], [3, 4, 0]]), np.array([[5, 0], [6, 7]])]
    assert model.predict((batch for batch in batches), verbose=0).shape == (4, 4)
    cannot_tell(model, "show none", (batch for batch in batches))
    passes(model, batches[0])
    digits = keras.Input((2,), dtype="int32")
    passes(keras.Model(digits, layers.Dense(1)(digits)), batches[1])


def test_a_string_that_is_no_sequence():
    text, country = (keras.Input((), dtype="string", name=name) for name in ("text", "country"))
    vectors = tp.Pooling()(tp.TokenEmbedding(len(tiny.TOKENS), 16)(tokenizer()(text)))
    one_hot = layers.StringLookup(vocabulary=["de", "fr"], output_mode="one_hot")(country)
    passes(keras.Model([text, country], layers.Concatenate()([vectors, one_hot])), (TEXTS, ["de"] * 5))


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
        if options == {"padding": False}:
            refused(wrong, tokens)
        else:
            cannot_tell(wrong, "only one", tokens)
            refused(wrong, in_batches(LENGTHS[:4], **options))
        passes(model(tp.Pooling("max")), tokens)
    passes(wrong, encoder().tokenizer(texts, padding="max_length", max_length=20))
    passes(wrong, in_batches(TEXTS, padding="max_length"))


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
    cannot_tell(model, "random")
    for variable, value in zip(model.variables, before, strict=True):
        np.testing.assert_array_equal(variable, value)
    assert not any("call" in vars(layer) for layer in model.layers)


def test_a_model_that_fails_proves_nothing():
    def on_five_rows(text, tokenizer):
        return tf.reshape(tokenizer(text)["input_ids"][:, 0], [5, 1])

    model = Subclass(on_five_rows, tokenizer())
    model(TEXTS)
    cannot_tell(model, "fails on a batch of three")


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
    passes(load(tp.TextClassifier))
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

def is_refused(model):
    try:
        tp.check_padding(model, tf.constant(["hi", "a longer text"]))
    except ValueError as error:
        return "reads padding" in str(error) or str(error)
    return False

with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    encoder = tp.Encoder.from_pretrained(checkpoint(), output="last_hidden_state")
    head = [keras.layers.Dropout(0.5), keras.layers.BatchNormalization(), keras.layers.Dense(2)]
    models = [tp.Sequential([encoder, pool, *head]) for pool in (tp.Pooling(), keras.layers.GlobalMaxPooling1D())]
    inside = list(map(is_refused, models))
print(json.dumps([inside, list(map(is_refused, models))]))"""
    assert run_python(script) == [[False, True]] * 2
