"""The less usual ways to call, compile and feed a task model, and those that it refuses."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from recorded import assert_answers_equal, close, load

import tensorpiece as tp

TEXTS = ["a b", "c", "d e f", "g"]
OTHERS = ["b", "c d", "e", "f g h"]
CLASSES = [0, 1, 2, 1]
QUESTIONS = (["a?"] * 3, ["a b c", "c b", "d"])

model_of = functools.cache(load)


def evaluated(model, *data, **compiling):
    model.compile(run_eagerly=True, **compiling)
    return model.test_on_batch(*data, return_dict=True)


def test_inputs_as_keywords():
    model = model_of(tp.TextClassifier)
    wanted = model(TEXTS, OTHERS)
    tokens = model.tokenizer(TEXTS, OTHERS)
    close(model(text=TEXTS, text_pair=OTHERS), wanted)
    close(model(**tokens), wanted)
    others = {name: values for name, values in tokens.items() if name != "input_ids"}
    close(model.encoder(tokens["input_ids"], **others)["last_hidden_state"], model.encoder(tokens)["last_hidden_state"])


@pytest.mark.slow
def test_infer_in_a_graph_on_a_table_or_one_question():
    model = model_of(tp.QuestionAnswerer)
    wanted = model.infer(*QUESTIONS)
    spec = tf.TensorSpec([None], tf.string)
    answers = tf.function(lambda one, many: model.infer(one, many), [spec, spec])(["a?"], QUESTIONS[1])
    close(answers["score"], wanted["score"])
    rows = tf.data.Dataset.from_tensor_slices(dict(zip(model.input_names, QUESTIONS, strict=True)))
    close([answer["score"] for answer in rows.map(lambda row: model.infer(row))], wanted["score"])
    assert_answers_equal(model.infer(rows.take(0)), model.infer([], []))


def test_kerass_metrics_and_losses_by_name():
    model = model_of(tp.TextClassifier)
    logits = model(TEXTS).numpy()
    weights = np.array([1, 0, 2, 3], "f")
    overlap = keras.metrics.MeanIoU(3, name="overlap")
    overlap.update_state(CLASSES, logits.argmax(1))
    entropies = keras.losses.sparse_categorical_crossentropy(np.array(CLASSES), logits, from_logits=True).numpy()
    wanted = {
        "loss": entropies @ weights / 4,
        "overlap": float(overlap.result()),
        "sparse_categorical_crossentropy": entropies.mean(),
        "accuracy": np.average(logits.argmax(1) == CLASSES, weights=weights),
    }
    metrics = [keras.metrics.MeanIoU(3, name="overlap"), "sparse_categorical_crossentropy"]
    for labels, loss in ((CLASSES, "SparseCategoricalCrossentropy"), (np.eye(3)[CLASSES], "CategoricalCrossentropy")):
        scores = evaluated(model, TEXTS, labels, weights, loss=loss, metrics=metrics, weighted_metrics=["accuracy"])
        assert scores == pytest.approx(wanted, rel=1e-5)


def test_answers_in_any_form():
    model = model_of(tp.QuestionAnswerer)
    answers = {"text": ["b", "c b", ""], "answer_start": [2, 0, 0]}
    wanted = evaluated(model, QUESTIONS, tuple(answers.values()))
    table = {"question": QUESTIONS[0], "context": QUESTIONS[1], "answers": answers, "is_impossible": [0, 0, 1]}
    for data in ((QUESTIONS, answers), ((*QUESTIONS, answers),), (table,)):
        assert evaluated(model, *data) == pytest.approx(wanted)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="is_impossible"):
        evaluated(model, table | {"is_impossible": [0, 1, 1]})


def test_scores_for_answers_on_ids():
    model = model_of(tp.QuestionAnswerer)
    tokens = model.tokenizer(*QUESTIONS)
    spans = []
    for logits, mask in zip(model(tokens).numpy(), tokens["attention_mask"].numpy(), strict=True):
        sums = logits[: mask.sum(), 0, None] + logits[None, : mask.sum(), 1]
        sums[np.tril_indices(len(sums), -1)] = -np.inf
        spans.append(np.unravel_index(sums.argmax(), sums.shape))
    labels = np.array(spans)
    found = labels[0, 1] - labels[0, 0] + 1
    labels[0] = (0, tokens["attention_mask"].numpy()[0].sum() - 1)
    whole = labels[0, 1] + 1
    assert found < whole
    scores = evaluated(model, tokens, labels, metrics=["exact_match", "f1"])
    assert [scores["exact_match"], scores["f1"]] == pytest.approx([2 / 3, (2 * found / (found + whole) + 2) / 3])


def test_an_embedders_pairs_as_a_matrix_or_as_ids():
    model = model_of(tp.TextEmbedder)
    wanted = evaluated(model, TEXTS, OTHERS)
    assert evaluated(model, np.array([TEXTS, OTHERS]).T) == pytest.approx(wanted)
    assert evaluated(model, (model.tokenizer(TEXTS), model.tokenizer(OTHERS))) == pytest.approx(wanted, rel=1e-5)


def test_a_masked_lm_masks_ids_but_not_their_special_tokens():
    model = model_of(tp.MaskedLM)
    tokens = model.tokenizer(["a b " * 15] * 8, return_special_tokens_mask=True)
    assert evaluated(model, tokens)["loss"] > 0
    assert evaluated(model, tokens | {"special_tokens_mask": tf.ones_like(tokens["input_ids"])})["loss"] == 0


def test_packed_texts_have_the_loss_of_single_ones():
    model = load(tp.TextGenerator, "llama")
    single = {"input_ids": [[5, 6, 7], [8, 9, 10]], "labels": [[-100, 6, 7], [-100, -100, 10]]}
    packed = {name: np.reshape(rows, (1, 6)) for name, rows in single.items()} | {"document_ids": [[0] * 3 + [1] * 3]}
    assert evaluated(model, packed) == pytest.approx(evaluated(model, single), rel=1e-5)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="its own token's id"):
        evaluated(model, packed | {"labels": [[5, 9, 7, 8, 9, 10]]})


IDS = {"input_ids": [[2, 5, 3]]}
REFUSED = {
    tp.TextClassifier: {
        "three columns of strings": lambda model: model.predict((TEXTS, TEXTS, TEXTS)),
        "needs one label": lambda model: model.test_on_batch(["a", "b"], [["O"], ["O", "B-X"]]),
        "Keep only the one": lambda model: model.test_on_batch({"text": TEXTS, "label": CLASSES, "labels": CLASSES}),
        "one number for each example": lambda model: model.test_on_batch(TEXTS, CLASSES, np.ones((4, 2))),
        "must be a dict": lambda model: model.train_on_batch(TEXTS, CLASSES, class_weight=[1, 2, 3]),
        "0 or more": lambda model: model.train_on_batch(TEXTS, CLASSES, class_weight={0: -1}),
        "takes one loss": lambda model: model.compile(loss=["mse", "mae"]),
        "takes no `keras.Input`": lambda model: model.infer(keras.Input((), dtype="string")),
        "received `input_ids`": lambda model: model.infer(IDS),
        "never ends": lambda model: model.infer(tf.data.Dataset.from_tensors("a").repeat()),
        "no adapter": lambda model: model.save_adapter("unwritten"),
        "above 0": lambda model: model.enable_lora(2, alpha=0),
        "names no layer": lambda model: model.enable_lora(2, targets=[]),
        "Can't freeze 9": lambda model: model.encoder.freeze(9),
        "one place to write to": lambda model: model.export(),
        "Unrecognized format": lambda model: model.export("unwritten", format="coreml"),
        "always portable": lambda model: model.export("unwritten.onnx", format="onnx", portable=False),
        "no signature on": lambda model: model.export("unwritten.onnx", format="onnx", default_signature="examples"),
    },
    tp.TextEmbedder: {
        "each side of the pairs": lambda model: model.predict((TEXTS, OTHERS)),
        "Received the keys": lambda model: model.test_on_batch({"left": TEXTS, "right": OTHERS}),
        "takes no `sample_weight`": lambda model: model.test_on_batch((TEXTS, OTHERS), CLASSES, CLASSES),
        "either `prompt`": lambda model: model.infer(TEXTS, prompt="a", prompt_name="b"),
    },
    tp.TokenClassifier: {
        "Split the texts first": lambda model: model.test_on_batch(TEXTS, [["O"]] * 4),
        "Received whole texts": lambda model: model.infer({"text": ["a b"]}, is_split_into_words=True),
    },
    tp.QuestionAnswerer: {
        "its text and its start": lambda model: model.test_on_batch(QUESTIONS, ["b", "b", "d"]),
        "must be a number": lambda model: model.test_on_batch(QUESTIONS, (["b", "b", "d"], ["2", "2", "0"])),
        "end_positions": lambda model: model.test_on_batch(IDS | {"start_positions": [1]}),
        "equally many": lambda model: model.infer(["a", "b"], QUESTIONS[1]),
        "can't run under XLA": lambda model: model.compile(metrics=["f1"], jit_compile=True),
    },
    tp.TextGenerator: {
        "must be texts too": lambda model: model.test_on_batch(TEXTS, CLASSES),
        "chat=True": lambda model: model.infer({"messages": [[{"role": "user", "content": "a"}]]}),
        "Turn one of them off": lambda model: model.infer("a", do_sample=True, num_beams=2),
        "none empty": lambda model: model.infer("a", stop_strings=[""]),
        "`seed` must be": lambda model: model.infer("a", do_sample=True, seed=-1),
    },
}


@pytest.mark.parametrize(("kind", "message"), [(kind, message) for kind in REFUSED for message in REFUSED[kind]])
def test_refusals(kind, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = model_of(kind)
    model.compile(run_eagerly=True)
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSED[kind][message](model)
    assert not list(tmp_path.iterdir())
