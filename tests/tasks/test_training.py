"""Training gives PyTorch's losses, and metrics give those of scikit-learn, seqeval and SQuAD."""

import collections
import random
import re
import string

import keras
import numpy as np
import pytest
import seqeval.metrics
import sklearn.metrics
import tensorflow as tf
from pytorch import tiny
from recorded import ANSWER, FACTS, MASKED, SEQUENCE, TOKEN, close, load

import tensorpiece as tp
from tensorpiece.networks.backbone import Mode

pytestmark = pytest.mark.filterwarnings("ignore:.*head is new")

PAIRS = (tiny.SOURCES, tiny.TARGETS)
CHOOSE = random.Random(0)
TEXTS = ["".join(CHOOSE.choices("abcdefg  ", k=CHOOSE.randint(1, 20))) for _ in range(60)]


def twenty_losses(model, *data):
    model.compile(keras.optimizers.Adam(1e-3, epsilon=1e-10))
    return model.fit(*data, epochs=20, shuffle=False, verbose=0).history["loss"]


@pytest.mark.sweep
@pytest.mark.parametrize("task", [*tiny.TASKS, "negatives", "scores"])
def test_losses_are_pytorchs(task):
    kinds = {SEQUENCE: tp.TextClassifier, TOKEN: tp.TokenClassifier, ANSWER: tp.QuestionAnswerer, MASKED: tp.MaskedLM}
    model = load(kinds.get(task, tp.TextEmbedder), max_length=None)
    tokens = model.tokenizer(*PAIRS)
    ids = tokens["input_ids"]
    is_real = tokens["attention_mask"] > 0
    data = {
        SEQUENCE: (PAIRS, [0, 1, 2, 1]),
        TOKEN: (tokens, tf.where(is_real, ids % 3, -100)),
        ANSWER: (tokens, ([1] * 4, [3] * 4)),
        MASKED: (tokens, tf.where(is_real & (ids % 2 > 0), ids, -100)),
        "negatives": ((*PAIRS, tiny.TEXTS[:4], tiny.TEXTS[2:]),),
        "scores": (PAIRS, [0.1, 0.9, 0.5, 0.5]),
    }
    assert twenty_losses(model, *data[task]) == pytest.approx(FACTS["losses"][task], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["t5+flan", "bart", "gpt2", "qwen2"])
def test_a_generators_losses_are_pytorchs(family):
    model = load(tp.TextGenerator, family, max_length=None)
    assert twenty_losses(model, *PAIRS) == pytest.approx(FACTS["losses"][family], abs=1e-3)


def test_the_default_optimizer(tmp_path):
    model = load(tp.TextClassifier)
    model.compile("adam")
    assert (type(model.optimizer), float(model.optimizer.learning_rate)) == (keras.optimizers.Adam, pytest.approx(5e-5))
    model.compile()
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    optimizer = model.optimizer
    before = model.get_weights()
    assert isinstance(optimizer, keras.optimizers.AdamW)
    assert (float(optimizer.learning_rate), optimizer.global_clipnorm) == (pytest.approx(5e-5), 1)
    optimizer.learning_rate = 1
    optimizer.apply([tf.zeros(weight.shape) for weight in model.weights], model.weights)
    decayed = {weight.name for weight, old in zip(model.weights, before, strict=True) if (weight.numpy() != old).any()}
    assert decayed == {"kernel", "embeddings"}


def test_fit_traces_its_step_once_and_sees_each_batch_once(monkeypatch):
    model = load(tp.TextClassifier)
    traces = []
    batches = []
    train_step = model.train_step
    monkeypatch.setattr(model, "train_step", lambda data: traces.append(data) or train_step(data))
    model.compile(keras.optimizers.Adam(0.0))
    counter = keras.callbacks.LambdaCallback(on_test_batch_end=lambda number, logs: batches.append(number))
    data = (TEXTS[:5], [0, 1, 2, 0, 1])  # The batches differ in width, and the last is short.
    history = model.fit(*data, 2, epochs=2, validation_data=data, callbacks=[counter], verbose=0).history
    assert (len(traces), int(model.optimizer.iterations), batches) == (1, 6, [0, 1, 2] * 2)
    assert history["val_loss"] == pytest.approx(history["loss"])


