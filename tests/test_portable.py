"""Exports that need no TF Text, each in its own runtime. The tokenizer's property tests cover this route too."""

import json

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
from recorded import SEQUENCE, assert_answers_equal, checkpoint, close, load
from serving import SERVED_TEXT_OPS, Served, ops_of
from support import BERT, ROOT, T5, TEXTS, as_bytes, bert_reference, plain, reference, run_python, tokenizer
from tokenizers import AddedToken
from users_models import MAKERS

import tensorpiece as tp
from tensorpiece.common.exporting.onnx_graph import with_subgraphs
from tensorpiece_cli import main

ENDINGS = {"onnx": ".onnx", "litert": ".tflite"}
RAW = [b"[MA\0SK] a\0b [MASK]\0", b"a\xf0\x9f\x98 \xed\xa0\x80b \xc0\xafc \xf4\x90\x80\x80 [SE\x80P]"]
# Each request has another shape than the one before.
BATCHES = [[*TEXTS, *RAW], [""], ["so long " * 60], ["a", "b c"], ["[SEP]é"], ["one query"]]


class Files:
    """Exports to both formats, and then runs all files in one process that has no TensorFlow."""

    def __init__(self, folder):
        self._folder = folder
        self._wanted = {}

    def add(self, name, model, wanted_of, inputs=("text",), **options):
        columns = [dict(zip(inputs, (texts, texts[::-1]), strict=False)) for texts in BATCHES]
        requests = [{key: (as_bytes(texts).tolist(), "uint8") for key, texts in each.items()} for each in columns]
        (self._folder / f"{name}.json").write_text(json.dumps(requests))
        wanted = [wanted_of(*each.values()) for each in columns]
        for kind, ending in ENDINGS.items():
            model.export(self._folder / f"{name}{ending}", format=kind, **options)
            self._wanted[f"{name}{ending}"] = wanted

    def check(self):
        results = run_python((ROOT / "tests" / "programs" / "without_tensorflow.py").read_text(), self._folder)
        assert results.keys() == self._wanted.keys()
        for name, answers in results.items():
            for actual, wanted in zip(answers, self._wanted[name], strict=True):
                assert_answers_equal(actual, wanted)
        for path in self._folder.glob("*.onnx"):
            assert [entry.domain for entry in onnx.load(path).opset_import] == [""]


@pytest.mark.slow
def test_tokenizers(tmp_path):
    files = Files(tmp_path)
    files.add("bert", tokenizer(BERT), lambda texts: plain(tokenizer(BERT)(texts)))
    oracle = bert_reference(["a", "x", "y", "##\u1b44", "##\U0001d165", "##\U0001d16d", "so", "long", "[", "]"])
    oracle.add_tokens(["so long", AddedToken("a", single_word=True), "中文"])
    options = {"return_word_ids": True, "return_special_tokens_mask": True, "padding_side": "left", "max_length": 24}
    layer = tp.Tokenizer.from_tokenizer(oracle, pad_to_multiple_of=8, truncation_side="left", **options)
    files.add("pairs", layer, lambda *texts: plain(layer(*texts)), ("text", "text_pair"), pairs=True)
    files.check()
    assert max(path.stat().st_size for path in tmp_path.iterdir()) < 3e6
    # Floats would round the positions in a large batch.
    nodes = [node for graph in with_subgraphs(onnx.load(tmp_path / "pairs.onnx").graph) for node in graph.node]
    assert onnx.TensorProto.FLOAT not in {node.attribute[0].i for node in nodes if node.op_type == "Cast"}

    (tmp_path / "texts.txt").write_text("Hello\n中文 [MASK]", encoding="utf-8")
    for name, status in ((BERT, 0), ("google-bert/bert-base-cased", 1)):
        for ending in ENDINGS.values():
            assert (
                main(["verify", name, str(tmp_path / "texts.txt"), "--export", str(tmp_path / f"bert{ending}")])
                == status
            )


def numeric(answers, labels):
    ids = np.vectorize(labels.index)
    return {"label_id": ids(answers.pop("label")), "label_ids": ids(answers.pop("labels"))} | answers


@pytest.mark.slow
def test_models(tmp_path):
    files = Files(tmp_path)
    classifier = load(tp.TextClassifier)
    classifier.enable_lora(2)
    for weight in classifier.trainable_weights:
        weight.assign(weight + 0.1)
    answers_of = lambda *texts: numeric(classifier.infer(*texts, top_k=2), classifier.labels)  # noqa: E731
    files.add("classifier", classifier, answers_of, ("text", "text_pair"), pairs=True, top_k=2)
    embedder = load(tp.TextEmbedder, "mpnet", normalize=True)
    files.add("embedder", embedder, lambda texts: embedder.infer(texts, prompt="q é "), prompt="q é ")
    model = MAKERS["functional"](checkpoint("distilbert"))
    files.add("functional", model, lambda texts: {"output_0": model(texts).numpy()})
    files.check()
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "classifier.onnx").metadata_props}
    assert json.loads(metadata["labels"]) == classifier.labels
    assert metadata["labels"].encode() in (tmp_path / "classifier.tflite").read_bytes()


