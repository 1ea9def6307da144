"""What every export has, and that each route of a tokenizer runs in a `Session`."""

import inspect
import json
import os
import shutil
import subprocess
import tomllib

import numpy as np
import pytest
import tensorflow as tf
from recorded import TASKS, assert_answers_equal, checkpoint, load
from serving import Served, as_examples
from support import BERT, ROBERTA, ROOT, T5, TEXTS, expected, plain, reference
from tensorflow.core.protobuf.config_pb2 import CallableOptions

import tensorpiece as tp
from tensorpiece.tokenizer.text.sharding import SMALL_BATCH_BYTES, large_batch_bytes

SENTENCE = "The sea was calm, and unbelievably blue. "
BATCHES = {
    "small": TEXTS,
    "halves": [SENTENCE] * 300,
    "chunks": [SENTENCE] * 8000,
    "cut": [SENTENCE * 40] * 240,
    "cut again": [" " * 4000 + SENTENCE] * 100,
    "long words": ["การตัดคำ" * 1200, "a"],
}


@pytest.fixture(scope="module")
def tiny():
    return tp.Tokenizer.from_pretrained(checkpoint())


@pytest.mark.slow
@pytest.mark.parametrize("name", [BERT, T5, ROBERTA])
@pytest.mark.parametrize("options", [{}, {"return_overflowing_tokens": True, "stride": 8}], ids=["cut", "windows"])
def test_every_route_runs_in_a_session(name, options, tmp_path):
    tp.Tokenizer.from_tokenizer(reference(name), max_length=64, **options).export(tmp_path)
    served = Served(tmp_path)
    for route, texts in BATCHES.items():
        wanted = expected(reference(name), texts, max_length=64, **options)
        assert plain(served(text=texts)["input_ids"]) == wanted["input_ids"], route


def test_signatures_and_their_warm_up(tiny, tmp_path):
    tiny.export(filepath=tmp_path / "1", format="tf_saved_model", pairs=True)
    served = Served(tmp_path / "1")
    pairs = {"text": ["a b", ""], "text_pair": ["c", "d"]}
    assert plain(served("examples", examples=as_examples(**pairs))) == plain(tiny(**pairs))
    requests = list(served.warmup_requests())
    assert {name for name, _ in requests} == {"serving_default", "examples"}
    for name, inputs in requests:
        assert len(served(name, **inputs)["input_ids"]) == len(next(iter(inputs.values())))


def test_an_address(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.export("ram://exports/tiny/1")
    assert plain(Served("ram://exports/tiny/1")(text=["a"])) == plain(tiny(["a"]))
    assert (os.listdir(tmp_path), tf.io.gfile.listdir("ram://exports/tiny")) == ([], ["1"])
    with pytest.raises(ValueError, match="dropped a slash"):
        tiny.export(type(tmp_path)("ram://exports/tiny/2"))


def test_a_version_appears_whole_or_not_at_all(tiny, tmp_path, monkeypatch):
    tiny.export(tmp_path / "1")
    before = (tmp_path / "1" / "saved_model.pb").read_bytes()
    seen = []

    def interrupted(*_):
        seen.append([name for name in os.listdir(tmp_path) if name.isdigit()])
        raise KeyboardInterrupt

    monkeypatch.setattr("tensorpiece.common.exporting.writer.write_warmup", interrupted)
    for version in "12":
        with pytest.raises(KeyboardInterrupt):
            tiny.export(tmp_path / version, pairs=True)
    assert seen == [["1"], ["1"]]
    assert (os.listdir(tmp_path), (tmp_path / "1" / "saved_model.pb").read_bytes()) == (["1"], before)


@pytest.mark.slow
def test_a_compiled_export_warms_up_each_shape(tmp_path):
    model = load(tp.TextEmbedder)
    model.export(tmp_path, jit_compile=True)
    served = Served(tmp_path)
    numbers = [inputs["shape_number"] for name, inputs in served.warmup_requests() if name == "compile"]
    sizes = model._backbone.compiled_encoder().sizes
    assert np.concatenate(numbers).tolist() == list(range(len(sizes)))
    assert served("compile", shape_number=numbers[1])["size"] == sizes[1] * model.encoder.config.hidden_size


@pytest.mark.any_keras
@pytest.mark.skipif("NEWEST_PYTHON" not in os.environ, reason="`make test-compat` runs this on the oldest TensorFlow")
def test_the_oldest_tensorflow_runs_what_the_newest_wrote(tmp_path):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert dependencies[0].startswith(f"tensorflow>={tf.__version__.rpartition('.')[0]},")
    texts = ["a b c", "", "Café [SEP] </s>"]
    command = [os.environ["NEWEST_PYTHON"], "-m", "programs.write_exports", tmp_path, json.dumps(texts)]
    written = subprocess.run(command, cwd=ROOT / "tests", stdout=subprocess.PIPE, check=True)
    version, answers = json.loads(written.stdout.splitlines()[-1])
    assert version != tf.__version__
    assert sorted(answers) == sorted(os.listdir(tmp_path))
    for name, wanted in answers.items():
        assert_answers_equal(Served(tmp_path / name)(text=texts), wanted)


def test_a_scalar_is_a_batch_of_one(tmp_path):
    tokenizer = tp.Tokenizer.from_pretrained(checkpoint())
    tokenizer.export(tmp_path)
    wanted = tokenizer(["a b"])["input_ids"].numpy().tolist()
    loaded = tf.saved_model.load(tmp_path)
    for text in ("a b", ["a b"], [["a b"]]):
        assert loaded.signatures["serving_default"](text=tf.constant(text))["input_ids"].numpy().tolist() == wanted
    with pytest.raises(tf.errors.InvalidArgumentError):
        loaded.signatures["serving_default"](text=tf.constant([["a", "b"]]))
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path)).signature_def["serving_default"]
        # As in Serving, a callable doesn't check its feeds' shapes.
        options = CallableOptions(feed=[signature.inputs["text"].name], fetch=[signature.outputs["input_ids"].name])
        assert session._make_callable_from_options(options)(np.array(b"a b", object))[0].tolist() == wanted


