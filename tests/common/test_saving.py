"""One contract for every layer: config, clone, pickle, `.keras` and SavedModel. And stored formats."""

import base64
import gc
import importlib.util
import json
import pickle
import shutil
import weakref
import zlib

import keras
import pytest
import tensorflow as tf
from recorded import checkpoint, load
from serving import Served, assert_stock_serving_runs
from support import BERT, MODERN, MPNET, ROOT, SPECIALS, T5, TEXTS, TINY, plain, reference, run_python, tokenizer

import tensorpiece as tp
from tensorpiece.common.configs import FORMAT_VERSION

FIXTURES = ROOT / "tests" / "fixtures"
OPTIONS = {"max_length": 12, "padding": "max_length", "padding_side": "left", "truncation_side": "left"}
OPTIONS |= {"return_offsets_mapping": True, "offset_unit": "byte", "split_special_tokens": True}


def ragged_tokens(name, text, **options):
    return tokenizer(name)(text, padding=False, **options)


def rounded(values):
    """Few and coarse enough that a graph and an eager call agree."""
    return {"values": keras.ops.cast(keras.ops.round(values[..., :3] * 4), "int32")}


CASES = {
    "wordpiece": lambda text: tp.Tokenizer.from_tokenizer(reference(MPNET), **OPTIONS)(text, text, max_length=9),
    "unigram": lambda text: tp.Tokenizer.from_tokenizer(reference(T5), **OPTIONS)(text, text_target=text),
    "bpe": lambda text: tokenizer(MODERN)(text, **OPTIONS),
    "windows": lambda text: tokenizer(BERT)(text, max_length=8, stride=2, return_overflowing_tokens=True),
    "tf_bert": lambda text: tp.TFBertTokenizer([*SPECIALS, "a"], False, pad_token_id=4, max_length=6)(text),
    "collator": lambda text: tp.Collator(tokenizer(BERT), 7, "max_length", 4)(ragged_tokens(BERT, text)),
    "seq2seq": lambda text: tp.Seq2SeqCollator(tokenizer(BERT), 7, 4, decoder_start_token_id=5)(
        ragged_tokens(BERT, text, text_target=text)
    ),
    # At this rate the labels don't depend on chance.
    "masker": lambda text: {"labels": tp.Masker(tokenizer(BERT), 1.0, True, 3)(tokenizer(BERT)(text))["labels"]},
    "encoder": lambda text: rounded(tp.Encoder.from_pretrained(checkpoint(), max_length=6)(text)["last_hidden_state"]),
    "TextClassifier": lambda text: rounded(load(tp.TextClassifier)(text)),
    "TextEmbedder": lambda text: rounded(load(tp.TextEmbedder)(text)),
    "TokenClassifier": lambda text: rounded(load(tp.TokenClassifier)(text)),
    "QuestionAnswerer": lambda text: rounded(load(tp.QuestionAnswerer)(text, text)),
    "MaskedLM": lambda text: rounded(load(tp.MaskedLM)(text)),
    "TextGenerator": lambda text: rounded(load(tp.TextGenerator, "t5")(text, text)),
    "ZeroShotClassifier": lambda text: rounded(load(tp.ZeroShotClassifier)(text)),
}
if importlib.util.find_spec("keras_hub"):
    CASES["bert_encoder"] = lambda text: {
        "mask": tp.BertEncoder.from_pretrained(TINY, max_length=6)(text)["attention_mask"]
    }

WITHOUT_TENSORPIECE = """
import json, pathlib, sys
import tensorflow as tf
import tensorflow_text
outputs = {}
for folder in pathlib.Path(sys.argv[1]).iterdir():
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
        fetches = {name: output.name for name, output in signature.outputs.items()}
        served = session.run(fetches, {signature.inputs["text"].name: json.loads(sys.argv[2])})
    outputs[folder.name] = {name: value.tolist() for name, value in served.items()}
assert not {"tensorpiece", "transformers"} & set(sys.modules)
print(json.dumps(outputs, default=bytes.decode))
"""

WITHOUT_TRANSFORMERS = """
import json, pathlib, sys
import keras, tensorflow as tf, tensorpiece
outputs = {}
for path in pathlib.Path(sys.argv[1]).glob("*.keras"):
    keras.backend.clear_session()
    served = keras.saving.load_model(path, safe_mode=True)(tf.constant(json.loads(sys.argv[2])))
    outputs[path.stem] = {name: value.numpy().tolist() for name, value in served.items()}
assert "transformers" not in sys.modules
print(json.dumps(outputs))
"""


def model_of(case):
    text = keras.Input((), dtype="string", name="text")
    return keras.Model(text, CASES[case](text))


def assert_served_alone(exports, wanted, only_ops_of=()):
    """Each export in this folder answers after a move, without tensorpiece, and has only ops that Serving has."""
    moved = shutil.move(exports, exports.with_name("moved"))
    outputs = run_python(WITHOUT_TENSORPIECE, moved, json.dumps(TEXTS))
    assert outputs == wanted
    for folder in (*moved.iterdir(), *only_ops_of):
        assert_stock_serving_runs(folder)


