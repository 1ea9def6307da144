"""Users' data is read as they meant it, or refused with the fix."""

import datasets
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from recorded import SEQUENCE, checkpoint, close, load
from support import plain

import tensorpiece as tp
from tensorpiece.model.datasets import read

pytestmark = pytest.mark.filterwarnings("ignore:.*head is new")

TEXTS = ["a b", "c", "d e f", "g"]
NAMES = ["O", "B-X", "I-X", "O"]
OTHERS = ["h", "i j", "k", "l"]


def compiled(kind, **options):
    model = load(kind, **options)
    model.compile(run_eagerly=True)
    return model


def loss(model, *data, **options):
    model.reset_metrics()
    return pytest.approx(model.test_on_batch(*data, **options)[0], rel=1e-5)


@pytest.fixture(scope="module")
def classifier():
    return compiled(tp.TextClassifier)


@pytest.fixture(scope="module")
def embedder():
    return compiled(tp.TextEmbedder)


@pytest.fixture(scope="module")
def answerer():
    return compiled(tp.QuestionAnswerer)


def with_classes(names, ids, column="label"):
    table = datasets.Dataset.from_dict({"text": TEXTS, column: ids})
    return table.cast_column(column, datasets.ClassLabel(names=names))


def test_a_class_label_is_matched_by_name(classifier):
    wanted = loss(classifier, TEXTS, NAMES).expected
    for names in (["I-X", "O", "B-X"], ["i-x", "o", "b-x"]):
        table = with_classes(names, [1, 2, 0, 1])
        assert wanted == loss(classifier, table)
        assert wanted == loss(classifier, table["text"], table["label"])
    with pytest.raises(ValueError, match="Rename the data's classes"):
        classifier.test_on_batch(with_classes(["x", "y", "z"], [0, 1, 2, 0]))
    assert wanted == loss(classifier, with_classes(["LABEL_0", "LABEL_1", "LABEL_2"], [0, 1, 2, 0]))
    unnamed = compiled(tp.TextClassifier, labels=2)
    assert loss(unnamed, TEXTS, [0, 1, 1, 0]).expected == loss(unnamed, with_classes(["pos", "neg"], [0, 1, 1, 0]))
    with pytest.raises(ValueError, match="no class"):
        classifier.test_on_batch(with_classes(["O", "B-X"], [0, -1, 0, 0]))


@pytest.mark.parametrize("label_mode", ["int", "binary", "categorical"])
def test_the_class_names_of_a_directory(classifier, label_mode, tmp_path):
    names = ["O", "B-X", "O", "O"]
    for number, (text, name) in enumerate(zip(TEXTS, names, strict=True)):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / f"{number}.txt").write_text(text)
    data = keras.utils.text_dataset_from_directory(tmp_path, label_mode=label_mode, verbose=False)
    assert data.class_names == ["B-X", "O"]
    assert classifier.evaluate(data, verbose=0)[0] == loss(classifier, TEXTS, names)


def test_one_logit_finds_its_class_by_name():
    model = compiled(tp.TextClassifier, labels=["spam"], problem_type="multi_label_classification")
    assert loss(model, TEXTS, [1, 0, 0, 0]).expected == loss(model, with_classes(["spam", "valid"], [0, 1, 1, 1]))
    with pytest.raises(ValueError, match="one has that name"):
        model.test_on_batch(with_classes(["a", "b"], [0, 1, 1, 1]))


CONTAINERS = {
    "tuple": tuple,
    "tensor": tf.constant,
    "column": lambda values: tf.constant(values)[:, None],
    "unicode array": np.array,
    "object array": lambda values: np.array(values, object),
    "bytes": lambda values: [value.encode() for value in values],
    "series": pd.Series,
    "categorical": lambda values: pd.Series(values, dtype="category"),
    "column of datasets": lambda values: datasets.Dataset.from_dict({"any": values})["any"],
}


