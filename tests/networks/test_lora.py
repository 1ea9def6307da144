"""LoRA, against folders that PEFT wrote and the logits that it gave with them."""

import json
import shutil

import keras
import numpy as np
import pytest
import safetensors.numpy
from pytorch import tiny
from recorded import FACTS, GENERATION, NUMBERS, assert_answers_equal, checkpoint, close, load, served

import tensorpiece as tp

DATA = (tiny.SOURCES, ["O", "B-X", "O", "I-X"])


def peft_folder(folder, name, **changes):
    facts = FACTS["adapters"][name]
    config = facts["config"] | {"base_model_name_or_path": str(checkpoint(facts["family"], facts["task"]))}
    (folder / "adapter_config.json").write_text(json.dumps(config | changes))
    prefix = f"adapter/{name}/"
    weights = {key.removeprefix(prefix): value for key, value in NUMBERS.items() if key.startswith(prefix)}
    safetensors.numpy.save_file(weights, folder / "adapter_model.safetensors")
    return weights


@pytest.mark.parametrize("name", FACTS["adapters"])
@pytest.mark.sweep(share=1)
def test_pefts_folders(name, tmp_path):
    peft_folder(tmp_path, name)
    facts = FACTS["adapters"][name]
    kind = tp.TextGenerator if facts["task"] == GENERATION else tp.TextClassifier
    close(kind.from_pretrained(tmp_path)(tiny.SOURCES[:1]), NUMBERS[f"adapted/{name}"], 1e-4)
    shutil.copytree(checkpoint(facts["family"], facts["task"]), tmp_path, dirs_exist_ok=True)
    close(kind.from_pretrained(tmp_path)(tiny.SOURCES[:1]), NUMBERS[f"adapted/{name}"], 1e-4)


@pytest.mark.parametrize("change", [{"use_dora": True}, {"peft_type": "IA3"}, {"init_lora_weights": "pissa"}])
def test_other_adapters_are_refused_by_name(change, tmp_path):
    peft_folder(tmp_path, "plain", **change)
    with pytest.raises(ValueError, match=next(iter(change))):
        tp.TextClassifier.from_pretrained(tmp_path)


@pytest.mark.slow
@pytest.mark.any_keras
def test_training_saving_and_merging(tmp_path):
    model = load(tp.TextClassifier)
    before = model.infer(tiny.SOURCES)
    frozen = model.encoder.get_weights()
    model.enable_lora(2, alpha=5)
    assert_answers_equal(model.infer(tiny.SOURCES), before)
    model.compile(keras.optimizers.Adam(0.05))
    model.fit(*DATA, epochs=3, verbose=0)
    np.testing.assert_equal(model.encoder.get_weights()[: len(frozen)], frozen)
    assert len(model.trainable_weights) == 2 * 2 * 2 + 2

    model.save_adapter(tmp_path / "adapter")
    written = safetensors.numpy.load_file(tmp_path / "adapter" / "adapter_model.safetensors")
    assert {key: value.shape for key, value in written.items()} == {
        k: v.shape for k, v in peft_folder(tmp_path, "plain").items()
    }
    model.save_pretrained(tmp_path / "merged")
    model.export(tmp_path / "export")
    model.save(tmp_path / "model.keras")
    wanted = model.infer(tiny.SOURCES)
    for folder in ("adapter", "merged"):
        assert_answers_equal(tp.TextClassifier.from_pretrained(tmp_path / folder).infer(tiny.SOURCES), wanted)
    assert_answers_equal(served(tmp_path / "export", text=tiny.SOURCES), wanted)
    assert b"lora" not in (tmp_path / "export" / "saved_model.pb").read_bytes()

    resumed = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, resumed):
        each.train_on_batch(*DATA)
    close(resumed(tiny.SOURCES), model(tiny.SOURCES))


@pytest.mark.parametrize(
    ("family", "targets", "count"), [("t5", None, 12), ("gpt2", None, 2), ("llama", ["gate", "o_proj"], 4)]
)
def test_targets(family, targets, count, tmp_path):
    model = load(tp.TextGenerator, family)
    with pytest.raises(ValueError, match="'nothing' names no layer"):
        model.enable_lora(2, targets=["nothing"])
    model.enable_lora(2, targets=targets)
    adapters = [weight for weight in model.trainable_weights if "lora_b" in weight.name]
    assert len(adapters) == count == len(model.trainable_weights) // 2
    for weight in adapters:
        weight.assign(tiny.weight(weight.path, weight.shape))
    model.save_adapter(tmp_path)
    close(tp.TextGenerator.from_pretrained(tmp_path)("a b", "c"), model("a b", "c"))


def test_a_masked_lms_adapter_has_the_tied_weights_that_peft_asks_for(tmp_path):
    model = load(tp.MaskedLM)
    model.enable_lora(2)
    for weight in model.trainable_weights:
        weight.assign(tiny.weight(weight.path, weight.shape))
    model.save_adapter(tmp_path)
    written = safetensors.numpy.load_file(tmp_path / "adapter_model.safetensors")
    assert {f"base_model.model.cls.predictions.decoder.{key}" for key in ("weight", "bias")} <= written.keys()
    loaded = tp.MaskedLM.from_pretrained(tmp_path)
    close(loaded("a b"), model("a b"))
    assert len(loaded.weights) == len(load(tp.MaskedLM).weights)  # The output layer is still the embedding.


def test_no_adapter_for_a_base_that_has_changed(tmp_path):
    encoder = tp.Encoder.from_pretrained(checkpoint())
    encoder.weights[5].assign(encoder.weights[5] + 1)
    encoder.enable_lora(2)
    with pytest.raises(ValueError, match=r"query\.weight differs"):
        encoder.save_adapter(tmp_path)
