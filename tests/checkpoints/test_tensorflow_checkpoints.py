"""Folders that the TensorFlow classes of transformers 4 wrote, against the logits that those classes gave."""

import json
import shutil
import tarfile

import h5py
import numpy as np
import pytest
import safetensors.numpy
from recorded import TASKS, checkpoint, close
from support import ROOT

import tensorpiece as tp
from tensorpiece_cli import main

ARCHIVE = ROOT / "tests" / "transformers4" / "checkpoints.tar.xz"
with tarfile.open(ARCHIVE) as listing:
    NAMES = sorted({name.rpartition("/")[0] for name in listing.getnames()})
KINDS = {f"For{task}": kind for kind, task in reversed(TASKS.items())} | {"ForPreTraining": tp.MaskedLM}
KINDS |= dict.fromkeys(("ForConditionalGeneration", "LMHeadModel", "ForCausalLM"), tp.TextGenerator)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transformers4")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def tokenizer():
    return tp.Tokenizer.from_pretrained(checkpoint())


def assert_same_logits(name, folder, recorded, **options):
    kind = KINDS.get(name.split()[1], tp.Encoder)
    ids = np.array(recorded["ids"])
    outputs = kind.from_pretrained(folder, **options)(
        {"input_ids": ids, "attention_mask": ids != 1, "decoder_input_ids": ids[:, :3]}
    )
    close((outputs["last_hidden_state"] if kind is tp.Encoder else outputs)[:, :3], recorded["logits"], 1e-4)


@pytest.mark.sweep(share=1)
@pytest.mark.filterwarnings("error:.*head is new")
@pytest.mark.parametrize("name", NAMES)
def test_logits_before_and_after_converting(folders, tokenizer, name, tmp_path):
    recorded = json.loads((folders / name / "recorded.json").read_text())
    assert_same_logits(name, folders / name, recorded, tokenizer=tokenizer)
    assert main(["convert", str(folders / name), str(tmp_path)]) == 0
    if "MaskedLM" in name or "Generation" in name:
        assert_same_logits(name, tmp_path, recorded, tokenizer=tokenizer)
    assert not [
        key for key in safetensors.numpy.load_file(tmp_path / "model.safetensors") if "/" in key or "tf_" in key
    ]


def test_a_folder_with_no_tokenizer(folders, tmp_path):
    folder = folders / "4.46" / "bert ForSequenceClassification"
    with pytest.raises(ValueError, match="tokenizer="):
        tp.TextClassifier.from_pretrained(folder)
    model = tp.TextClassifier.from_pretrained(folder, tokenizer=checkpoint())
    model.save_pretrained(tmp_path)
    close(tp.TextClassifier.from_pretrained(tmp_path)("a b"), model("a b"))


def test_damage_and_links_are_named(folders, tokenizer, tmp_path):
    original = folders / "4.46" / "bert Model"
    with h5py.File(original / "tf_model.h5") as file:
        (scope,) = file["bert"]
    key = f"bert/{scope}/bert/encoder/layer_._1/output/dense/bias:0"
    (tmp_path / "secret").write_bytes(bytes(32))

    def external_data(file):
        file.create_dataset(key, [8], "f", external=[(str(tmp_path / "secret"), 0, 32)])

    for edit, message in (
        (lambda file: None, r"encoder\.layer\.1\.output\.dense\.bias is missing"),
        (lambda file: file.__setitem__(key, h5py.ExternalLink(original / "tf_model.h5", key)), "is a link"),
        (external_data, "is a link"),
    ):
        shutil.copytree(original, tmp_path, dirs_exist_ok=True)
        with h5py.File(tmp_path / "tf_model.h5", "a") as file:
            del file[key]
            edit(file)
        with pytest.raises(ValueError, match=message):
            tp.Encoder.from_pretrained(tmp_path, tokenizer=tokenizer)
    (tmp_path / "tf_model.h5").write_bytes((original / "tf_model.h5").read_bytes()[:9000])
    with pytest.raises(ValueError, match=r"tf_model\.h5 is not a whole"):
        tp.Encoder.from_pretrained(tmp_path, tokenizer=tokenizer)
