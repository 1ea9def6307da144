"""`BertEncoder`, trained from raw strings."""

import json
import shutil
import sys

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
import transformers
from support import DISTILBERT, MINILM, ROOT, T5, TINY, plain, run_python, tokenizer

import tensorpiece as tp

pytestmark = pytest.mark.keras_hub


@pytest.fixture(scope="module")
def encoder():
    return tp.BertEncoder.from_pretrained(TINY)


def test_encoder_takes_scalars_pairs_choices_and_tokens(encoder):
    batch = encoder(["hello world", "a"])
    assert {name: value.shape for name, value in batch.items()} == {
        "last_hidden_state": (2, 4, 128),
        "attention_mask": (2, 4),
        "pooler_output": (2, 128),
    }
    np.testing.assert_allclose(encoder("a")["last_hidden_state"], batch["last_hidden_state"][1, :3], atol=1e-4)
    np.testing.assert_allclose(encoder([["hello world", "a"]])["pooler_output"][0], batch["pooler_output"], atol=1e-5)
    tokens = encoder.tokenizer(["a"], ["b"], return_word_ids=True)
    assert plain(encoder(["a"], ["b"])) == plain(encoder(tokens))
    assert plain(encoder(["a"], ["b"])) != plain(encoder({"input_ids": tokens["input_ids"]}))
    assert encoder("a " * 600)["attention_mask"].shape == (512,)


def test_encoder_has_the_checkpoints_weights():
    outputs = tp.BertEncoder.from_pretrained(MINILM)(["a cat sleeps", "a kitten naps", "taxes are due"])
    pooled = keras.layers.GlobalAveragePooling1D()(outputs["last_hidden_state"], mask=outputs["attention_mask"])
    cat, kitten, taxes = keras.ops.normalize(pooled).numpy()
    assert cat @ kitten > 0.5 > 0.2 > cat @ taxes


def test_padding_on_the_left_changes_no_state(encoder):
    left = tp.BertEncoder.from_pretrained(TINY, padding_side="left", name="left")
    batch = left(["a", "a much longer text"])
    alone = encoder("a")
    np.testing.assert_allclose(batch["last_hidden_state"][0, -3:], alone["last_hidden_state"], atol=1e-4)
    np.testing.assert_allclose(batch["pooler_output"][0], alone["pooler_output"], atol=1e-4)
    assert left.name == "left"


def test_encoder_adopts_the_backbones_limit(encoder):
    assert tp.BertEncoder(tokenizer(TINY), encoder.backbone)("a " * 600)["attention_mask"].shape == (512,)


def test_a_partly_frozen_encoder_resumes_training(tmp_path):
    text = keras.Input((), dtype="string")
    encoder = tp.BertEncoder.from_pretrained(checkpoint=TINY)
    encoder.backbone.token_embedding.trainable = False
    encoder.backbone.transformer_layers[1].weights[0].trainable = False
    model = keras.Model(text, encoder(text)["pooler_output"])
    model.compile("adam", "mse")
    model.fit(tf.constant(["a"]), np.zeros((1, 128)), verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert [weight.trainable for weight in loaded.weights] == [weight.trainable for weight in model.weights]
    for stored, original in zip(loaded.optimizer.variables, model.optimizer.variables, strict=True):
        np.testing.assert_array_equal(stored, original)


def test_distilbert_with_no_prefix(tmp_path):
    for file in ("config.json", "vocab.txt"):
        shutil.copy(transformers.utils.cached_file(DISTILBERT, file), tmp_path)
    weights = safetensors.numpy.load_file(transformers.utils.cached_file(DISTILBERT, "model.safetensors"))
    weights = {name.removeprefix("distilbert."): value for name, value in weights.items()}
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    encoder = tp.BertEncoder.from_pretrained(tmp_path, max_length=8)
    np.testing.assert_array_equal(encoder.backbone.weights[0], weights["embeddings.word_embeddings.weight"])
    outputs = encoder(["a"], ["b"])
    assert {name: value.shape for name, value in outputs.items()} == {
        "last_hidden_state": (1, 5, 768),
        "attention_mask": (1, 5),
    }


def test_folder_with_no_pooler(tmp_path, encoder):
    for file in ("config.json", "vocab.txt"):
        shutil.copy(transformers.utils.cached_file(TINY, file), tmp_path)
    weights = safetensors.numpy.load_file(transformers.utils.cached_file(TINY, "model.safetensors"))
    weights = {name: value for name, value in weights.items() if "pooler" not in name}
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    wanted = {name: value for name, value in encoder("a").items() if name != "pooler_output"}
    assert plain(tp.BertEncoder.from_pretrained(tmp_path)("a")) == plain(wanted)

    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"hidden_act": "relu"}))
    with pytest.raises(ValueError, match="hidden_act='relu'"):
        tp.BertEncoder.from_pretrained(tmp_path)
    (tmp_path / "config.json").unlink()
    with pytest.raises(ValueError, match=r"no config\.json"):
        tp.BertEncoder.from_pretrained(tmp_path)