@pytest.mark.sweep
@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_each_container_of_texts_with_each_method(container):
    model = load(tp.TextClassifier)
    model.compile(keras.optimizers.SGD(0.0), run_eagerly=True)
    wanted = loss(model, TEXTS, NAMES)
    texts = container(TEXTS)
    names = container(NAMES)
    assert model.fit(texts, names, verbose=0).history["loss"][0] == wanted
    assert model.evaluate({"text": texts, "label": names}, verbose=0)[0] == wanted
    model.reset_metrics()
    assert model.train_on_batch(texts, names)[0] == wanted
    for logits in (model.predict(texts, verbose=0), model.predict_on_batch(texts)):
        close(logits, model(TEXTS))


@pytest.mark.slow
def test_a_generator_with_no_shapes(classifier):
    def rows():
        yield from zip(TEXTS, NAMES, strict=True)

    def tagged():
        yield from [(["a", "b"], ["O", "B-X"]), (["c"], ["O"])]

    data = tf.data.Dataset.from_generator(rows, (tf.string, tf.string))
    assert classifier.evaluate(data, verbose=0)[0] == loss(classifier, TEXTS, NAMES)
    assert classifier.evaluate(data.batch(3), verbose=0)[0] == loss(classifier, TEXTS, NAMES)
    tagger = compiled(tp.TokenClassifier)
    data = tf.data.Dataset.from_generator(tagged, (tf.string, tf.string))
    assert tagger.evaluate(data, verbose=0)[0] == loss(tagger, list(tagged()))


@pytest.mark.parametrize("key", ["segment_ids", "input_mask", "position_ids", "inputs_embeds"])
def test_a_key_that_is_not_read_is_refused(classifier, key):
    tokens = classifier.tokenizer(TEXTS)
    for call in (classifier, classifier.predict):
        with pytest.raises(ValueError, match=key):
            call(tokens | {key: tokens["input_ids"]})


def test_class_labels_of_tags_and_of_label_sets():
    classes = datasets.List(datasets.ClassLabel(names=["I-X", "O", "B-X"]))
    table = datasets.Dataset.from_dict({"tokens": [["a", "b", "c"]], "ner_tags": [[2, 0, 1]]}).cast_column(
        "ner_tags", classes
    )
    tagger = compiled(tp.TokenClassifier)
    assert loss(tagger, [["a", "b", "c"]], [["B-X", "I-X", "O"]]).expected == loss(tagger, table)
    table = datasets.Dataset.from_dict({"text": ["a"], "labels": [[0, 1, 1]]}).cast_column("labels", classes)
    model = compiled(tp.TextClassifier, problem_type="multi_label_classification")
    assert loss(model, ["a"], [["I-X", "O"]]).expected == loss(model, table)


def test_numerals_and_integers_as_labels(tmp_path):
    model = compiled(tp.TextClassifier, labels=["0", "1", "10", "2"])
    with pytest.raises(ValueError, match=r"'2', or the label '10'.*as strings.*with integers"):
        model.test_on_batch(["a"], [2])
    compiled(tp.TextClassifier, labels=np.arange(1, 6)).save_pretrained(tmp_path)
    stars = tp.TextClassifier.from_pretrained(tmp_path)
    stars.compile(run_eagerly=True)
    assert loss(stars, ["a", "b"], ["5", "1"]).expected == loss(stars, ["a", "b"], pd.Series([5, 1]))
    with pytest.raises(ValueError, match=r"\[0\]"):
        stars.test_on_batch(["a"], [0])


def test_the_label_arguments_of_transformers():
    folder = checkpoint("bert", SEQUENCE)
    original = load(tp.TextClassifier)
    renamed = tp.TextClassifier.from_pretrained(folder, num_labels=3, id2label={0: "a", 1: "b", 2: "c"})
    assert renamed.labels == ["a", "b", "c"]
    close(renamed(TEXTS), original(TEXTS))
    assert tp.TextClassifier.from_pretrained(folder, num_labels=2).labels == ["LABEL_0", "LABEL_1"]
    with pytest.raises(ValueError, match="disagree"):
        tp.TokenClassifier.from_pretrained(folder, num_labels=2, id2label={0: "a"})


