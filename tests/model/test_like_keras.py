"""What `keras.Model` takes, `tp.Model` takes, with the same result. Each test runs both classes."""

import itertools

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
from recorded import close, load
from support import SPECIALS

import tensorpiece as tp

pytestmark = pytest.mark.any_keras

X = np.random.default_rng(0).normal(size=(8, 3)).astype("f")
Y = X[:, :2] * 2
TEXTS = ["a b", "c", "a b c a", "b", "c c", "a", "b b a", ""]
CLASSES = [0, 1, 1, 0, 1, 0, 0, 1]


def dense():
    return keras.layers.Dense(2, kernel_initializer="ones", name="out")


def functional(kind, **options):
    inputs = keras.Input((3,), **options)
    return kind(inputs, dense()(inputs))


def subclass(kind):
    class Own(kind):
        def __init__(self):
            super().__init__()
            self.dense = dense()

        def call(self, inputs):
            return self.dense(inputs)

    return Own()


def assert_alike(make, run, **compiling):
    results = []
    for kind in (keras.Model, tp.Model):
        keras.backend.clear_session()  # So that both get the same names.
        model = make(kind)
        model.compile(**{"optimizer": "sgd", "loss": "mse"} | compiling)
        results.append(run(model))
    keras.tree.assert_same_structure(*results)
    keras.tree.map_structure(lambda ours, theirs: close(ours, theirs, 1e-5), *results[::-1])


class Indexed(keras.utils.PyDataset):
    def __init__(self, x=X, y=Y, count=2, **options):
        super().__init__(**options)
        self.columns = (x, y)
        self.count = count
        self.epochs = []

    @property
    def num_batches(self):
        return self.count

    def __getitem__(self, index):
        return tuple(column[index % 2 * 4 :][:4] for column in self.columns)

    def on_epoch_begin(self):
        self.epochs.append(1)

    def on_epoch_end(self):
        self.epochs.append(0)


def endless(x=X, y=Y):
    yield from itertools.cycle([(x[:4], y[:4]), (x[4:], y[4:])])


SOURCES = {
    "PyDataset": (Indexed, None),
    "endless PyDataset with workers": (lambda: Indexed(count=None, workers=2), 2),
    "endless generator": (endless, 2),
    "generator": (lambda: (batch for batch in Indexed()), None),
}


@pytest.mark.sweep
@pytest.mark.parametrize(("source", "steps"), SOURCES.values(), ids=SOURCES)
def test_sources_of_batches(source, steps):
    def run(model):
        data = source()
        history = model.fit(data, steps_per_epoch=steps, shuffle=False, verbose=0).history
        logs = model.evaluate(source(), steps=steps, verbose=0)
        return history, logs, model.predict(source(), steps=steps, verbose=0), getattr(data, "epochs", [])

    assert_alike(functional, run)


