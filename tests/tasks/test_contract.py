"""One contract for the task models, on tiny networks."""

import json
import warnings

import datasets
import keras
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import tensorflow as tf
import transformers
from pytorch import tiny
from recorded import FAMILIES, NUMBERS, PAIRS, SEQUENCE, TASKS, TOKEN, assert_answers_equal, checkpoint, load, real
from serving import assert_stock_serving_runs
from support import ROOT, run_python

import tensorpiece as tp
from tensorpiece.common.columns import decoded

TEXTS = [*tiny.TEXTS, "  é 中文 \n a", "x " * 300 + "[MASK] y"]
WORDS = [["a", "cat.", "sat"], ["b"], ["u.s", "c"], ["d", "e"]]
# As `x` and `y`.
DATA = {
    tp.TextClassifier: (["a b", "c", "a", "c d"], ["O", "B-X", "O", "B-X"]),
    tp.TextEmbedder: (["a b", "c", "e", "g h"], ["b a", "c c", "f", "h"]),
    tp.TokenClassifier: (WORDS, [["O", "B-X", "O"], ["O"], ["B-X", "I-X"], ["O", "O"]]),
    tp.QuestionAnswerer: ((["a?"] * 4, ["a b c", "c b", "d", "e " * 40 + "b"]), (["b", "b", "", "b"], [2, 2, 0, 80])),
    tp.MaskedLM: (["a b a b " * 4] * 4, None),
    tp.TextGenerator: (["a b", "c", "a", "c d"], ["b", "d e", "b", "d"]),
    tp.ZeroShotClassifier: (["a b", "c", "a", "c d"], ["O", "B-X", "O", "B-X"]),
}
ON_ANY_KERAS = (tp.TextClassifier, tp.TextGenerator)  # The others save and export by the same code.
WITH_ENCODERS = {kind: task for kind, task in TASKS.items() if kind not in (tp.TextGenerator, tp.ZeroShotClassifier)}


def inputs_of(model, texts):
    return [["who?"] * len(texts), texts] if isinstance(model, tp.QuestionAnswerer) else [texts]


@pytest.fixture(scope="module", params=TASKS, ids=lambda kind: kind.__name__)
def model(request):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return load(request.param)


@pytest.mark.sweep
@pytest.mark.parametrize("family", FAMILIES)
def test_heads_give_pytorchs_logits_and_are_written_back(family, tmp_path):
    for kind, task in WITH_ENCODERS.items():
        model = kind.from_pretrained(checkpoint(family, task))
        if task:
            tokens = (
                model.encoder.tokenizer(*PAIRS)
                if family == "bert"
                else model.encoder.tokenizer(*PAIRS, padding_side="left")
            )
            logits = model(tokens).numpy()
            wanted = NUMBERS[f"{family}/{task}/logits"]
            logits = logits if task == SEQUENCE else real(logits, tokens["attention_mask"])
            np.testing.assert_allclose(logits[: len(wanted)], wanted, atol=3e-5)
        model.save_pretrained(tmp_path / task)
        written, original = (
            safetensors.numpy.load_file(f / "model.safetensors") for f in (tmp_path / task, checkpoint(family, task))
        )
        if "lm_head.decoder.weight" in original:
            original["roberta.embeddings.word_embeddings.weight"] = original.pop("lm_head.decoder.weight")
        np.testing.assert_equal(written, original)
        (architecture,) = json.loads((tmp_path / task / "config.json").read_text())["architectures"]
        assert architecture in dir(transformers)


@pytest.mark.sweep
def test_a_rows_answer_does_not_depend_on_its_batch(model):
    together = model.infer(*inputs_of(model, TEXTS), batch_size=3)
    assert {len(values) for values in together.values()} == {len(TEXTS)}
    for row, text in enumerate(TEXTS):
        alone = model.infer(*(column[0] for column in inputs_of(model, [text])))
        assert_answers_equal({name: values[row] for name, values in together.items()}, alone, padded=True)
    assert {len(values) for values in model.infer(*inputs_of(model, [])).values()} == {0}