def test_weights(classifier):
    weights = [1, 0, 2, 0.5]
    wanted = loss(classifier, TEXTS, NAMES, weights).expected
    table = pd.DataFrame({"text": TEXTS, "label": NAMES, "sample_weight": weights})
    assert wanted != loss(classifier, TEXTS, NAMES)
    assert wanted == loss(classifier, table)
    assert wanted == loss(classifier, table, table.label, table.sample_weight)
    assert wanted == pytest.approx(classifier.evaluate(tf.data.Dataset.from_tensor_slices(dict(table)), verbose=0)[0])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ({"text": TEXTS, "label": NAMES, "sample_weight": [1, np.nan, 1, 1]}, None, "sample weight is missing"),
        ({"text": TEXTS, "label": NAMES, "Weight": [1] * 4}, None, "'Weight' isn't read"),
        ({"text": TEXTS, "label": NAMES, "Text Pair": OTHERS}, None, "doesn't read the key 'Text Pair'"),
        ({"text": TEXTS, "label": NAMES}, NAMES[::-1], "differ from `y`"),
        ({"sentence": TEXTS, "label": NAMES}, None, r"wants the keys \['text'\], and received \['sentence', 'label'\]"),
        ({"text": TEXTS, "category": NAMES}, None, r"'label'.*\['text', 'category'\]"),
        ([["a", "b"], ["c", "d"], ["e", "f"]], NAMES[:3], "list of tuples"),
        ({"text": TEXTS, "label": NAMES, "sample_weight": [-1, 1, 1, 1]}, None, "negative"),
        ([pd.Series(TEXTS), pd.Series(OTHERS)], NAMES, "Pass them as a tuple"),
    ],
)
def test_what_is_refused(classifier, x, y, message):
    with pytest.raises(ValueError, match=message):
        classifier.fit(x, y, verbose=0)


def test_a_tuple_holds_columns_and_a_list_holds_rows(classifier, embedder):
    pairs = list(zip(TEXTS, OTHERS, strict=True))
    wanted = loss(classifier, pairs, NAMES).expected
    assert wanted == loss(classifier, list(zip(pairs, NAMES, strict=True)))
    assert wanted == loss(classifier, tuple(zip(*pairs, strict=True)), NAMES)
    assert loss(embedder, pairs).expected == loss(embedder, (TEXTS, OTHERS))
    with pytest.raises(ValueError, match="Received 4 inputs"):
        classifier.test_on_batch(tuple(pairs), NAMES)
    tagger = compiled(tp.TokenClassifier)
    rows = [(["a", "b"], ["O", "B-X"]), (["c", "d"], ["B-X", "I-X"])]
    words, tags = map(list, zip(*rows, strict=True))
    assert loss(tagger, rows).expected == loss(tagger, words, tags)


def test_pairs_are_never_scored_as_single_texts(classifier):
    wanted = classifier(TEXTS, OTHERS)
    columns = (pd.Series(TEXTS), pd.Series(OTHERS))
    close(classifier.predict_on_batch(columns), wanted)
    close(classifier(columns), wanted)
    close(classifier.infer(list(zip(TEXTS, OTHERS, strict=True)))["logits"], wanted)
    for data in ([TEXTS, OTHERS], [["a", "b"]] * 3):
        with pytest.raises(ValueError, match="list of tuples"):
            classifier.predict(data)
    with pytest.raises(ValueError, match="labels or the texts' pairs"):
        classifier.predict(list(zip(TEXTS, NAMES, strict=True)))
    close(classifier.predict(tf.data.Dataset.from_tensor_slices((TEXTS, NAMES)), verbose=0), classifier(TEXTS))
    with pytest.raises(tf.errors.InvalidArgumentError, match="text_pair="):
        classifier.predict(tf.data.Dataset.from_tensor_slices((TEXTS, OTHERS)), verbose=0)


