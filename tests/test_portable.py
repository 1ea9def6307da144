"""Exports that need no TF Text, each in its own runtime. The tokenizer's property tests cover this route too."""

import json
import re

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
import tokenizers
from ai_edge_litert.interpreter import Interpreter
from onnxruntime.transformers.float16 import convert_float_to_float16
from recorded import ANSWER, SEQUENCE, TOKEN, assert_answers_equal, checkpoint, close, load
from serving import SERVED_TEXT_OPS, Served, ops_of
from support import (
    ALBERT,
    BERT,
    EVERYTHING,
    MINILM,
    MODERN,
    PARAPHRASE,
    ROBERTA,
    ROOT,
    SMOL,
    T5,
    TEXTS,
    TINY,
    XLMR,
    as_bytes,
    assert_same,
    bert_reference,
    edited_reference,
    expected,
    mistral_reference,
    plain,
    portable,
    reference,
    run_python,
    tokenizer,
)
from tokenizers import AddedToken
from users_models import MAKERS

import tensorpiece as tp
from tensorpiece.common.exporting import conversion, onnx_graph
from tensorpiece.common.exporting.onnx_graph import with_subgraphs
from tensorpiece.tokenizer.portable.chains import LONGEST_RUN
from tensorpiece_cli import main

ENDINGS = {"onnx": ".onnx", "litert": ".tflite"}
RAW = [b"[MA\0SK] a\0b [MASK]\0.", b"a\xf0\x9f\x98 \xed\xa0\x80b \xc0\xafc \xf4\x90\x80\x80 [SE\x80P]"]
# Each request has another shape than the one before.
BATCHES = [[*TEXTS, *RAW], [""], ["so long " * 60], ["a", "b c"], ["[SEP]é"], ["one query"]]
BATCHES += [["😀 ab  cd e", " ", "ab" * 66, "e\u0323\u0302'' 1.000000"] * 33]


def runner(path):
    """Takes texts by the names of the inputs."""
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]

        def run(**inputs):
            return dict(zip(names, session.run(names, inputs), strict=True))
    else:
        run = Interpreter(str(path)).get_signature_runner("serving_default")
    return lambda **texts: run(**{name: as_bytes(each) for name, each in texts.items()})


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