@pytest.mark.slow
def test_each_weight_is_stored_once(tmp_path):
    sizes = {"vocab_size": 4000, "hidden_size": 256, "intermediate_size": 2048}
    model = tp.TextEmbedder.from_pretrained(checkpoint(), load_weights=False, num_hidden_layers=1, **sizes)
    for kind, ending in ENDINGS.items():
        model.export(tmp_path / f"model{ending}", format=kind)
        assert (tmp_path / f"model{ending}").stat().st_size < 4 * model.count_params() + 1e6


@pytest.mark.slow
def test_a_recurrent_layer(tmp_path):
    text = keras.Input((), dtype="string", name="text")
    tokens = tp.Tokenizer.from_pretrained(checkpoint())(text)
    model = tp.Model(text, keras.layers.LSTM(3)(tp.TokenEmbedding(500, 4)(tokens)))
    model.export(tmp_path / "model.onnx", format="onnx")
    close(onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"text": as_bytes(TEXTS)})[0], model(TEXTS))
    with pytest.raises(ValueError, match="TensorList"):
        model.export(tmp_path / "model.tflite", format="litert")


WITHOUT_TF_TEXT = """
import json, sys
import tensorflow as tf
served = tf.saved_model.load(sys.argv[1])
assert "tensorflow_text" not in sys.modules
print(json.dumps(served.serve(["a b", "[MASK]é"])["label"].numpy().tolist(), default=bytes.decode))
"""


@pytest.mark.slow
def test_a_portable_saved_model(tmp_path):
    classifier = load(tp.TextClassifier)
    functional = MAKERS["functional"](checkpoint())
    cases = {
        "classifier": (classifier, classifier.infer),
        "tokenizer": (classifier.tokenizer, lambda texts: plain(classifier.tokenizer(texts))),
        "functional": (functional, lambda texts: {"output_0": functional(texts).numpy()}),
    }
    for name, (model, wanted_of) in cases.items():
        model.export(tmp_path / name, portable=True)
        assert not ops_of(tmp_path / name) & SERVED_TEXT_OPS
        served = Served(tmp_path / name)
        for texts in BATCHES:
            assert_answers_equal(served(text=texts), wanted_of(texts))
        assert {len(values) for values in served(text=[]).values()} == {0}
    assert (
        run_python(WITHOUT_TF_TEXT, tmp_path / "classifier") == classifier.infer(["a b", "[MASK]é"])["label"].tolist()
    )


def lowering_model():
    text = keras.Input((), dtype="string", name="text")
    lowered = keras.layers.Identity(name="lower")(text)
    return tp.Model(text, tp.Tokenizer.from_pretrained(checkpoint(), output="input_ids")(lowered))


def quantized():
    model = load(tp.TextClassifier)
    model.quantize("int8")
    return model


REFUSED = {
    "Unigram": lambda: tokenizer(T5),
    "return_offsets_mapping": lambda: tp.Tokenizer.from_tokenizer(reference(BERT), return_offsets_mapping=True),
    "is_split_into_words": lambda: tp.Tokenizer.from_pretrained(checkpoint(), is_split_into_words=True),
    "TokenClassifier": lambda: load(tp.TokenClassifier),
    "truncation=False": lambda: load(tp.TextEmbedder, truncation=False),
    "int8": quantized,
    "'lower'": lowering_model,
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_missing_is_refused_by_name(name, tmp_path):
    with pytest.raises(ValueError, match=name):
        REFUSED[name]().export(tmp_path / "new" / "model.onnx", format="onnx")
    assert list(tmp_path.iterdir()) == []


def test_a_missing_extra_and_a_missing_format(tmp_path, monkeypatch):
    layer = tp.Tokenizer.from_pretrained(checkpoint())
    with pytest.raises(ValueError, match='format="onnx"'):
        layer.export(tmp_path / "model.onnx")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ImportError, match="the extra `onnx`"):
        layer.export(tmp_path / "model.onnx", format="onnx")


@pytest.mark.slow
def test_the_command_writes_and_checks_a_models_file(tmp_path):
    folder = str(checkpoint("bert", SEQUENCE))
    (tmp_path / "texts.txt").write_text("a b\nc")
    assert main(["export", folder, str(tmp_path / "model.tflite"), "--task", "--format", "litert"]) == 0
    for reference_folder, status in ((folder, 0), (str(checkpoint("distilbert", SEQUENCE)), 1)):
        assert (
            main(["verify", reference_folder, str(tmp_path / "texts.txt"), "--export", str(tmp_path / "model.tflite")])
            == status
        )