def test_scores_and_negatives_beside_pairs(embedder):
    scores = [0.1, 1, 0.4, 0]
    pairs = {"anchor": TEXTS, "positive": OTHERS}
    wanted = loss(embedder, (TEXTS, OTHERS), scores).expected
    assert wanted != loss(embedder, pairs)
    for data in (
        pairs | {"score": scores},
        {"text": TEXTS, "text_pair": OTHERS, "label": scores},
        (TEXTS, OTHERS, scores),
    ):
        assert wanted == loss(embedder, data)
    wanted = loss(embedder, (TEXTS, OTHERS, NAMES, TEXTS[::-1])).expected
    assert wanted == loss(embedder, pairs | {"negative_1": NAMES, "negative_2": TEXTS[::-1]})
    assert wanted == loss(embedder, pairs | {"negatives": [NAMES, TEXTS[:0:-1], [], TEXTS[:1]]})
    for more, message in (
        ({"hard_negative": NAMES}, "'hard_negative'"),
        ({"negative": NAMES, "score": scores}, "A score goes"),
    ):
        with pytest.raises(ValueError, match=message):
            embedder.test_on_batch(pairs | more)


def test_numeric_answers(answerer):
    table = {"question": ["when?"] * 2, "context": ["in 1843 it", "a 12 b"], "answer_start": [3, 2]}
    wanted = loss(answerer, table | {"answer": ["1843", "12"]}).expected
    assert wanted != loss(answerer, table | {"answer": ["", ""]})
    for answers in ([1843, 12], [1843.0, 12.0], [1843, "12"]):
        assert wanted == loss(answerer, pd.DataFrame(table | {"answer": answers}))
    with pytest.raises(ValueError, match="not its start and its end"):
        answerer.test_on_batch((table["question"], table["context"]), ([3, 2], [7, 4]))


def test_an_answer_that_no_window_holds(answerer):
    context = " ".join("abcdefghijklmnopqrstuvwxyz" * 3)
    question = "q " * 14  # It leaves windows of 15 tokens, which share 11.
    for start in range(0, 20, 2):
        answer = context[start : start + 29]
        examples = read(answerer._task_preprocessor, [(question, context, answer, start)])
        tokens, targets, *_ = answerer._task_preprocessor.batch(examples)
        spans = [
            row[first : last + 1]
            for row, (first, last) in zip(plain(tokens["input_ids"]), plain(targets), strict=True)
            if first
        ]
        assert spans == plain(answerer.tokenizer([answer], add_special_tokens=False)["input_ids"])

    rows = [("q", "b " * 60, "b", 2), ("q", "a " * 60, "a " * 49 + "a", 0)]
    with pytest.raises(ValueError, match=r"Raise `max_length`.*\[1, 50\]"):
        answerer.fit(rows, verbose=0)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[1 50\]"):
        answerer.evaluate(tf.data.Dataset.from_tensor_slices(tuple(map(list, zip(*rows, strict=True)))), verbose=0)


def test_a_position_past_the_row_does_not_count(answerer):
    tokens = answerer.tokenizer(["a", "a b c"], ["d", "e"])
    first_alone = {name: values[1:] for name, values in tokens.items()}
    wanted = loss(answerer, first_alone | {"start_positions": [1], "end_positions": [2]}).expected
    assert wanted == loss(answerer, tokens | {"start_positions": [99, 1], "end_positions": [6, 2]})


@pytest.mark.slow
def test_a_failed_fit_leaves_the_model_usable():
    model = load(tp.TextClassifier)
    model.compile(loss=keras.losses.MeanSquaredError())
    with pytest.raises(tf.errors.InvalidArgumentError):
        model.fit(tf.data.Dataset.from_tensor_slices((TEXTS, OTHERS)), verbose=0)

    failures = [ValueError("Once")]

    def fails_once(targets, logits):
        if failures:
            raise failures.pop()
        return keras.losses.sparse_categorical_crossentropy(targets, logits, from_logits=True)

    model.compile(loss=fails_once)
    with pytest.raises(ValueError, match="Once"):
        model.fit(TEXTS, NAMES, verbose=0)
    assert np.isfinite(model.fit(TEXTS, NAMES, verbose=0).history["loss"]).all()