@pytest.mark.slow
def test_the_bpe_of_generators(tmp_path):
    """It has Qwen 2's pattern, `Digits`, and a vocabulary that lacks some bytes."""
    pattern = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    pattern += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    digits = {"type": "Digits", "individual_digits": True}

    def edit(stages):
        stages["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, digits, stages["pre_tokenizer"]]}

    oracle = edited_reference(reference(SMOL), edit)
    layer = tp.Tokenizer.from_tokenizer(oracle, **EVERYTHING)
    files = Files(tmp_path)
    files.add("tokenizer", layer, lambda texts: plain(layer(texts)))
    files.check()


@pytest.mark.slow
def test_unigram_and_bpe(tmp_path):
    """ALBERT's scores need float64's rounding and T5's don't. ModernBERT composes marks, and RoBERTa trims offsets."""
    files = Files(tmp_path)
    windows = {"max_length": 16, "stride": 3, "return_overflowing_tokens": True}
    cases = {ALBERT: {"return_word_ids": True}, T5: {}, MODERN: {}, ROBERTA: EVERYTHING | windows}
    for number, (name, options) in enumerate(cases.items()):

        def wanted_of(texts, name=name, options=options):
            return expected(reference(name), [tf.compat.as_bytes(t).decode(errors="replace") for t in texts], **options)

        files.add(f"tokenizer{number}", tp.Tokenizer.from_tokenizer(reference(name), **options), wanted_of)
    files.check()
    too_long = {"tokenizer1": "." * (LONGEST_RUN + 1), "tokenizer2": "é" * (LONGEST_RUN // 2 + 1)}
    for name, text in too_long.items():
        assert_raises(tmp_path / name, "a_text_has_an_unbroken_run_of_over_16384", text=[text])


@pytest.mark.sweep
@pytest.mark.parametrize("name", [ALBERT, T5, XLMR, PARAPHRASE])
def test_unigram_breaks_ties_as_the_reference_does(name):
    texts = [
        "ab" * 66,
        *(lead + char * count for lead in ("", "x.", "中文" * 40) for char in "0-." for count in range(30)),
    ]
    assert_same(portable(tokenizer(name)), reference(name), texts, truncation=False)


def test_a_lower_limit_on_words_holds():
    for name in (T5, ROBERTA):
        assert_same(portable(tokenizer(name)), reference(name), ["." * 60 + " a" * 99])
        with pytest.raises(tf.errors.InvalidArgumentError, match="Input to reshape"):
            portable(tokenizer(name))(["." * 60], max_word_bytes=50)


def assert_raises(stem, node_name, **texts):
    """In both runtimes, which must work afterwards. Only ONNX Runtime's message can name the cause."""
    # A `Reshape` is checked on the host, whichever provider runs it.
    graphs = onnx_graph.with_subgraphs(onnx.load(stem.with_suffix(".onnx")).graph)
    assert "Reshape" in {node.op_type for graph in graphs for node in graph.node if re.search(node_name, node.name)}
    for ending, message in ((".onnx", node_name), (".tflite", "num_input_elements != num_output_elements")):
        run = runner(stem.with_suffix(ending))
        with pytest.raises(Exception, match=message):
            run(**texts)
        assert {len(values) for values in run(**dict.fromkeys(texts, ("a", "b"))).values()} == {2}


@pytest.mark.slow
def test_the_files_raise_our_errors(tmp_path):
    limits = {"max_text_bytes": 100, "max_batch_bytes": 300, "truncation": "only_first", "max_length": 12}
    model = load(tp.TextClassifier, **limits)
    embeddings = next(weight for weight in model.weights if "word" in weight.path)
    is_z = np.arange(embeddings.shape[0])[:, None] == model.tokenizer.convert_tokens_to_ids("z")
    embeddings.assign(np.where(is_z, np.nan, embeddings.numpy()))
    for kind, ending in ENDINGS.items():
        model.export(tmp_path / f"model{ending}", format=kind, pairs=True)
        model.tokenizer.export(tmp_path / f"tokenizer{ending}", format=kind, pairs=True)
    problems = {
        "text_and_text_pair_must_be_equally_many": (["a", "b"], ["c"]),
        "a_text_is_longer_than_max_text_bytes_100": (["a" * 101], ["c"]),
        "the_batch_is_larger_than_max_batch_bytes_300": (["a" * 99] * 4, ["c"] * 4),
        "truncation_only_first_can_t_reach_max_length": (["a"], ["c " * 20]),
    }
    for problem, (text, text_pair) in problems.items():
        for name in ("model", "tokenizer"):
            assert_raises(tmp_path / name, problem, text=text, text_pair=text_pair)
    assert_raises(tmp_path / "model", "the_model_s_outputs_are_nan", text=["a", "z"], text_pair=["b", "c"])

    inputs = Interpreter(str(tmp_path / "model.tflite")).get_input_details()
    assert [each["name"] for each in inputs] == ["serving_default_text:0", "serving_default_text_pair:0"]
    model.tokenizer.export(tmp_path / "portable", portable=True, pairs=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="equally many"):
        Served(tmp_path / "portable")(text=["a", "b"], text_pair=["c"])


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
def test_entities_and_answers(tmp_path):
    """With `max_length=32`, most of these texts take several windows."""
    files = Files(tmp_path)
    tagger = load(tp.TokenClassifier)
    names = ["O", "X", "X"]

    def entities_of(texts):
        answers = tagger.infer(texts)
        label_ids = [[names.index(label) if label else -1 for label in row] for row in answers.pop("label")]
        return {"label_id": label_ids} | {name: answers[name] for name in ("start", "end", "score", "count")}

    files.add("tagger", tagger, entities_of)
    answerer = load(tp.QuestionAnswerer)

    def answers_of(*texts):
        answers = answerer.infer(*texts, handle_impossible_answer=True)
        return {name: answers[name] for name in ("start", "end", "score")}

    files.add("answerer", answerer, answers_of, ("question", "context"), handle_impossible_answer=True)
    files.check()
    assert entities_of(TEXTS)["count"].max() > 1 and answers_of(TEXTS, TEXTS[::-1])["end"].max() > 0
    assert (
        json.loads(onnxruntime.InferenceSession(tmp_path / "tagger.onnx").get_modelmeta().custom_metadata_map["labels"])
        == names
    )
    assert_raises(
        tmp_path / "answerer", "question_and_context_must_be_equally_many", question=["a"], context=["b", "c"]
    )

    lines = tmp_path / "texts.txt"
    lines.write_text("😀 ab cd e\nso long and thanks", encoding="utf-8")
    for file, task in (("tagger.onnx", TOKEN), ("answerer.tflite", ANSWER)):
        assert main(["verify", str(checkpoint("bert", task)), str(lines), "--export", str(tmp_path / file)]) == 0
    assert (
        main(["verify", str(checkpoint("albert", TOKEN)), str(lines), "--export", str(tmp_path / "tagger.onnx")]) == 1
    )


@pytest.mark.slow
def test_relative_positions_and_a_convolution(tmp_path):
    files = Files(tmp_path)
    embedder = load(tp.TextEmbedder, "deberta-v2+convolution")
    files.add("embedder", embedder, embedder.infer)
    files.check()


@pytest.mark.slow
def test_int8(tmp_path):
    model = tp.TextEmbedder.from_pretrained(MINILM)
    texts = [line for line in (ROOT / "docs" / "limits.md").read_text("utf-8").splitlines() if line][:24]
    wanted = model.infer(texts)["embedding"]
    model.quantize("int8")
    for kind, ending in ENDINGS.items():
        path = tmp_path / f"model{ending}"
        model.export(path, format=kind)
        assert path.stat().st_size < 33e6
        run = runner(path)
        assert (run(text=texts)["embedding"] * wanted).sum(1).min() > 0.99
        assert run(text=texts[:1])["embedding"][0] @ wanted[0] > 0.99
    (tmp_path / "texts.txt").write_text("\n".join(texts[:4]), encoding="utf-8")
    assert main(["verify", MINILM, str(tmp_path / "texts.txt"), "--export", str(path)]) == 0


MEMORY = """
import json, re, sys
import numpy as np, onnxruntime
from ai_edge_litert.interpreter import Interpreter
def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
if sys.argv[1].endswith("onnx"):
    session = onnxruntime.InferenceSession(sys.argv[1])
    run = lambda text: session.run(None, {"text": text})
else:
    run = Interpreter(sys.argv[1]).get_signature_runner("serving_default")
run(text=np.full((2, 1), ord("."), np.uint8))
before = megabytes("VmRSS")
run(text=np.full((400, 510), ord("."), np.uint8))
print(megabytes("VmHWM") - before)
"""


@pytest.mark.slow
def test_the_network_runs_a_few_rows_at_a_time(tmp_path):
    """All rows at once would take gigabytes. The same file must also survive the guide's conversion to 16 bits."""
    model = tp.TextEmbedder.from_pretrained(TINY, max_length=512, normalize=True)
    for kind, ending in ENDINGS.items():
        model.export(tmp_path / f"model{ending}", format=kind)
        assert run_python(MEMORY, tmp_path / f"model{ending}") < 500
    halved = convert_float_to_float16(onnx.load(tmp_path / "model.onnx"), keep_io_types=True, op_block_list=[])
    onnx.save(halved, tmp_path / "half.onnx")
    vectors = runner(tmp_path / "half.onnx")(text=TEXTS)["embedding"]
    assert (vectors * model.infer(TEXTS)["embedding"]).sum(1).min() > 0.999


class Positions(keras.layers.Layer):
    """Adds a constant table, and scales by a variable that Keras doesn't know."""

    def __init__(self):
        super().__init__()
        self.supports_masking = True
        self.table = tf.constant(np.linspace(0, 1, 162 * 8, dtype="f").reshape(162, 8))
        self.scale = tf.Variable(3.0, trainable=False)

    def call(self, states):
        return states * self.scale + self.table[: tf.shape(states)[1]]


class OwnStep(tp.Model):
    def train_step(self, data):
        return super().train_step(data)


@pytest.mark.slow
def test_constants_and_a_step_of_ones_own(tmp_path):
    text = keras.Input((), dtype="string", name="text")
    states = Positions()(tp.Encoder.from_pretrained(checkpoint(), output="last_hidden_state")(text))
    normalization = keras.layers.Normalization(mean=np.arange(8.0), variance=np.arange(1.0, 9))
    model = OwnStep(text, normalization(keras.layers.GlobalAveragePooling1D()(states)))
    files = Files(tmp_path)
    files.add("model", model, lambda texts: {"output_0": model(texts).numpy()})
    files.check()
    assert [each.name for each in onnx.load(tmp_path / "model.onnx").graph.input] == ["text"]


class Arithmetic(keras.layers.Layer):
    """Ops whose forms in ONNX no tokenizer needs."""

    def call(self, values):
        values = values * 10
        signs = tf.where(values > 1, values > 2, values < -1)
        swapped = tf.scatter_nd([[1], [0]], tf.transpose(values)[:2], [8, tf.shape(values)[0]])
        return values % 3.0 + values // 3.0 + tf.cast(signs, tf.float32) + tf.transpose(swapped)


@pytest.mark.slow
def test_arithmetic_of_ones_own(tmp_path):
    keras.utils.set_random_seed(0)
    model = tp.Sequential(
        [tp.Tokenizer.from_pretrained(checkpoint()), tp.TokenEmbedding(200, 8), tp.Pooling("max"), Arithmetic()]
    )
    model.set_weights([weight * 20 for weight in model.get_weights()])
    model.export(tmp_path / "model.onnx", format="onnx")
    close(runner(tmp_path / "model.onnx")(text=TEXTS)["output_0"], model(TEXTS), 1e-4)


def test_too_large_a_model_is_refused_before_converting(tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "_MOST_WEIGHT_BYTES", 1000)
    monkeypatch.setitem(conversion.CONVERTERS, "onnx", None)
    with pytest.raises(ValueError, match=r'ends at 2 GiB.*quantize\("int8"\)'):
        tp.Tokenizer.from_pretrained(checkpoint()).export(tmp_path / "model.onnx", format="onnx")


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
    tagger = load(tp.TokenClassifier)
    unigram = tokenizer(T5)
    cases = {
        "tagger": (tagger, tagger.infer),
        "unigram": (unigram, lambda texts: plain(portable(unigram)(texts))),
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


def with_stage(stage, component):
    backend = tokenizers.Tokenizer.from_file(str(checkpoint() / "tokenizer.json"))
    setattr(backend, stage, component)
    return tp.Tokenizer.from_tokenizer(backend)


REFUSED = {
    "LiteralSplit": lambda: with_stage("pre_tokenizer", tokenizers.pre_tokenizers.Split("a", "isolated")),
    "lacks some bytes": lambda: tp.Tokenizer.from_tokenizer(
        edited_reference(reference(SMOL), lambda pipeline: pipeline["model"].update(ignore_merges=True))
    ),
    "byte_fallback": lambda: tp.Tokenizer.from_tokenizer(mistral_reference(), pad_token="</s>"),
    "Replace with the regex": lambda: with_stage(
        "normalizer", tokenizers.normalizers.Replace(tokenizers.Regex(r"\s+"), " ")
    ),
    "is_split_into_words": lambda: tp.Tokenizer.from_pretrained(checkpoint(), is_split_into_words=True),
    "MaskedLM": lambda: load(tp.MaskedLM),
    "bfloat16": lambda: load(tp.TextEmbedder, dtype="bfloat16"),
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