def on_text():
    tokenizer = tp.Tokenizer.from_vocab([*SPECIALS, *"abc"])
    model = tp.Sequential([tokenizer, tp.TokenEmbedding(8, 4), tp.Pooling(), keras.layers.Dense(2)])
    model.compile(keras.optimizers.SGD(0.0), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def compiled_task():
    model = load(tp.TextClassifier)
    model.compile(keras.optimizers.SGD(0.0), metrics=[])
    return model


@pytest.mark.sweep
@pytest.mark.parametrize("make", [on_text, compiled_task])
def test_sources_of_strings(make):
    model = make()
    wanted = pytest.approx(model.evaluate(TEXTS, CLASSES, verbose=0), rel=1e-5)
    assert model.fit(Indexed(TEXTS, CLASSES), epochs=2, verbose=0).history["loss"] == [wanted] * 2
    assert model.evaluate(endless(np.array(TEXTS), CLASSES), steps=2, verbose=0) == wanted
    close(model.predict(Indexed(pd.Series(TEXTS), CLASSES), verbose=0), model(TEXTS))
    assert model.predict([], verbose=0).shape == (0, model(TEXTS).shape[1])
    for batches in (Indexed(TEXTS, CLASSES), tf.data.Dataset.from_tensors((TEXTS, CLASSES))):
        with pytest.raises(ValueError, match="comes in batches"):
            model.fit(batches, batch_size=8)
        assert model.evaluate(batches, batch_size=3, verbose=0) == wanted
        close(model.predict(batches, batch_size=3, verbose=0), model(TEXTS))


def test_a_callback_asks_the_model():
    def run(model):
        seen = []

        def ask(*_):
            seen.append([model.predict(X, verbose=0), model.evaluate(X, Y, verbose=0), model.predict_on_batch(X)])

        callback = keras.callbacks.LambdaCallback(on_epoch_end=ask)
        return model.fit(X, Y, epochs=2, callbacks=[callback], validation_data=(X, Y), verbose=0).history, seen

    assert_alike(subclass, run)


def fit_and_predict(x, y=Y, **options):
    return lambda model: (model.fit(x, y, 2, shuffle=False, verbose=0, **options).history, model.predict(x, verbose=0))


class PlusOptional(keras.layers.Layer):
    def call(self, first, second=None):
        return first if second is None else first + second


def with_optional(kind):
    inputs = {"x": keras.Input((3,), name="x"), "more": keras.Input((3,), name="more", optional=True)}
    return kind(inputs, dense()(PlusOptional()(inputs["x"], inputs["more"])))


def two_outputs(kind):
    inputs = keras.Input((3,))
    return kind(inputs, [dense()(inputs), keras.layers.Dense(1, kernel_initializer="ones", name="other")(inputs)])


def subclass_with_two_outputs(kind):
    class Own(type(subclass(kind))):
        def call(self, inputs):
            return [self.dense(inputs), self.dense(inputs)[:, :1]]

    return Own()


def two_inputs(kind):
    inputs = [keras.Input((3,)), keras.Input((3,))]
    return kind(inputs, dense()(inputs[0] - 2 * inputs[1]))


FORMS = {
    "validation on two inputs": (two_inputs, fit_and_predict([X, -X], validation_data=([X[:4], X[4:]], Y[:4]))),
    "validation on two outputs": (
        two_outputs,
        fit_and_predict(X, [Y, X[:, 0]], validation_data=(X, [Y, X[:, 1]], [X[:, 0] ** 2, X[:, 1] ** 2])),
    ),
    "validation on a frame": (functional, fit_and_predict(X, validation_data=(pd.DataFrame(X), Y))),
    "an optional input": (with_optional, fit_and_predict({"x": X, "more": None})),
    "sparse": (lambda kind: functional(kind, sparse=True), fit_and_predict(tf.sparse.from_dense(X))),
    "SciPy": (lambda kind: functional(kind, sparse=True), fit_and_predict(scipy.sparse.csr_matrix(X))),
    "class weights": (functional, fit_and_predict(X, np.eye(2)[CLASSES], class_weight={1: 3.0})),
    "validation with no weights": (functional, fit_and_predict(X, validation_data=(X[:4], Y[:4], None))),
    "a subclass's outputs": (subclass_with_two_outputs, fit_and_predict(X, [Y, X[:, :1]])),
    "pandas": (subclass, fit_and_predict(pd.DataFrame(X), pd.DataFrame(Y), validation_split=0.25)),
    "a list of one array": (functional, fit_and_predict([X])),
    "lists for outputs": (two_outputs, fit_and_predict(X, [Y, X[:, 0]], sample_weight=[X[:, 0] ** 2, X[:, 1] ** 2])),
    "steps in place of a size": (functional, lambda model: model.fit(X, Y, steps_per_epoch=2, shuffle=False).history),
    "the state": (functional, lambda model: model.get_state_tree(value_format="numpy_array")["optimizer_variables"]),
}


@pytest.mark.sweep
@pytest.mark.parametrize(("make", "run"), FORMS.values(), ids=FORMS)
def test_other_forms(make, run):
    assert_alike(
        make, run, optimizer="adam", loss=["mse", "mae"] if make in (two_outputs, subclass_with_two_outputs) else "mse"
    )


def test_a_train_step_with_no_call():
    class Wrapper(tp.Model):
        def __init__(self):
            super().__init__()
            self.inner = on_text()

        def train_step(self, data):
            texts, labels = data
            return {"error": self.inner.loss(labels, self.inner(texts))}

    model = Wrapper()
    model.compile()
    assert model.fit(TEXTS, CLASSES, verbose=0).history["error"] == [
        pytest.approx(model.inner.test_on_batch(TEXTS, CLASSES))
    ]


def test_a_tool_that_wraps_fit_sees_its_arguments(monkeypatch):
    """MLflow's `autolog` replaces `keras.Model.fit`, and reads `x.batch_size`."""
    seen = {}
    fit = keras.Model.fit

    def logging_fit(model, x, **arguments):
        seen.update(arguments, size_of_x=x.batch_size)
        return fit(model, x, **arguments)

    monkeypatch.setattr(keras.Model, "fit", logging_fit)
    model = functional(tp.Model)
    model.compile("sgd", "mse")
    given = {"batch_size": 2, "shuffle": True, "validation_split": 0.25, "class_weight": {0: 2}}
    model.fit(X, Y, verbose=0, **given)
    assert {name: seen[name] for name in (*given, "size_of_x")} == given | {"size_of_x": 2}


def test_a_stream_is_refused_with_a_way_that_works():
    import datasets

    stream = datasets.Dataset.from_dict({"text": TEXTS, "label": CLASSES}).to_iterable_dataset()
    model = on_text()
    with pytest.raises(ValueError, match=r"from_list\(list\(stream\), stream.features\)"):
        model.test_on_batch(stream)
    in_memory = datasets.Dataset.from_list(list(stream), stream.features)
    assert model.test_on_batch(in_memory) == pytest.approx(model.test_on_batch(TEXTS, CLASSES))


def test_sparse_batches_and_outputs():
    for kind in (keras.Model, tp.Model):

        class Doubling(kind):
            def call(self, rows):
                return rows * 2

        batches = ((tf.sparse.from_dense(rows),) for rows in (X[:4], X[4:]))
        close(tf.sparse.to_dense(Doubling().predict(batches, verbose=0)), X * 2)


def test_classes_on_another_axis():
    def make(kind):
        inputs = keras.Input((4, 2))
        return kind(inputs, dense()(inputs))

    loss = keras.losses.CategoricalCrossentropy(from_logits=True, axis=1)
    labels = np.eye(4)[[[3, 0], [1, 2]]].transpose(0, 2, 1)
    assert_alike(make, lambda model: model.evaluate(Y.reshape(2, 4, 2), labels), loss=loss)


REFUSED = {
    "its input is not optional": lambda model: model.predict(None),
    "For one text, pass": lambda model: model.predict("a"),
    "share from 0 up to 1": lambda model: model.fit(TEXTS, CLASSES, validation_split=1.5),
    "leaves none": lambda model: model.fit(TEXTS, CLASSES, validation_split=0.99),
    "Only data in memory": lambda model: model.fit(Indexed(TEXTS, CLASSES), validation_split=0.5),
    "holds its own labels": lambda model: model.fit(Indexed(TEXTS, CLASSES), CLASSES),
    "has no batches": lambda model: model.fit(batch for batch in ()),
    "have no labels": lambda model: model.fit(TEXTS),
    "It has 4 parts": lambda model: model.fit([("a", 0, 1, 1)]),
    "tuples of different lengths": lambda model: model.fit([("a", 0), ("b", 0, 1)]),
    "Keep only the one": lambda model: model.fit({"text": TEXTS, "label": CLASSES, "labels": CLASSES}),
    "Drop one": lambda model: model.fit({"text": TEXTS, "sample_weight": CLASSES}, CLASSES, sample_weight=[1] * 8),
    "differ from `sample_weight`": lambda model: model.fit([("a", 0, 1.0)], sample_weight=[2.0]),
    "which differ from `y`": lambda model: model.fit({"text": TEXTS, "label": CLASSES}, [0] * 8),
    "0 or more": lambda model: model.fit(TEXTS, CLASSES, class_weight={0: -3}),
    "as keys, and has 2": lambda model: model.fit(TEXTS, CLASSES, class_weight={2: 3}),
    "as keys, and has 'a'": lambda model: model.fit(TEXTS, CLASSES, class_weight={"a": 3}),
    "labels are strings": lambda model: model.fit(TEXTS, TEXTS),
    "one class for each example": lambda model: model.fit(["a", "b"], [[0], [0, 1]], class_weight={0: 2}),
    "There are no examples": lambda model: model.fit([], []),
    "same number of examples": lambda model: model.fit(TEXTS, CLASSES[1:]),
    "wouldn't load": lambda model: model.save("model.h5"),
    "never ends": lambda model: model.predict(tf.data.Dataset.from_tensors(TEXTS).repeat()),
}


def test_data_that_is_refused():
    model = on_text()
    for message, run in REFUSED.items():
        with pytest.raises(ValueError, match=message):
            run(model)


def test_y_beside_the_column_that_it_was_made_of():
    model = on_text()
    wanted = model.test_on_batch(TEXTS, CLASSES)
    for column in (CLASSES, list(map(str, CLASSES))):
        assert model.test_on_batch({"text": TEXTS, "label": column}, CLASSES) == pytest.approx(wanted)


@pytest.mark.parametrize("count", range(4))
def test_a_subclass_keeps_any_number_of_arguments(count):
    class Own(tp.Model):
        def __init__(self, first=0, second=0, third=0, **kwargs):
            super().__init__(**kwargs)
            self.given = [first, second, third]

    model = Own(*[1, 2, 3][:count])
    assert Own.from_config(model.get_config()).given == model.given


def test_ragged_inputs_and_outputs_stay_ragged():
    for kind in (keras.Model, tp.Model):

        class Doubling(kind):
            def call(self, rows):
                return rows * 2

        rows = tf.ragged.constant([[1, 2], [], [3]])
        assert Doubling().predict(rows, batch_size=2, verbose=0).to_list() == [[2, 4], [], [6]]


def test_steps_per_execution_in_predict():
    def run(model):
        seen = []
        callback = keras.callbacks.Callback()
        callback.on_predict_batch_end = lambda number, logs: seen.append([number, logs["outputs"]])
        return model.predict(X, batch_size=2, callbacks=[callback], verbose=0), seen

    assert_alike(functional, run, steps_per_execution=3)


def test_a_short_call_traces_nothing_again(monkeypatch):
    model = on_text()
    model.predict(TEXTS, verbose=0)
    model.evaluate(TEXTS, CLASSES, verbose=0)
    others = ["c b a b c a", "a"]
    wanted = model(others)
    for layer in model.layers:
        monkeypatch.setattr(layer, "call", None)
    close(model.predict(others, verbose=0), wanted)
    assert model.evaluate(others, [0, 1], verbose=0) == pytest.approx(float(model.loss(np.arange(2), wanted)))
