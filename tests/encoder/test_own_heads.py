"""What a head of one's own needs from an `Encoder`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from recorded import GENERATION, checkpoint, close
from serving import Served
from support import plain

import tensorpiece as tp

WORDS = [["hi", "there"], ["tea", ""]]


@pytest.mark.any_keras
def test_an_encoder_called_twice_may_give_more_the_second_time():
    encoder = tp.Encoder.from_pretrained(checkpoint())
    text = keras.Input((), dtype="string")
    model = keras.Model(text, [encoder(text), encoder(text, output_hidden_states=True)])
    first, second = model(tf.constant(["tea"]))
    close(second["hidden_states"][-1], first["last_hidden_state"])
    tokenizer = encoder.tokenizer
    model = keras.Model(text, [tokenizer(text), tokenizer(text, return_word_ids=True)])
    assert plain(model(tf.constant(["a"]))[1]["word_ids"]) == [[-1, 0, -1]]


@pytest.mark.sweep
@pytest.mark.parametrize("padding", [True, False])
def test_an_encoder_returns_what_its_tokenizer_is_asked_for(padding):
    asked = {"return_word_ids": True, "return_offsets_mapping": True}
    encoder = tp.Encoder.from_pretrained(checkpoint(), padding=padding, **asked)
    texts = ["hi there", "tea"]
    wanted = encoder.tokenizer(texts, padding=True)
    text = keras.Input((), dtype="string")
    for outputs in (encoder(texts), encoder(wanted), keras.Model(text, encoder(text))(tf.constant(texts))):
        assert all(plain(outputs[name]) == plain(wanted[name]) for name in ("word_ids", "offset_mapping"))


def test_an_encoder_of_format_4_keeps_its_outputs():
    config = tp.Encoder.from_pretrained(checkpoint(), return_offsets_mapping=True).get_config()
    del config["token_outputs"]
    loaded = tp.Encoder.from_config(config | {"format_version": 4})
    text = keras.Input((), dtype="string")
    assert "offset_mapping" not in tp.Encoder.from_config(loaded.get_config())(text)


def tagger():
    words = keras.Input((None,), dtype="string", name="words")
    outputs = tp.Encoder.from_pretrained(checkpoint(), is_split_into_words=True, return_word_ids=True)(words)
    tags = keras.ops.argmax(outputs["last_hidden_state"], -1)
    return tp.Model(words, tp.word_predictions(outputs["word_ids"], tags)), keras.Model(words, tags)


@pytest.mark.any_keras
def test_word_predictions_in_a_functional_model(tmp_path):
    model, per_token = tagger()
    tags = plain(per_token(tf.constant(WORDS)))
    wanted = [[tags[0][1], tags[0][3]], [tags[1][1], -100]]
    assert model.output.shape == (None, None)
    model.save(tmp_path / "tagger.keras")
    assert plain(keras.saving.load_model(tmp_path / "tagger.keras")(WORDS)) == wanted


@pytest.mark.slow
def test_one_tag_for_each_word_is_exported(tmp_path):
    model, _ = tagger()
    model.export(tmp_path / "export")
    wanted = plain(model(WORDS))
    assert plain(Served(tmp_path / "export")(words=np.array(WORDS))["output_0"]) == wanted
    assert plain(model.predict(WORDS, verbose=0)) == wanted


def test_the_torch_backend_is_refused(monkeypatch):
    folders = {tp.Encoder: checkpoint(), tp.TextGenerator: checkpoint("t5", GENERATION)}
    monkeypatch.setattr(keras.backend, "backend", lambda: "torch")
    for kind, folder in folders.items():
        with pytest.raises(ValueError, match="torch backend"):
            kind.from_pretrained(folder)