@pytest.mark.slow
def test_a_loss_of_ones_own_sees_the_shapes_that_keras_gives():
    def own(loss):
        return lambda labels, logits: loss(labels, logits) / logits.shape[0]

    def losses_with(loss):
        model = load(tp.TextClassifier)
        model.compile(keras.optimizers.Adam(0.0), loss)
        batches = tf.data.Dataset.from_tensor_slices((TEXTS[:4], [0, 1, 2, 0])).batch(2)
        return model.fit(batches, verbose=0).history["loss"]

    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    assert losses_with(own(loss))[0] == pytest.approx(losses_with(loss)[0] / 2)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_metric_of_ones_own_sees_the_shapes_that_keras_gives(is_wrapped):
    def rows(labels, logits):
        return tf.constant(float(logits.shape[0]))

    model = load(tp.TextClassifier)
    model.compile(metrics=[keras.metrics.MeanMetricWrapper(rows, name="rows") if is_wrapped else rows])
    assert model.evaluate(["a b"] * 4, [0, 1, 2, 0], 2, verbose=0, return_dict=True)["rows"] == 2


def test_create_optimizer():
    optimizer, schedule = tp.create_optimizer(
        1.0, 10, 2, min_lr_ratio=0.2, weight_decay_rate=0.5, power=2, include_in_weight_decay=["LayerNorm"]
    )
    assert [float(schedule(step)) for step in (0, 1, 2, 6, 10, 99)] == pytest.approx([0, 0.5, 1, 0.4, 0.2, 0.2])
    optimizer = keras.optimizers.deserialize(keras.optimizers.serialize(optimizer))
    variables = [keras.Variable(1.0, name=name) for name in ("kernel", "bias", "gamma")]
    for _ in range(2):
        optimizer.apply([tf.zeros([])] * 3, variables)
    assert [float(variable.numpy()) for variable in variables] == [0.75, 1, 0.75]


@pytest.mark.parametrize("kind", [tp.TextClassifier, tp.TokenClassifier, tp.QuestionAnswerer])
def test_dropout_reaches_every_head(kind):
    """ModernBERT's config has no dropout in these heads."""
    for rate in (0, 0.3):
        model = load(kind, "modernbert", dropout=rate)
        states = tf.ones([64, 8])
        outputs = model._head(states, model._backbone.dropout(Mode(training=True))).numpy()
        assert (len(np.unique(outputs.round(4), axis=0)) > 1) == (rate > 0)


class StepCounter(keras.callbacks.Callback):
    def __init__(self):
        self.test_steps = 0

    def on_test_batch_end(self, batch, logs=None):
        self.test_steps += 1


@pytest.mark.slow
def test_steps_per_epoch_and_validation_steps():
    model = load(tp.TextClassifier)
    model.compile(keras.optimizers.SGD(0.0))
    labels = np.arange(12) % 3
    each = keras.losses.sparse_categorical_crossentropy(labels, model(TEXTS[:12]), from_logits=True).numpy()
    data = tf.data.Dataset.from_tensor_slices((TEXTS[:12], labels))
    counter = StepCounter()
    arguments = {"steps_per_epoch": 2, "validation_data": data, "validation_steps": 1, "callbacks": [counter]}
    history = model.fit(data.repeat(), batch_size=3, epochs=2, verbose=0, **arguments).history
    assert (int(model.optimizer.iterations), counter.test_steps) == (4, 2)
    assert history["loss"] == pytest.approx([each[:6].mean(), each[6:].mean()])
    assert history["val_loss"][0] == pytest.approx(each[:3].mean())


@pytest.mark.slow
def test_steps_per_execution():
    def trained(steps):
        model = load(tp.TextClassifier)
        model.compile(keras.optimizers.SGD(0.1), steps_per_execution=steps)
        model.fit(TEXTS[:10], np.arange(10) % 3, batch_size=2, epochs=2, shuffle=False, verbose=0)
        assert int(model.optimizer.iterations) == 10
        return model.get_weights()[-1]

    close(trained(3), trained(1))


TAGGED = ([["a"], list("bcdefghij")], [["B-X"], ["O"] * 9])


def test_a_loss_over_tokens_is_their_mean_in_batches_of_any_size():
    model = load(tp.TokenClassifier)
    assert results(model, *TAGGED, batch_size=1) == pytest.approx(results(model, *TAGGED, batch_size=2))


def test_accumulated_gradients_are_those_of_one_batch():
    def trained(batch_size, **options):
        model = load(tp.TokenClassifier)
        model.compile(keras.optimizers.SGD(1.0, **options), run_eagerly=True)
        model.fit(*TAGGED, batch_size, verbose=0)
        return np.concatenate([weight.ravel() for weight in model.get_weights()])

    close(trained(1, gradient_accumulation_steps=2), trained(2))