@pytest.mark.sweep
@pytest.mark.any_keras
@pytest.mark.parametrize("case", CASES)
def test_copies_keep_every_option(case):
    model = model_of(case)
    texts = tf.constant(TEXTS)
    wanted = plain(CASES[case](texts))
    from_json = keras.Model.from_config(json.loads(json.dumps(model.get_config())))
    clone = keras.models.clone_model(model)
    for copy in (from_json, clone):  # A config holds no weights.
        copy.set_weights(model.get_weights())
    for copy in (model, from_json, clone, pickle.loads(pickle.dumps(model))):
        assert plain(copy(texts)) == wanted
    layer = [layer for layer in model.layers if type(layer).__module__.startswith("tensorpiece")][-1]
    assert pickle.loads(pickle.dumps(layer)).get_config().keys() == layer.get_config().keys()
    assert not getattr(layer, "encoder", layer).supports_jit


@pytest.mark.slow
@pytest.mark.any_keras
@pytest.mark.parametrize("part", range(6))
def test_saved_files_work_in_a_new_process(part, tmp_path):
    wanted = {}
    exports = tmp_path / "exports"
    for case in list(CASES)[part::6]:
        model = model_of(case)
        wanted[case] = plain(model(tf.constant(TEXTS)))
        model.save(tmp_path / f"{case}.keras")
        model.export(exports / case, verbose=False)
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    assert run_python(WITHOUT_TRANSFORMERS, tmp_path, json.dumps(TEXTS), **offline) == wanted
    assert_served_alone(exports, wanted)


@pytest.mark.slow
def test_own_exports_work_in_a_new_process(tmp_path):
    wanted = {}
    exports = tmp_path / "exports"
    for case, name in (("alone", BERT), ("alone_t5", T5)):
        tokenizer(name).export(exports / case)
        loaded = tf.saved_model.load(exports / case)
        tf.saved_model.save(loaded, exports / f"{case}_again", signatures=loaded.signatures)
        wanted[case] = wanted[f"{case}_again"] = plain(tokenizer(name)(TEXTS))
    module = tf.Module()
    module.layer = tokenizer(T5)
    module.round_trip = tf.function(
        lambda text: {"size": tf.strings.length(module.layer.decode(module.layer(text)["input_ids"]))}
    )
    signature = module.round_trip.get_concrete_function(tf.TensorSpec([None], tf.string, "text"))
    tf.saved_model.save(module, exports / "decode", signatures=signature)
    wanted["decode"] = plain(module.round_trip(tf.constant(TEXTS)))

    settings = {"do_sample": True, "repetition_penalty": 2.0, "no_repeat_ngram_size": 2}
    load(tp.TextGenerator, "llama").export(tmp_path / "sampler", **settings)
    load(tp.TextGenerator, "bart").export(tmp_path / "beams", num_beams=2)
    assert_served_alone(exports, wanted, only_ops_of=[tmp_path / name for name in ("sampler", "beams")])


@pytest.mark.any_keras
def test_export_of_pairs(tmp_path):
    tokenizer(BERT).export(tmp_path, pairs=True)
    assert plain(Served(tmp_path)(text=["a"], text_pair=["b"])) == plain(tokenizer(BERT)(["a"], ["b"]))
    with pytest.raises(ValueError, match="ragged"):
        tp.Tokenizer.from_tokenizer(reference(BERT), padding=False).export(tmp_path)


def test_sentencepiece_survives_clear_session():
    before = plain(tokenizer(T5)(TEXTS))
    keras.backend.clear_session()
    assert plain(tokenizer(T5)(TEXTS)) == before


@pytest.mark.slow
@pytest.mark.any_keras
def test_format_1_still_loads():
    wanted = json.loads((FIXTURES / "format_1_outputs.json").read_text())
    texts = tf.constant(wanted.pop("texts"))
    assert plain(keras.saving.load_model(FIXTURES / "format_1.keras")(texts)) == wanted
    layer = tp.Tokenizer.from_config(json.loads((FIXTURES / "format_1_config.json").read_text()))
    assert plain(layer(texts)["input_ids"]) == wanted["wordpiece"]


FROM_FIXTURE = """
import json, sys
sys.modules["transformers"] = sys.modules["tokenizers"] = None
import keras, tensorpiece
stored = json.load(open(sys.argv[1]))
for entry in stored["layers"].values():
    layer = keras.saving.deserialize_keras_object(entry["layer"])
    outputs = layer(entry.get("inputs", stored["texts"]))
    entry["outputs"] = {name: value.to_list() if hasattr(value, "to_list") else value.numpy().tolist()
                        for name, value in outputs.items()}
    if "decoded" in entry:
        entry["decoded"] = [text.decode() for text in layer.decode(outputs["input_ids"]).numpy()]
print(json.dumps(stored))
"""


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_kind_of_layer_still_loads_offline(version):
    path = FIXTURES / f"format_{version}_layers.json"
    assert run_python(FROM_FIXTURE, path, HF_HUB_OFFLINE="1") == json.loads(path.read_text())