@pytest.mark.sweep
def test_strings_and_ids_give_the_same(model):
    inputs = inputs_of(model, TEXTS)
    wanted = model(*inputs) if isinstance(model, tp.ZeroShotClassifier) else model(model.encoder.tokenizer(*inputs))
    np.testing.assert_allclose(model(*inputs), wanted, atol=1e-5)
    predicted = model.predict(tuple(map(pd.Series, inputs)) if inputs[1:] else np.array(TEXTS), verbose=0)
    np.testing.assert_allclose(predicted, wanted, atol=1e-5)
    assert model(*(column[2] for column in inputs)).shape.rank == wanted.shape.rank - 1


@pytest.mark.sweep
def test_infer_in_a_graph_gives_tensors(model):
    columns = dict(zip(model.input_names, inputs_of(model, TEXTS), strict=True))
    wanted = model.infer(columns)
    rows = tf.data.Dataset.from_tensor_slices(columns)
    (batch,) = rows.batch(len(TEXTS)).map(model.infer).as_numpy_iterator()
    assert_answers_equal({name: decoded(values) for name, values in batch.items()}, wanted)
    single = tf.function(model.infer)(*(tf.constant(texts[0]) for texts in columns.values()))
    single = {name: decoded(np.asarray(values.numpy(), values.dtype.as_numpy_dtype)) for name, values in single.items()}
    assert_answers_equal({name: values[0] for name, values in wanted.items()}, single, padded=True)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", TASKS)
def test_nan_is_an_error_and_a_limit_names_its_row(kind):
    model = load(kind, max_text_bytes=50)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"max_text_bytes=50.*\[2\] \[51\]"):
        model.infer(*inputs_of(model, ["a", "b c", "d" * 51, "e"]), batch_size=1)
    for weight in model.weights:
        weight.assign(weight * np.nan)
    with pytest.raises(tf.errors.InvalidArgumentError, match="outputs are NaN"):
        model.infer(*inputs_of(model, ["a [MASK]"]))


