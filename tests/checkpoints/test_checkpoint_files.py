"""Checkpoints as they are found, and as `save_pretrained` and `save` leave them."""

import json
import os
import zipfile

import keras
import numpy as np
import pytest
import safetensors.numpy
import transformers
from pytorch import tiny
from recorded import MASKED, checkpoint, close, load, write_checkpoint

import tensorpiece as tp
from tensorpiece.tokenizer.spec_layer import definition_of


def test_an_output_layer_that_differs_is_untied(tmp_path):
    path = write_checkpoint(tmp_path, "bert", MASKED) / "model.safetensors"
    tied = tp.MaskedLM.from_pretrained(tmp_path)
    weights = safetensors.numpy.load_file(path)
    own = {"cls.predictions.decoder.weight": weights["bert.embeddings.word_embeddings.weight"] * 2}
    safetensors.numpy.save_file(
        weights | own | {"cls.predictions.decoder.bias": weights["cls.predictions.bias"] * 2}, path
    )
    tp.MaskedLM.from_pretrained(tmp_path).save_pretrained(tmp_path / "again")
    tp.MaskedLM.from_pretrained(tmp_path / "again").save(tmp_path / "model.keras")
    close(keras.saving.load_model(tmp_path / "model.keras")("a b"), tied("a b") * 2)


def test_a_truncated_tokenizer_file_is_named(tmp_path):
    path = write_checkpoint(tmp_path) / "tokenizer.json"
    path.write_text(path.read_text()[:200])
    with pytest.raises(ValueError, match=r"tokenizer\.json"):
        tp.Encoder.from_pretrained(tmp_path)


def test_the_old_names_and_the_rarer_settings_of_sentence_transformers(tmp_path):
    load(tp.TextEmbedder, normalize=True).save_pretrained(tmp_path)
    (tmp_path / "sentence_bert_config.json").unlink()
    (tmp_path / "sentence_roberta_config.json").write_text('{"max_seq_length": 7}')
    (tmp_path / "config_sentence_transformers.json").write_text('{"similarity_fn_name": "dot"}')
    model = tp.TextEmbedder.from_pretrained(tmp_path)
    assert model.tokenizer.max_length == 7
    model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config_sentence_transformers.json").read_text())["similarity_fn_name"] == "dot"
    (tmp_path / "2_Normalize" / "config.json").write_text('{"module_input_name": "token_embeddings"}')
    with pytest.raises(ValueError, match="module_input_name"):
        tp.TextEmbedder.from_pretrained(tmp_path)


def test_save_pretrained_over_an_older_checkpoint(tmp_path):
    stale = {"special_tokens_map.json": {"cls_token": "<s>"}, "modules.json": [{}], "adapter_config.json": {}}
    for name, content in (stale | {"notes.json": "mine"}).items():
        (tmp_path / name).write_text(json.dumps(content))
    model = load(tp.TextClassifier, split_special_tokens=True)
    model.save_pretrained(tmp_path)
    close(tp.TextClassifier.from_pretrained(tmp_path)(tiny.TEXTS), model(tiny.TEXTS))
    assert transformers.AutoTokenizer.from_pretrained(tmp_path)("[MASK]")["input_ids"] == list(
        model.tokenizer("[MASK]")["input_ids"]
    )
    assert not stale.keys() & set(os.listdir(tmp_path))
    assert (tmp_path / "model.safetensors").stat().st_mode == (tmp_path / "notes.json").stat().st_mode


def test_save_pretrained_keeps_every_setting(tmp_path):
    options = {"truncation": "only_second", "add_special_tokens": False, "padding_side": "left"}
    models = {
        "classifier": load(tp.TextClassifier, **options),
        "zero-shot": load(tp.ZeroShotClassifier, labels=["x", "y z"], hypothesis_template="it {}.", multi_label=True),
        "generator": load(tp.TextGenerator, max_target_length=5),
    }
    for name, model in models.items():
        model.save_pretrained(tmp_path / name)
        again = type(model).from_pretrained(tmp_path / name)
        assert again.get_config()["settings"] == model.get_config()["settings"]
        assert definition_of(again.tokenizer).options == definition_of(model.tokenizer).options
        assert transformers.AutoConfig.from_pretrained(tmp_path / name).model_type == model.encoder.config.model_type


@pytest.mark.slow
def test_an_address_is_written_and_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = load(tp.TextClassifier)
    model.save_pretrained("ram://checkpoints/base")
    again = tp.TextClassifier.from_pretrained("ram://checkpoints/base")
    close(again(tiny.TEXTS), model(tiny.TEXTS))
    again.enable_lora(2)
    for weight in again.trainable_weights:
        weight.assign(weight + 0.1)
    again.save_adapter("ram://checkpoints/adapter")
    close(tp.TextClassifier.from_pretrained("ram://checkpoints/adapter")(tiny.TEXTS), again(tiny.TEXTS))
    assert tp.Tokenizer.from_pretrained("ram://checkpoints/base/tokenizer.json").vocab_size == len(tiny.TOKENS)
    assert os.listdir(tmp_path) == []


def test_weights_with_another_meaning_are_refused_and_change_nothing(tmp_path):
    path = tmp_path / "model.weights.h5"
    source = load(tp.TextClassifier)
    source.set_weights([weight + 1 for weight in source.get_weights()])
    source.save_weights(path)
    for labels, message in ((tiny.LABELS[::-1], "other answers"), (["a", "b"], "shape")):
        with pytest.warns(UserWarning, match="head is new"):
            model = load(tp.TextClassifier, labels=labels)
        before = model.get_weights()
        with pytest.raises(ValueError, match=message):
            model.load_weights(path)
        np.testing.assert_equal(model.get_weights(), before)
    source.enable_lora(2, alpha=4)
    source.save_weights(path)
    model = load(tp.TextClassifier)
    model.enable_lora(2, alpha=8)
    with pytest.raises(ValueError, match="LoRA alpha"):
        model.load_weights(path)


def test_a_saved_file_has_no_path(tmp_path):
    load(tp.TextClassifier).save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        assert checkpoint().parent.name not in archive.read("config.json").decode()


def test_the_config_may_name_the_weights(tmp_path):
    folder = write_checkpoint(tmp_path, transformers_weights="other.safetensors")
    (folder / "model.safetensors").rename(folder / "other.safetensors")
    wanted = tp.Encoder.from_pretrained(checkpoint()).get_weights()
    np.testing.assert_equal(tp.Encoder.from_pretrained(folder).get_weights(), wanted)


def test_an_interrupted_save_leaves_the_earlier_files(tmp_path, monkeypatch):
    model = load(tp.TextClassifier)
    saves = [lambda: model.save(tmp_path / "a.keras"), lambda: model.save_weights(tmp_path / "a.weights.h5")]
    saves.append(lambda: model.save_pretrained(tmp_path))
    for save in saves:
        save()
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def interrupt(*_):
        raise KeyboardInterrupt

    model.set_weights([np.zeros_like(weight) for weight in model.get_weights()])
    monkeypatch.setattr(tp.Encoder, "save_own_variables", interrupt)
    monkeypatch.setattr(tp.TextClassifier, "_write_more", interrupt)
    for save in saves:
        with pytest.raises(KeyboardInterrupt):
            save()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