@pytest.mark.any_keras
def test_format_2_models_still_load(tmp_path):
    stored = json.loads((FIXTURES / "format_2_models.json").read_text())
    for name, wanted in stored["outputs"].items():
        model = keras.saving.load_model(FIXTURES / f"format_2_{name}.keras")
        outputs = model(*[stored["texts"]] * len(model.input_names)).numpy()
        assert outputs.reshape(-1)[:8].tolist() == pytest.approx(wanted, abs=1e-5)
        assert int(model.optimizer.iterations) == 1
        model.save_pretrained(tmp_path / name)


def test_a_failed_tflite_conversion_leaves_the_tokenizer_usable():
    layer = tp.Tokenizer.from_vocab([*SPECIALS, "a"])
    wanted = plain(layer(["a"]))
    traced = tf.function(layer).get_concrete_function(tf.TensorSpec([None], tf.string))
    with pytest.raises(Exception, match=r"tf\.|node"):
        tf.lite.TFLiteConverter.from_concrete_functions([traced], layer).convert()
    del traced
    gc.collect()
    assert plain(layer(["a"])) == plain(tf.function(layer)(["a"])) == wanted


def with_spec(config, edit):
    spec = json.loads(zlib.decompress(base64.b64decode(config["spec"])))
    edit(spec)
    return config | {"spec": base64.b64encode(zlib.compress(json.dumps(spec).encode())).decode()}


@pytest.mark.parametrize(
    "damage",
    [
        lambda config: config | {"spec": config["spec"][:-40]},
        lambda config: config | {"spec": config["spec"][:99] + "AAAA" + config["spec"][103:]},
        lambda config: config | {"spec": None},
        lambda config: config | {"spec": [1]},
        lambda config: config | {"format_version": None},
        lambda config: config | {"max_length": "long"},
        lambda config: config | {"padding": None},
        lambda config: config | {"surplus": 1},
        lambda config: {name: value for name, value in config.items() if name != "truncation_side"},
        lambda config: with_spec(config, lambda spec: spec.update(unknown_id=10**6)),
        lambda config: with_spec(config, lambda spec: spec.update(tokens=[1, 2, 3])),
        lambda config: with_spec(config, lambda spec: spec["tokens"].extend(["twice", "twice"])),
        lambda config: with_spec(config, lambda spec: spec["whitespace"].append([0, 2**40])),
        lambda config: with_spec(config, lambda spec: spec["template"]["pair"]["runs"].pop()),
        lambda config: with_spec(config, lambda spec: spec.pop("roles")),
        lambda config: with_spec(config, lambda spec: spec["normalizer"]["characters"].pop("replaced")),
        lambda config: with_spec(config, lambda spec: spec["template"].pop("trim_offsets")),
    ],
)
def test_damaged_config(damage):
    config = json.loads((FIXTURES / "format_1_config.json").read_text())
    with pytest.raises(ValueError, match="is damaged"):
        tp.Tokenizer.from_config(damage(config))


def test_config_from_a_newer_format():
    config = tp.Collator(tokenizer(BERT)).get_config()
    with pytest.raises(ValueError, match="Upgrade tensorpiece"):
        tp.Tokenizer.from_config(config["tokenizer"]["config"] | {"format_version": FORMAT_VERSION + 1})
    with pytest.raises(ValueError, match="Upgrade tensorpiece"):
        tp.Collator.from_config(config | {"format_version": FORMAT_VERSION + 1})


@pytest.mark.parametrize(
    "edit",
    [
        lambda spec: spec["model"].update(kind="WordLevel"),
        lambda spec: spec["model"].pop("prefix"),
        lambda spec: spec["normalizers"][0].pop("kind"),
        lambda spec: spec["normalizers"][0]["characters"].pop("spaced"),
        lambda spec: spec["pre_tokenizers"].append({"kind": "Spaces"}),
    ],
)
def test_damaged_components(edit):
    with pytest.raises(ValueError, match="is damaged"):
        tp.Tokenizer.from_config(with_spec(tp.Tokenizer.from_vocab(SPECIALS).get_config(), edit))


def test_a_nested_class_that_is_not_registered():
    config = tp.Collator(tokenizer(BERT)).get_config()
    config["tokenizer"] |= {"module": None, "class_name": "Mine", "registered_name": "Mine"}
    with pytest.raises(TypeError, match="Could not locate class 'Mine'"):
        tp.Collator.from_config(config)


def test_nothing_outlives_its_layers():
    layer = tp.Tokenizer.from_config(tp.Tokenizer.from_vocab([*SPECIALS, "short", "##lived"]).get_config())
    layer.decode(layer(["a"], text_target=["b"])["input_ids"])
    runner = weakref.ref(layer._runner)
    spec = weakref.ref(layer._runner.spec)
    del layer
    for _ in range(3):
        gc.collect()
    assert (runner(), spec()) == (None, None)