IN_A_NEW_PROCESS = """
import json, sys
import keras, tensorpiece
from serving import Served, as_examples
folder, inputs = sys.argv[1], json.loads(sys.argv[2])
served = Served(folder + "/export")
requests = [inputs, {name: texts[:1] for name, texts in inputs.items()}, {name: [] for name in inputs}]
answers = [served(**request) for request in requests] + [served("examples", examples=as_examples(**inputs))]
model = keras.saving.load_model(folder + "/model.keras")
assert "transformers" not in sys.modules
model.save_pretrained(folder + "/checkpoint")
state = [float(keras.ops.sum(variable)) for variable in model.optimizer.variables]
print(json.dumps([answers, state, len(model.trainable_weights)], default=lambda array: array.tolist()))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.any_keras) if kind in ON_ANY_KERAS else kind for kind in TASKS]
)
def test_trains_saves_and_serves(kind, tmp_path):
    keras.utils.set_random_seed(0)
    model = load(kind, "bart" if kind is tp.TextGenerator else "roberta", extra_special_tokens=["<new>"])
    x, y = DATA[kind]
    model.encoder.freeze(1)
    model.compile(keras.optimizers.Adam(0.02))
    history = model.fit(x, y, epochs=25, verbose=0).history
    assert np.mean(history["loss"][-5:]) < 0.8 * np.mean(history["loss"][:3])
    assert "accuracy" in history

    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "export")
    assert_stock_serving_runs(tmp_path / "export")
    # An export takes so many texts in several parts, whose answers differ in width.
    inputs = dict(zip(model.input_names, inputs_of(model, [*TEXTS, "<new>", *["b"] * 250]), strict=True))
    wanted = model.infer(**inputs)
    served, state, trainable = run_python(IN_A_NEW_PROCESS, tmp_path, json.dumps(inputs), HF_HUB_OFFLINE="1")
    many, one, none, from_examples = served
    assert_answers_equal(many, wanted)
    assert_answers_equal(from_examples, wanted)
    one = {name: values for name, values in one.items() if np.size(values)}  # JSON keeps no shape of empty arrays.
    assert_answers_equal({name: wanted[name][:1] for name in one}, one, padded=True)
    assert none == {name: [] for name in wanted}
    assert state == pytest.approx([float(keras.ops.sum(variable)) for variable in model.optimizer.variables])
    assert trainable == len(model.trainable_weights) < len(model.weights)
    np.testing.assert_allclose(kind.from_pretrained(tmp_path / "checkpoint")(inputs), model(inputs), atol=1e-6)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", [kind for kind in TASKS if kind is not tp.MaskedLM])
def test_data_in_any_form_gives_the_same_loss(kind):
    model = load(kind)
    x, y = DATA[kind]
    model.compile()
    as_tensors = lambda part: tuple(map(tf.constant, part)) if isinstance(part, tuple) else tf.ragged.constant(part)  # noqa: E731
    examples = tf.data.Dataset.from_tensor_slices((as_tensors(x), as_tensors(y)))
    names = {
        tp.TextEmbedder: ["anchor", "positive"],
        tp.TokenClassifier: ["tokens", "ner_tags"],
        tp.TextClassifier: ["text", "label"],
        tp.ZeroShotClassifier: ["text", "label"],
        tp.TextGenerator: ["source", "target"],
    }
    table = pd.DataFrame(
        dict(zip(names[kind], (x, y), strict=True))
        if kind in names
        else dict(zip(("question", "context", "answer", "answer_start"), (*x, *y), strict=True))
    )
    wanted = model.evaluate(x, y, verbose=0)
    # Columns that can't change what is learned are left alone, whatever they hold.
    table = table.assign(date=pd.to_datetime(["2024-01-01", None] * 2), note=[None, 1, "a", ["b"]])
    for data in (examples, tp.batch(examples, 4), table, table.to_dict("records")):
        assert model.evaluate(data, verbose=0) == pytest.approx(wanted, rel=1e-5)
    model.reset_metrics()
    assert model.test_on_batch(x, y) == pytest.approx(wanted, rel=1e-5)
    if kind is not tp.TextEmbedder:
        answers = model.infer(
            *x if kind is tp.QuestionAnswerer else [x],
            **{"is_split_into_words": True} if kind is tp.TokenClassifier else {},
        )
        for data in (
            table,
            tf.data.Dataset.from_tensor_slices(
                {name: tf.ragged.constant(list(table[name])) for name in table.columns[:2]}
            ),
        ):
            assert_answers_equal(model.infer(data), answers)
        np.testing.assert_allclose(model.predict_on_batch(table), model.predict(table, verbose=0), atol=1e-5)


@pytest.mark.slow
def test_mixed_precision_serves_float32():
    model = load(tp.TokenClassifier, dtype="mixed_float16")
    x, y = DATA[tp.TokenClassifier]
    model.compile()
    assert np.isfinite(model.fit(x, y, verbose=0).history["loss"]).all()
    assert model.infer(TEXTS)["score"].dtype == model(TEXTS).dtype == np.float32


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        ("TextClassifier",),
        ("TextEmbedder", "TextEmbedder with scores"),
        ("TokenClassifier", "QuestionAnswerer"),
        ("MaskedLM", "TextGenerator"),
    ],
    ids=lambda names: names[0],
)
def test_each_trains_to_the_same_weights_on_two_replicas(names):
    folders = {kind.__name__: str(checkpoint("distilbert", task)) for kind, task in WITH_ENCODERS.items()}
    folders["TextGenerator"] = str(checkpoint("t5", "Generation"))
    results = run_python((ROOT / "tests" / "programs" / "mirrored_tasks.py").read_text(), json.dumps(folders), *names)
    assert tuple(results) == names
    for name, (change, difference, scores) in results.items():
        assert difference < 1e-5 < change / 100, name
        assert scores[0] == pytest.approx(scores[1], rel=1e-4), name


def test_a_new_head_is_said_so_once():
    for folder, reason in (
        (checkpoint(), "has no head"),
        (checkpoint("bert", SEQUENCE), "other labels"),
        (checkpoint("bert", TOKEN), "has no head"),
    ):
        with pytest.warns(UserWarning, match=reason) as caught:
            model = tp.TextClassifier.from_pretrained(folder, labels=["a", "b", "c"])
        assert (len(caught), model.labels) == (1, ["a", "b", "c"])
        assert np.abs(model(["a"])).max() < 0.3
    with pytest.raises(ValueError, match="labels="):
        tp.TokenClassifier.from_pretrained(checkpoint())


@pytest.mark.parametrize(
    ("kind", "x", "y", "message"),
    [
        (tp.TextClassifier, ["a"], ["Pos"], "'Pos'"),
        (tp.TextClassifier, ["a"], [3], r"\[3\]"),
        (tp.TextClassifier, ["a"], [-1], r"\[-1\]"),
        (tp.TextClassifier, ["a"], [0.5], r"\[0\.5\]"),
        (tp.TextClassifier, ["a"], [[0, 1, 1]], "multi_label"),
        (tp.TextClassifier, ["a", "b"], [0], "same number"),
        (tp.TextClassifier, ["a"], None, "no labels"),
        (tp.TokenClassifier, [["a", "b"]], [["O", "B-Y"]], "'B-Y'"),
        (tp.TokenClassifier, [["a", "b"], ["c"]], [[0], [0]], "one tag for each word"),
        (tp.QuestionAnswerer, (["q"], ["a b"]), (["b"], [1]), "not at its start.*'b'"),
        (tp.TextEmbedder, (["a"], ["b"]), [1], "the same score"),
        (tp.MaskedLM, ["a"], [1], "plain texts"),
    ],
)
def test_bad_data_is_shown(kind, x, y, message):
    model = load(kind)
    model.compile()
    with pytest.raises(ValueError, match=message):
        model.fit(x, y, verbose=0)


def test_an_unknown_label_in_a_dataset_is_shown():
    model = load(tp.TextClassifier)
    model.compile()
    with pytest.raises(tf.errors.InvalidArgumentError, match="Pos"):
        model.fit(tf.data.Dataset.from_tensor_slices((["a"], ["Pos"])), verbose=0)


@pytest.mark.slow
def test_the_arguments_of_fit_and_compile():
    model = load(tp.TextClassifier)
    x, y = DATA[tp.TextClassifier]
    with pytest.raises(ValueError, match="from_logits=True"):
        model.compile(loss=keras.losses.SparseCategoricalCrossentropy())
    model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy", metrics=["accuracy"])
    each = keras.losses.sparse_categorical_crossentropy(tf.constant([0, 1, 0, 1]), model(x), from_logits=True).numpy()
    history = model.fit(x, y, validation_split=0.5, class_weight={"B-X": 3}, verbose=0).history
    assert history["loss"] + history["val_loss"] == pytest.approx([(each[0] + 3 * each[1]) / 2, each[2:].mean()])
    assert model.evaluate(x, [0, 1, 0, 1], sample_weight=[1, 0, 0, 0], verbose=0)[0] == pytest.approx(each[0] / 4)
    assert model.fit(x, y, validation_data=[x, y], verbose=0).history["val_loss"] == pytest.approx([each.mean()])
    table = datasets.Dataset.from_dict({"text": x, "label": y})
    assert model.evaluate(table, verbose=0)[0] == pytest.approx(each.mean())
    model.reset_metrics()
    assert model.train_on_batch(x, y, class_weight={"B-X": 0})[0] == pytest.approx(each[::2].sum() / 4)
    with pytest.raises(TypeError, match="generator: make a list"):
        model.infer(text for text in x)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*head is new")
def test_several_labels_and_regression():
    model = load(tp.TextClassifier, problem_type="multi_label_classification")
    model.compile()
    logits = model(["a", "b"])
    hot = [[1, 0, 1], [0, 0, 0]]
    wanted = float(keras.losses.BinaryCrossentropy(from_logits=True)(tf.constant(hot), logits))
    for labels in (hot, [["O", "I-X"], []], [[0, 2], []]):
        assert model.evaluate(["a", "b"], labels, verbose=0)[0] == pytest.approx(wanted)
    with pytest.raises(ValueError, match="dense tensor"):
        model.evaluate(["a", "b"], tf.ragged.constant(hot))
    np.testing.assert_allclose(model.infer(["a", "b"])["score"], tf.sigmoid(logits).numpy().max(1), atol=1e-6)

    keras.utils.set_random_seed(0)
    model = load(tp.TextClassifier, labels=["stars"])
    model.compile(keras.optimizers.Adam(0.01))
    model.fit((["a", "b"], ["c", "c"]), [1.5, -1], epochs=150, verbose=0)
    assert model.infer(["a", "b"], "c")["score"] == pytest.approx([1.5, -1], abs=0.3)


def test_progress_shows_only_for_several_batches(monkeypatch, capsys):
    monkeypatch.setattr("tensorpiece.tasks.inference._SECONDS_BEFORE_PROGRESS", 0)
    embedder = load(tp.TextEmbedder)
    embedder.infer(["a", "b", "c"])
    assert "0/3" not in capsys.readouterr().err
    embedder.infer(["a", "b", "c"], batch_size=1)
    assert "0/3" in capsys.readouterr().err