def test_the_warm_up_has_few_rows_and_can_be_left_out(tmp_path):
    tokenizer = tp.Tokenizer.from_pretrained(checkpoint(), max_length=16)
    tokenizer.export(tmp_path)
    requests = [inputs["text"] for name, inputs in Served(tmp_path).warmup_requests() if name == "serving_default"]
    assert max(map(len, requests)) == 8
    *_, medium, large = (sum(map(len, texts)) for texts in requests)
    assert SMALL_BATCH_BYTES < medium < large_batch_bytes(2) < large
    warm_up = tmp_path / "assets.extra" / "tf_serving_warmup_requests"
    tokenizer.export(tmp_path, warmup=False)
    assert not warm_up.exists()
    warm_up.write_text("mine")
    tokenizer.export(tmp_path, warmup=False, default_signature="examples")
    assert warm_up.read_text() == "mine"
    served = Served(tmp_path)
    assert plain(served(examples=as_examples(text=["a"]))) == plain(served("tensors", text=["a"]))
    assert plain(served("tensors", text=["a"])) == plain(tokenizer(["a"]))


@pytest.mark.parametrize("kind", [tp.Tokenizer, tp.Model, *TASKS])
def test_every_export_names_its_options(kind):
    names = list(inspect.signature(kind.export).parameters)
    assert {"path", "filepath", "format", "portable", "warmup", "default_signature", "verbose"} <= set(names)
    assert names[2] == ("pairs" if kind in (tp.Tokenizer, tp.TextClassifier) else "format")


def test_exporting_again_traces_no_network(tmp_path, monkeypatch):
    """Each trace would stay in memory."""
    model = load(tp.TextClassifier)
    model.export(tmp_path)
    monkeypatch.setattr(model._backbone, "states", None)
    model.weights[-1].assign_add(np.ones(model.weights[-1].shape))
    model.export(tmp_path)
    assert_answers_equal(Served(tmp_path)(text=["a b"]), model.infer(["a b"]))


@pytest.mark.any_keras
def test_tf_saved_model_save_takes_strings(tmp_path):
    model = load(tp.TextClassifier)
    wanted = model(["a b", "c"])
    tf.saved_model.save(model, tmp_path)
    np.testing.assert_allclose(Served(tmp_path)(text=["a b", "c"])["output_0"], wanted, atol=1e-6)


@pytest.mark.parametrize("config", ["config.json", "bert_config.json"])
def test_a_tensorflow_1_checkpoint_is_named(config, tmp_path):
    shutil.copytree(checkpoint(), tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))
    (tmp_path / "config.json").rename(tmp_path / config)
    (tmp_path / "bert_model.ckpt.index").touch()
    with pytest.raises(ValueError, match=r"TensorFlow 1 checkpoint.*from_tf=True"):
        tp.Encoder.from_pretrained(tmp_path)
