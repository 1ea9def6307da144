"""Models that each format's own commit stored: for every family and task, partly frozen, after two steps of Adam."""

import json
import pickle
import tarfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import users_models  # noqa: F401 Registers a class that the fixtures hold.
from support import ROOT

import tensorpiece as tp

ARCHIVES = sorted((ROOT / "tests" / "fixtures").glob("format_*_networks.tar.xz"))


def stored_models():
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            for number, name in enumerate(json.load(archive.extractfile("facts.json"))["models"]):
                marks = [pytest.mark.slow] if number % 5 else []
                # Later formats' files are from Keras 3.16, whose losses have an argument that 3.15 refuses.
                if not marks and path.name.startswith("format_2"):
                    marks = [pytest.mark.any_keras]
                yield pytest.param(path.name, name, marks=marks)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            archive.extractall(folder / path.name, filter="data")
    return folder


def digests(variables):
    values = [np.asarray(variable, np.float64).reshape(-1) for variable in variables]
    return [float(each @ np.cos(np.arange(each.size))) for each in values]


@pytest.mark.parametrize(("archive", "name"), list(stored_models()))
def test_a_stored_model_opens_whole(folders, archive, name):
    folder = folders / archive
    facts = json.loads((folder / "facts.json").read_text())
    wanted = facts["models"][name]
    from_config = keras.saving.deserialize_keras_object(json.loads((folder / f"{name}.json").read_text()))
    from_config.load_weights(folder / f"{name}.weights.h5")
    from_pickle = pickle.loads((folder / f"{name}.pickle").read_bytes())
    for model in (
        keras.saving.load_model(folder / f"{name}.keras"),
        from_config,
        pickle.loads(pickle.dumps(from_pickle)),
    ):
        assert digests(model.weights) == pytest.approx(wanted["weights"])
        assert [weight.trainable for weight in model.weights] == wanted["trainable"]
        assert digests(getattr(model.optimizer, "variables", [])) == pytest.approx(wanted["optimizer"])
    outputs = model(*[tf.constant(facts["texts"])] * wanted["inputs"]).numpy().reshape(-1)[:8]
    assert outputs.tolist() == pytest.approx(wanted["outputs"], abs=1e-2 if "float16" in name else 1e-5)


@pytest.mark.any_keras
def test_weights_and_slots_are_stored_by_name(folders, tmp_path):
    model = keras.saving.load_model(folders / ARCHIVES[0].name / "bert_TextClassifier.keras")
    model.save_weights(tmp_path / "model.weights.h5")
    with h5py.File(tmp_path / "model.weights.h5") as file:
        assert "layers.1.mlp.up.kernel" in file["encoder/vars"]
        assert "head.output.kernel" in file["vars"]
        assert "layers_1_mlp_up_kernel_momentum" in file["optimizer/vars"]
    assert "layers.0.mlp.up.kernel" in model.encoder.get_config()["frozen"]


def test_pickles_that_name_the_package_or_an_earlier_module():
    pickled = pickle.dumps(tp.TFBertTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a"], True), 3)
    module = b"ctensorpiece.compat.tf_bert_tokenizer\n"
    assert module in pickled
    for earlier in (b"ctensorpiece\n", b"ctensorpiece.layers.tf_bert_tokenizer\n"):
        assert pickle.loads(pickled.replace(module, earlier))(["a"])["input_ids"].numpy().tolist() == [[2, 4, 3]]
    assert "AdamW" not in dir(tp)
    assert pickle.loads(b"ctensorpiece\nAdamW\n.") is type(tp.create_optimizer(1.0, 2, 1)[0])