LONG = {
    tp.QuestionAnswerer: [("q", "a " * 150 + "b", "b", 300), ("q", "c d", "d", 2)],
    tp.TokenClassifier: [(["a"] * 150, ["O", "B-X"] * 75), (["c"], ["O"])],
    tp.MaskedLM: ["a " * 200, "c d"],
    tp.TextGenerator: ["a " * 200, "c d"],
}


@pytest.mark.sweep
@pytest.mark.parametrize("kind", LONG)
@pytest.mark.slow
def test_batch_size_bounds_the_windows_of_a_step(kind, monkeypatch):
    model = load(kind, "gpt2" if kind is tp.TextGenerator else None)
    model.compile(keras.optimizers.SGD(0.0), run_eagerly=True)
    whole = model.test_on_batch(LONG[kind])[0]
    rows = []
    train_step = model.train_step
    monkeypatch.setattr(model, "train_step", lambda data: rows.append(len(data[1])) or train_step(data))
    columns = (
        tuple(map(tf.ragged.constant, zip(*LONG[kind], strict=True)))
        if isinstance(LONG[kind][0], tuple)
        else LONG[kind]
    )
    for data in (LONG[kind], tf.data.Dataset.from_tensor_slices(columns)):
        rows.clear()
        found = model.fit(data, batch_size=2, verbose=0).history["loss"][0]
        assert max(rows) == 2 < len(rows)
        assert kind is tp.MaskedLM or found == pytest.approx(whole, rel=1e-5)  # Its masks are drawn afresh.


@pytest.mark.parametrize(("names", "labels"), [(["a", "b"], [["a", "b"], []]), (["a"], [1, 0])])
def test_zero_shot_trains_on_several_labels_and_on_one(names, labels):
    model = load(tp.ZeroShotClassifier, labels=names, multi_label=len(names) > 1)
    wanted = keras.losses.BinaryCrossentropy(from_logits=True)(np.repeat([[1], [0]], len(names), 1), model(["c", "d"]))
    model.compile(keras.optimizers.SGD(0.1), run_eagerly=True)
    first, second = model.fit(["c", "d"], labels, epochs=2, verbose=0).history["loss"]
    assert second < first == pytest.approx(float(wanted))


def test_token_accuracy_counts_tokens_across_batches():
    metric = tp.TokenAccuracy()
    metric.update_state([[0]], [[[1.0, 0.0]]])
    metric.update_state([[1] * 9], [[[1.0, 0.0]] * 9])
    assert float(metric.result()) == pytest.approx(0.1)


def results(model, *data, batch_size=16, **compiling):
    model.compile(run_eagerly=True, **compiling)
    return model.evaluate(*data, batch_size=batch_size, return_dict=True, verbose=0)


def spread_out(model):
    """Centres the logits, so that a random network chooses every label."""
    bias = model.weights[-1]
    bias.assign(bias - np.asarray(model(TEXTS)).reshape(-1, bias.shape[0]).mean(0))
    return model


@pytest.mark.sweep
@pytest.mark.parametrize("count", [2, 3])
def test_scores_for_texts(count):
    keras.utils.set_random_seed(0)
    model = spread_out(load(tp.TextClassifier, labels=count))
    labels = np.arange(60) % count
    probabilities = tf.nn.softmax(model(TEXTS)).numpy()
    chosen = probabilities.argmax(1)
    own = [keras.metrics.F1Score("macro", name="keras_f1"), keras.metrics.Recall(name="keras_recall")]
    found = results(model, TEXTS, labels, metrics=["f1", "precision", "recall", "auc", *own])
    precision, recall, f1, _ = sklearn.metrics.precision_recall_fscore_support(labels, chosen, average="macro")
    auc = np.mean([sklearn.metrics.roc_auc_score(labels == k, probabilities[:, k]) for k in range(count)])
    assert [found[name] for name in ("precision", "recall", "f1", "keras_f1")] == pytest.approx(
        [precision, recall, f1, f1]
    )
    assert found["auc"] == pytest.approx(auc, abs=3e-3)
    if count == 2:
        assert found["keras_recall"] == pytest.approx(sklearn.metrics.recall_score(labels, chosen))


def test_scores_and_losses_for_several_labels():
    model = spread_out(load(tp.TextClassifier, problem_type="multi_label_classification"))
    labels = np.random.RandomState(0).randint(0, 2, (60, 3))
    logits = model(TEXTS).numpy()
    found = results(model, TEXTS, labels, loss="bce", metrics=["f1", "acc", keras.metrics.Precision(name="precision")])
    assert found.pop("loss") == pytest.approx(float(keras.losses.BinaryCrossentropy(from_logits=True)(labels, logits)))
    f1 = sklearn.metrics.f1_score(labels, logits > 0, average="macro")
    precision = sklearn.metrics.precision_score(labels, logits > 0, average="micro")
    assert found == pytest.approx({"f1": f1, "precision": precision, "acc": (labels == (logits > 0)).mean()})
    for loss, message in (
        ([keras.losses.BinaryCrossentropy()], "from_logits=True"),
        ("kld", "probabilities"),
        ("categorical_crossentropy", "one class"),
    ):
        with pytest.raises(ValueError, match=message):
            model.compile(loss=loss)


