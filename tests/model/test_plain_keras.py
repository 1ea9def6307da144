"""Our layers in a plain `keras.Model`: subclassed, Functional or Sequential."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from pytorch import tiny
from recorded import FAMILIES, GENERATION, NUMBERS, PAIRS, checkpoint, close, load, write_checkpoint
from serving import Served
from support import plain

import tensorpiece as tp

TEXTS = tf.constant(["tea", "a longer text"])
LABELS = np.array([0.0, 1.0])


def encoder(**options):
    return tp.Encoder.from_pretrained(checkpoint(), dropout=0, **options)


@keras.saving.register_keras_serializable(package="tests")
class Holder(keras.Model):
    def __init__(self, layer, **kwargs):
        super().__init__(**kwargs)
        self.layer = layer
        self.head = keras.layers.Dense(1)

    def call(self, inputs):
        text, numbers = inputs
        values = keras.ops.cast(self.layer(text), "float32")
        return self.head(keras.ops.concatenate([keras.ops.mean(values, 1, keepdims=True), numbers], 1))

    def get_config(self):
        return {"layer": keras.saving.serialize_keras_object(self.layer)}

    @classmethod
    def from_config(cls, config):
        return cls(keras.saving.deserialize_keras_object(config["layer"]))


FIRST_LAYERS = {
    "Tokenizer": lambda: tp.Tokenizer.from_pretrained(checkpoint(), output="input_ids"),
    "Encoder": lambda: encoder(output="pooler_output"),
    "TextEmbedder": lambda: load(tp.TextEmbedder),
}


@pytest.mark.sweep
@pytest.mark.any_keras
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("kind", FIRST_LAYERS)
def test_a_subclass_reloads_whole(kind, tmp_path):
    model = Holder(FIRST_LAYERS[kind]())
    model.compile(keras.optimizers.Adam(0.1), "mse", run_eagerly=True)
    inputs = (TEXTS, tf.ones([2, 3]))
    model.train_on_batch(inputs, LABELS)
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, again):
        each.train_on_batch(inputs, LABELS)
    close(again(inputs), model(inputs))


@pytest.mark.parametrize("kind", FIRST_LAYERS)
def test_a_sequential_needs_no_input(kind):
    first = FIRST_LAYERS[kind]()
    model = keras.Sequential([first, keras.layers.Identity()])
    close(model(TEXTS), first(TEXTS))
    assert model.inputs[0].dtype == "string"


@pytest.mark.sweep
@pytest.mark.any_keras
@pytest.mark.parametrize(("side", "output"), [("left", None), ("right", "last_hidden_state")])
def test_the_states_carry_a_mask(side, output, tmp_path):
    text = keras.Input((), dtype="string", name="text")
    states = encoder(padding_side=side, output=output)(text)
    states = states if output else states["last_hidden_state"]
    pooled = [keras.layers.LSTM(4)(states), keras.layers.GlobalAveragePooling1D()(states)]
    model = keras.Model(text, keras.layers.Concatenate()(pooled))
    alone = model(TEXTS[:1])[0]
    close(model(TEXTS)[0], alone)
    model.save(tmp_path / "model.keras")
    close(keras.saving.load_model(tmp_path / "model.keras")(TEXTS)[0], alone)
    model.export(tmp_path / "export", verbose=False)
    close(Served(tmp_path / "export")(text=TEXTS.numpy())["output_0"][0], alone)


def test_hidden_states_carry_a_mask_unless_an_earlier_format_had_none():
    layer = encoder(output_hidden_states=True)
    pool = keras.layers.GlobalAveragePooling1D()
    close(pool(layer(TEXTS)["hidden_states"][0])[0], pool(layer(TEXTS[:1])["hidden_states"][0])[0])
    new = ("keras_mask", "output", "output_attentions", "pretrained", "token_outputs")
    stored = {name: value for name, value in layer.get_config().items() if name not in new} | {"format_version": 3}
    assert tp.Encoder.from_config(stored).get_config()["keras_mask"] is False


def test_the_inputs_of_transformers():
    layer = encoder()
    tokens = layer.tokenizer(TEXTS, TEXTS[::-1])
    wanted = layer(tokens)["last_hidden_state"]
    close(layer(**tokens)["last_hidden_state"], wanted)
    ids = tokens.pop("input_ids")
    close(layer(inputs_embeds=layer.embed(ids), **tokens)["last_hidden_state"], wanted)
    for key in ("segment_ids", "input_mask", "position_ids"):
        with pytest.raises(ValueError, match=key):
            layer({"input_ids": ids, key: ids})


def test_sparse_and_ragged_strings():
    layer = tp.Tokenizer.from_pretrained(checkpoint())
    ragged = tf.ragged.constant([["a", "b c"], ["d"]])
    for texts in (ragged, ragged.to_sparse()):
        assert plain(layer(texts)) == plain(layer([["a", "b c"], ["d", ""]]))


@pytest.mark.parametrize("kind", FIRST_LAYERS)
def test_outputs_have_the_declared_rank(kind):
    sentences = keras.Input((None,), dtype="string")
    model = keras.Model(sentences, FIRST_LAYERS[kind]()(sentences))
    assert model(TEXTS[:, None]).shape[:-1] == (2, 1)
    assert len(model.output_shape) == 3


@pytest.mark.parametrize("family", [*FAMILIES, "bart"])
def test_attentions_are_pytorchs(family):
    outputs = tp.Encoder.from_pretrained(checkpoint(family), output_attentions=True)(*PAIRS)
    wanted = NUMBERS[f"{family}//attentions"]
    close(outputs["attentions"][-1][0, :, : wanted.shape[1], : wanted.shape[1]], wanted)


def test_gradients_reach_each_hidden_state():
    layer = encoder(output_hidden_states=True)
    tokens = layer.tokenizer(TEXTS)
    vectors = layer.embed(tokens.pop("input_ids"))
    with tf.GradientTape() as tape:
        tape.watch(vectors)
        outputs = layer(inputs_embeds=vectors, **tokens)
        score = tf.reduce_sum(outputs["pooler_output"])
    for gradient in tape.gradient(score, [vectors, *outputs["hidden_states"]]):
        assert np.abs(gradient[:, 0]).max() > 0


def test_a_random_network():
    layer = tp.Encoder.from_pretrained(checkpoint(), load_weights=False, num_hidden_layers=1, hidden_size=4)
    assert (layer.config.num_hidden_layers, layer.config.vocab_size) == (1, len(tiny.TOKENS))
    assert layer(TEXTS)["last_hidden_state"].shape[-1] == 4
    assert np.std(layer.get_weights()[0]) == pytest.approx(0.02, rel=0.2)
    with pytest.raises(ValueError, match="load_weights=False"):
        encoder(num_hidden_layers=1)


def test_thawing_and_lora_after_freezing():
    layer = encoder()
    layer.freeze(1)
    layer.trainable = True
    assert len(layer.trainable_weights) == len(layer.weights)
    layer.freeze(1)
    layer.enable_lora(2)
    assert {weight.path.split("/")[2] for weight in layer.trainable_weights} == {"1"}


def test_two_encoders_have_their_own_paths():
    paths = [weight.path for name in "ab" for weight in encoder(name=name).weights]
    assert len(set(paths)) == len(paths)


def test_linear_rope_scaling_stretches_the_context(tmp_path):
    write_checkpoint(tmp_path, "mistral", GENERATION, rope_scaling={"rope_type": "linear", "factor": 4.0})
    assert tp.Encoder.from_pretrained(tmp_path)("a " * 500)["last_hidden_state"].shape[0] == 502