def test_encoder_mistakes(monkeypatch):
    with pytest.warns(UserWarning, match="Did you mean"), pytest.raises(ValueError, match="embedding only 30522"):
        tp.BertEncoder.from_pretrained(TINY, pad_token="<PAD>")
    with pytest.raises(ValueError, match="512 positions"):
        tp.BertEncoder.from_pretrained(TINY, max_length=513)
    with pytest.raises(ValueError, match="doesn't return `word_ids`"):
        tp.BertEncoder.from_pretrained(TINY, return_word_ids=True)
    with pytest.raises(ValueError, match="model_type='t5'"):
        tp.BertEncoder.from_pretrained(T5)
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(ImportError, match=r"pip install .*\[encoder\]"):
        tp.BertEncoder.from_pretrained(TINY)


class EncoderDecoder(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder = tp.BertEncoder.from_pretrained(TINY)
        self.embedding = keras.layers.Embedding(10, 128)
        self.head = keras.layers.Dense(10)

    def call(self, inputs):
        text, numbers = inputs
        return self.head(self.embedding(numbers) + self.encoder(text)["pooler_output"][:, None])


def test_bert_with_a_custom_decoder_trains(tmp_path):
    def examples():
        for number in range(64):
            yield ("word " * (number % 7), np.arange(number % 5 + 1)), np.arange(number % 5 + 1) + 1

    numbers = tf.TensorSpec(None, tf.int64)
    signature = ((tf.TensorSpec((), tf.string), numbers), numbers)
    dataset = tf.data.Dataset.from_generator(examples, output_signature=signature)
    model = EncoderDecoder()
    before = model.encoder.backbone.get_weights()
    model.compile(keras.optimizers.Adam(1e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = model.fit(tp.batch(dataset, 32, label_pad_value=0), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    changed = [(old != new).any() for old, new in zip(before, model.encoder.backbone.get_weights(), strict=True)]
    assert np.mean(changed) > 0.9
    assert model.encoder(tf.constant("hello"))["last_hidden_state"].shape == (3, 128)

    inputs = (tf.constant(["hello"]), tf.constant([[1, 2]], tf.int64))
    model.export(tmp_path, input_signature=[(tf.TensorSpec([None], tf.string), tf.TensorSpec([None, None], tf.int64))])
    exported = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(exported.serve(inputs), model(inputs), atol=1e-5)


RELOAD = """
import json, sys
import keras, tensorflow as tf, tensorpiece
texts = tf.constant(["good", "bad film"])
exported = tf.saved_model.load(sys.argv[1] + "/export")
outputs = [keras.saving.load_model(sys.argv[1] + "/model.keras")(texts), exported.serve(texts)]
print(json.dumps([[output.numpy().tolist() for output in outputs], "transformers" in sys.modules]))
"""


def test_mixed_precision_classifier_answers_the_same_in_a_new_process(tmp_path):
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        text = keras.Input((), dtype="string")
        pooled = tp.BertEncoder.from_pretrained(TINY)(text)["pooler_output"]
        model = keras.Model(text, keras.layers.Dense(2, dtype="float32")(pooled))
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert pooled.dtype == "bfloat16"
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(tf.constant(["good", "bad film"]), np.array([1, 0]), verbose=0)
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "export")
    outputs, imported_transformers = run_python(RELOAD, tmp_path, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path))
    np.testing.assert_allclose(outputs, [model(tf.constant(["good", "bad film"]))] * 2, atol=0.05)
    assert not imported_transformers


def test_format_1_still_loads():
    model = keras.saving.load_model(ROOT / "tests" / "fixtures" / "format_1_encoder.keras")
    pooled = plain(model(tf.constant(["the cats sat"])))[0]
    assert pooled == pytest.approx([-0.0063003, 0.0461528, -0.0175916, -0.0875526], abs=1e-5)
    assert "accuracy" in model.evaluate(tf.constant(["a"]), tf.constant([0]), verbose=0, return_dict=True)