@pytest.mark.sweep
@pytest.mark.parametrize("names", [tiny.LABELS, ["O", "B-X", "I-X", "E-X", "S-X"]])
def test_scores_for_tags(names):
    keras.utils.set_random_seed(0)
    model = spread_out(load(tp.TokenClassifier, labels=names))
    words = [CHOOSE.choices(["a", "bc", "d.e", "f", "g?"], k=CHOOSE.choice([1, 5, 50])) for _ in range(12)]
    predicted = [
        list(row[: len(own)])
        for row, own in zip(model.infer(words, is_split_into_words=True)["tags"], words, strict=True)
    ]
    tags = [[tag if CHOOSE.random() < 0.7 else CHOOSE.choice(names) for tag in row] for row in predicted]
    aliases = ["accuracy", "acc", "sparse_categorical_accuracy", keras.metrics.SparseCategoricalAccuracy(name="own")]
    found = results(
        model, words, tags, batch_size=5, metrics=["f1", "precision", *aliases], weighted_metrics=["accuracy"]
    )
    assert 0 < found["f1"] == pytest.approx(seqeval.metrics.f1_score(tags, predicted))
    assert found["precision"] == pytest.approx(seqeval.metrics.precision_score(tags, predicted))
    if names == tiny.LABELS:  # With E and S, the tag of a word's first piece isn't always the word's.
        assert found["accuracy"] == pytest.approx(seqeval.metrics.accuracy_score(tags, predicted))
    for name in ("acc", "sparse_categorical_accuracy", "own", "weighted_accuracy"):
        assert found[name] == pytest.approx(found["accuracy"])


def test_any_cross_entropy_leaves_out_ignored_labels():
    model = load(tp.TokenClassifier)
    data = model.tokenizer(["a", "b c d"]), [[-100, 1, -100, -100, -100], [-100, 0, 2, 1, -100]]
    logits = tf.nn.log_softmax(model(data[0])).numpy()[np.array(data[1]) >= 0]
    wanted = -logits[range(4), [1, 0, 2, 1]].mean()
    for loss in ("ce", keras.losses.SparseCategoricalCrossentropy(from_logits=True), "categorical_crossentropy"):
        assert results(model, *data, loss=loss)["loss"] == pytest.approx(wanted)
    smoothed = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    assert results(model, *data, loss=smoothed)["loss"] == pytest.approx(0.9 * wanted - 0.1 * logits.mean())


def squad_f1(answer, accepted):
    def words(text):
        return [
            word
            for word in re.sub(f"[{re.escape(string.punctuation)}]", "", text.lower()).split()
            if word not in ("a", "an", "the")
        ]

    shared = sum((collections.Counter(words(answer)) & collections.Counter(words(accepted))).values())
    return 2 * shared / (len(words(answer)) + len(words(accepted))) if words(answer) or words(accepted) else 1


def test_scores_for_answers():
    model = load(tp.QuestionAnswerer)
    contexts = [" ".join(CHOOSE.choices(["a", "B", "c.d", "the", "é"], k=CHOOSE.choice([6, 40]))) for _ in range(12)]
    accepted = [[context[:9].strip(), context[-7:]] for context in contexts]
    table = {
        "question": ["q"] * 12,
        "context": contexts,
        "answers": [{"text": each, "answer_start": [0, 0]} for each in accepted],
    }
    answers = model.infer(table)["answer"]
    wanted = np.mean(
        [max(squad_f1(answer, text) for text in each) for answer, each in zip(answers, accepted, strict=True)]
    )
    assert 0 < wanted == pytest.approx(results(model, table, batch_size=5, metrics=["f1"])["f1"])
    with pytest.raises(ValueError, match="'auc' has no meaning"):
        model.compile(metrics=["auc"])


def test_metrics_survive_a_reload(tmp_path):
    model = load(tp.TextClassifier)
    data = (TEXTS[:6], [0, 1, 2] * 2)
    wanted = results(model, *data, metrics=["f1", "auc", keras.metrics.F1Score("micro")])
    model.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").evaluate(*data, return_dict=True, verbose=0) == wanted
