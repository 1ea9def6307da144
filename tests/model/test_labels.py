"""Padding and ignored labels count in no loss and no metric, whoever padded them."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import ops
from recorded import checkpoint, close
from support import SPECIALS

import tensorpiece as tp

TEXTS = ["a a b a", "b", "a b"]
TAGS = [[1, 1, 0, 0], [0], [1, 0]]  # All but the first text's last are right.
LOGITS = np.array([[3, 0]] * 5 + [[0, 2], [1, 0]], "f")  # For each id: `a` is 1, and `b` and padding are 0.
REAL_LOGITS = LOGITS[[5, 5, 6, 5, 6, 5, 6]]
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
WANTED = {"loss": float(LOSS(np.concatenate(TAGS), REAL_LOGITS)), "accuracy": 6 / 7}


def tagger(kind=tp.Model, table=LOGITS, masked=False, head=lambda logits: logits, **options):
    text = keras.Input((), dtype="string", name="text")
    tokens = tp.Tokenizer.from_vocab([*SPECIALS, *"ab"], add_special_tokens=False, **options)(text)
    embedding = keras.layers.Embedding(*table.shape, weights=[table], mask_zero=masked, name="tags")
    return kind(text, head(embedding(tokens["input_ids"])))


def evaluated(model, *data, batch_size=None, **compiling):
    model.compile(**{"optimizer": keras.optimizers.SGD(0.0), "loss": LOSS, "metrics": ["accuracy"]} | compiling)
    return pytest.approx(model.evaluate(*data, batch_size=batch_size, verbose=0, return_dict=True), rel=1e-5)


def batched(labels=TAGS, size=2):
    return tp.batch(tf.data.Dataset.from_tensor_slices((TEXTS, tf.ragged.constant(labels))), size).prefetch(1)


@pytest.mark.sweep
@pytest.mark.any_keras
@pytest.mark.parametrize(
    "options", [{}, {"masked": True, "padding_side": "left"}, {"masked": True, "pad_to_multiple_of": 8}], ids=str
)
def test_padding_never_counts(options):
    model = tagger(**options)
    assert evaluated(model, TEXTS, TAGS, batch_size=2) == WANTED
    assert evaluated(model, batched(), run_eagerly=True) == WANTED
    assert pytest.approx({name: each[0] for name, each in model.fit(batched(), verbose=0).history.items()}) == WANTED


@pytest.mark.slow
def test_padding_never_counts_under_xla():
    assert evaluated(tagger(masked=True, padding_side="left"), TEXTS, TAGS, jit_compile=True) == WANTED


@pytest.mark.parametrize("ignored", [-100, -1])
def test_ignored_labels(ignored):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=ignored)
    labels = np.array([[1, 1, 0, ignored], [0, *[ignored] * 3], [1, 0, ignored, ignored]])
    assert evaluated(tagger(), TEXTS, labels, loss=loss, run_eagerly=True).expected["accuracy"] == 1


@pytest.mark.parametrize("has_last_axis", [True, False])
def test_one_number_for_each_token(has_last_axis):
    def head(scores):
        return scores if has_last_axis else scores[..., 0]

    model = tagger(table=np.array([[0.9]] * 5 + [[0.75], [0.25]], "f"), head=head)
    numbers = [[float(tag) for tag in row] for row in TAGS]
    wanted = {"loss": (6 * 0.25**2 + 0.75**2) / 7, "precision": 3 / 4}
    for data in ((TEXTS, numbers), (batched(numbers),), (batched(),)):
        metrics = [keras.metrics.Precision(name="precision")]
        if has_last_axis or len(data) == 2:
            assert evaluated(model, *data, loss="mse", metrics=metrics, run_eagerly=True) == wanted
        else:  # Labels that came padded don't show that `[batch, None]` is for tokens.
            with pytest.raises(tf.errors.InvalidArgumentError, match="Keras mask or a last axis of 1"):
                evaluated(model, *data, loss="mse", metrics=metrics, run_eagerly=True)


def test_outputs_with_no_tokens():
    model = tagger(masked=True, head=tp.Pooling())
    logits = model(TEXTS).numpy()
    wanted = {"loss": float(LOSS(np.array([1, 0]), logits[::2])), "accuracy": 0.5}
    assert evaluated(model, TEXTS, [1, -100, 0], run_eagerly=True) == wanted
    model = tagger(masked=True, head=tp.Pooling())  # Keras would keep the earlier metrics.
    targets = [[-100.0, 1.0], [0.0, 0.0], [2.0, 2.0]]
    wanted = {"loss": np.mean((logits - targets) ** 2)}
    assert evaluated(model, TEXTS, targets, loss="mse", metrics=None, run_eagerly=True) == wanted
    for labels, message in (([[1, -100], [0, 0], [1, 1]], "t be left out"), ([[1.0, 0.0], [0.0], [1.0]], "differ")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            evaluated(model, TEXTS, labels, loss="binary_crossentropy", metrics=None)


def test_scores_among_the_rows_of_a_batch():
    def head(logits):
        return ops.matmul(tp.Pooling()(logits), ops.transpose(tp.Pooling()(logits)))

    model = tagger(masked=True, head=head)
    data = tf.data.Dataset.from_tensor_slices(TEXTS).batch(3).map(lambda text: (text, tf.eye(tf.size(text))))
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    assert evaluated(model, data, loss=loss, metrics=None) == {"loss": float(loss(np.eye(3), model(TEXTS)))}


@pytest.mark.parametrize("options", [{}, {"padding": "max_length", "max_length": 8}], ids=["open", "fixed"])
def test_labels_of_ones_own_that_are_not_for_tokens(options):
    def span_loss(spans, logits):
        return ops.cast(spans[:, 1] - spans[:, 0], "float32") + 0 * logits[:, 0, 0]

    model = tagger(masked=True, **options)
    texts = ["a a a", "a b a b", "b b b b b"]
    assert evaluated(model, texts, [[0, 1], [1, 3], [1, 4]], batch_size=1, loss=span_loss, metrics=None) == {"loss": 2}


@pytest.mark.parametrize(("side", "other_side"), [("left", "post"), ("right", "pre")])
def test_labels_that_are_padded_on_either_side(side, other_side):
    model = tagger(masked=True, padding_side=side)
    in_place = keras.utils.pad_sequences(TAGS, padding="pre" if side == "left" else "post")
    assert evaluated(model, TEXTS, in_place, run_eagerly=True) == WANTED
    with pytest.raises(tf.errors.InvalidArgumentError, match="Pass the labels unpadded"):
        evaluated(model, TEXTS, keras.utils.pad_sequences(TAGS, padding=other_side), run_eagerly=True)
    if side == "left":  # Special tokens have no label, so the second row fits at either end.
        with pytest.raises(tf.errors.InvalidArgumentError, match="Pass the labels unpadded"):
            evaluated(model, ["a a a a", "a a a"], [[-100, 1, 1, -100], [-100, 1, -100, -100]], run_eagerly=True)


def test_weights_for_each_example_and_each_token():
    each = keras.losses.sparse_categorical_crossentropy(np.concatenate(TAGS), REAL_LOGITS, from_logits=True).numpy()
    model = tagger(masked=True, padding_side="left")
    model.compile(loss=LOSS, run_eagerly=True)
    for weights in ([1, 0, 2], [[1] * 4, [0], [2, 2]]):
        assert model.test_on_batch(TEXTS, TAGS, weights) == pytest.approx(each @ [1, 1, 1, 1, 0, 2, 2] / 7)


@pytest.mark.parametrize("side", ["pre", "post"])
def test_labels_and_weights_of_which_one_is_padded(side):
    model = tagger(masked=True, padding_side="left")
    model.compile(loss=LOSS)
    padded = keras.utils.pad_sequences(TAGS, padding=side)
    for labels, weights in ((TAGS, padded), (padded, TAGS)):
        with pytest.raises(ValueError, match="Pass both unpadded"):
            model.test_on_batch(TEXTS, labels, weights)


class Wrapping(tp.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, text):
        return self.inner(text)


@pytest.mark.parametrize("wrap", [lambda model: model, Wrapping], ids=["Functional", "subclass"])
@pytest.mark.sweep(share=1)
def test_class_weight(wrap):
    def loss_of(model, labels, loss):
        model.compile(keras.optimizers.SGD(0.0), loss, run_eagerly=True)
        return pytest.approx(model.train_on_batch(TEXTS, labels, class_weight={1: 3}), rel=1e-5)

    tags = keras.utils.pad_sequences(TAGS, padding="post")
    for labels in (TAGS, tags):
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="one class for each example"):
            loss_of(wrap(tagger(masked=True)), labels, LOSS)
    each = keras.losses.sparse_categorical_crossentropy(np.concatenate(TAGS), REAL_LOGITS, from_logits=True).numpy()
    assert loss_of(wrap(tagger(masked=True)), tags[..., None], LOSS) == np.mean(each * [3, 3, 1, 1, 1, 3, 1])

    classifier = tagger(masked=True, head=tp.Pooling())
    one_hot = np.eye(2, dtype="f")[[1, 0, 0]]
    assert loss_of(wrap(classifier), one_hot, "mse") == np.mean((classifier(TEXTS) - one_hot) ** 2 * [[3], [1], [1]])
    scorer = tagger(masked=True, head=lambda logits: tp.Pooling()(logits)[:, :1])
    wanted = np.mean((scorer(TEXTS)[:, 0] - [1, 0, 0]) ** 2 * [3, 1, 1])
    assert loss_of(wrap(scorer), np.array([True, False, False]), "mse") == wanted


def test_a_step_of_ones_own_takes_three_texts():
    class Siamese(Wrapping):
        def train_step(self, data):
            anchors, positives, negatives = map(self, data)
            return {"margin": tf.reduce_sum(anchors * (positives - negatives))}

    model = Siamese(tagger(masked=True, head=tp.Pooling()))
    model.compile()
    triplets = tf.data.Dataset.from_tensors((["a"], ["a a"], ["b"]))
    assert model.fit(triplets, shuffle=False, verbose=0).history == {"margin": [4]}


def test_losses_and_metrics_of_ones_own():
    def for_each_token(labels, logits):
        assert (len(labels.shape), len(logits.shape)) == (2, 3)
        return keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)

    def exact_match(labels, logits):
        return ops.all((ops.argmax(logits, -1) == labels) | (labels == -100), axis=1)

    class Tokens(keras.metrics.Sum):
        def update_state(self, labels, logits, sample_weight=None):
            super().update_state(sample_weight)

    wanted = {"loss": WANTED["loss"], "for_each_token": WANTED["loss"], "exact_match": 2 / 3, "tokens": 7}
    for data in ((TEXTS, TAGS), (batched(),)):
        metrics = [for_each_token, exact_match, Tokens(name="tokens")]
        assert evaluated(tagger(), *data, loss=for_each_token, metrics=metrics) == wanted


def test_losses_over_whole_rows():
    model = tagger(table=np.array([[0.9]] * 5 + [[0.75], [0.25]], "f"))
    tags = np.concatenate(TAGS)[:, None].astype("f")
    wanted = keras.losses.dice(tags, np.where(REAL_LOGITS[:, 1:] > 0, 0.75, 0.25).astype("f"))
    assert evaluated(model, TEXTS, TAGS, loss="dice", metrics=None, run_eagerly=True) == {"loss": float(wanted)}

    def padding(labels, scores):
        return ops.sum(ops.cast(labels == -100, "float32"))

    class Padding(keras.Loss):
        def __call__(self, labels, scores, sample_weight=None):
            return padding(labels, scores)

    for loss in (padding, Padding()):
        assert evaluated(model, TEXTS, TAGS, loss=loss, metrics=None, run_eagerly=True) == {"loss": 5}


def test_ctc():
    table = np.random.default_rng(0).normal(size=(7, 3)).astype("f")
    model = tagger(table=table)
    texts = ["a b a", "b b a"]
    wanted = keras.losses.CTC()(np.array([[1, 2], [2, 0]]), model(texts))
    assert evaluated(model, texts, [[1, 2], [2]], loss="CTC", metrics=None, run_eagerly=True) == {"loss": float(wanted)}


def test_a_function_with_no_module():
    def right(labels, logits):
        return ops.argmax(logits, -1) == labels

    right.__module__ = None  # As after `exec`.
    assert evaluated(tagger(), TEXTS, TAGS, metrics=[right]) == {"loss": WANTED["loss"], "right": WANTED["accuracy"]}


def test_single_examples_for_a_subclass_that_has_seen_none():
    class Own(tp.Model):
        def __init__(self):
            super().__init__()
            self.tokenizer = tp.Tokenizer.from_vocab(
                [*SPECIALS, *"ab"], add_special_tokens=False, is_split_into_words=True
            )
            self.embedding = keras.layers.Embedding(*LOGITS.shape, weights=[LOGITS])

        def call(self, words):
            return self.embedding(self.tokenizer(words)["input_ids"])

    words = tf.ragged.constant([text.split() for text in TEXTS])
    examples = tf.data.Dataset.from_tensor_slices((words, tf.ragged.constant(TAGS)))
    assert evaluated(Own(), examples, run_eagerly=True) == WANTED


def test_a_step_of_ones_own():
    class Stepping(tp.Model):
        def test_step(self, data):
            x, y = data
            assert isinstance(y, tf.Tensor)
            logits = self(x)
            self.metrics[0].update_state(self.compute_loss(y=y, y_pred=logits))
            return self.compute_metrics(x, y, logits)

    assert evaluated(tagger(Stepping), TEXTS, TAGS) == WANTED


def test_each_of_two_heads_has_the_mean_over_its_labels():
    model = tagger(masked=True, head=lambda logits: {"tags": logits, "intent": tp.Pooling()(logits)})
    table = pd.DataFrame({"text": TEXTS, "tags": TAGS, "intent": [1, 0, 0]})
    intent = float(LOSS(table.intent.to_numpy(), model(TEXTS)["intent"]))
    wanted = {"tags_loss": WANTED["loss"], "intent_loss": intent, "loss": WANTED["loss"] + intent / 2}
    losses = {"loss": {"tags": LOSS, "intent": LOSS}, "loss_weights": {"tags": 1.0, "intent": 0.5}, "metrics": None}
    for size in (1, 2):
        assert evaluated(model, table, batch_size=size, **losses) == wanted


def test_each_of_two_heads_needs_a_weight_for_each_label():
    model = tagger(head=lambda logits: {"first": logits, "second": logits * 1})
    model.compile(loss=LOSS, run_eagerly=True)
    labels = {"first": TAGS, "second": TAGS}
    right = [[1] * 4, [1], [1, 1]]
    wrong = [[1] * 4, [1], [1]]
    assert model.test_on_batch(TEXTS, labels, right, return_dict=True)["loss"] == pytest.approx(2 * WANTED["loss"])
    for weights in (wrong, {"first": right, "second": wrong}):
        with pytest.raises(tf.errors.InvalidArgumentError, match="one sample weight"):
            model.evaluate(TEXTS, labels, sample_weight=weights, verbose=0)


def test_outputs_that_do_not_fit_the_labels():
    model = tagger(pad_to_multiple_of=8)
    for run_eagerly in (True, False):
        model.compile(loss=LOSS, run_eagerly=run_eagerly)
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=r"an output for each label.*8\D+4"):
            model.evaluate(TEXTS, TAGS, verbose=0)


def test_the_fills_of_batch():
    def labels(**options):
        examples = tf.data.Dataset.range(1, 3).map(lambda count: (tf.range(count), tf.ones([count], tf.uint8)))
        return [part.numpy()[0, 1] for part in next(iter(tp.batch(examples, 2, **options)))]

    assert labels() == [0, -100]
    assert labels(pad_value=1) == [1, -100]
    assert labels(pad_value=-1) == [-1, -1]
    assert labels(label_pad_value=0) == [0, 0]


class BuildsItsEncoder(tp.Model):
    def build(self, input_shape):
        self.encoder = tp.Encoder.from_pretrained(checkpoint(), output="pooler_output", dropout=0)

    def call(self, text):
        return self.encoder(text)


@pytest.mark.parametrize("column", ["label", "labels"])
def test_a_tables_labels_and_an_encoder_made_in_build(column):
    model = BuildsItsEncoder()
    model.compile(loss=LOSS, run_eagerly=True)
    model.fit({"text": TEXTS, column: [0, 1, 0]}, verbose=0)
    assert float(model.optimizer.learning_rate) == pytest.approx(5e-5)
    wanted = float(LOSS(np.array([0, 1, 0]), model(TEXTS)))
    assert model.evaluate(pd.DataFrame({"text": TEXTS, column: [0, 1, 0]}), verbose=0) == pytest.approx(wanted)


def test_rows_as_lists():
    inputs = [keras.Input((), dtype="string") for _ in range(2)]
    model = tp.Model(inputs, keras.layers.Lambda(lambda both: tf.strings.length(tf.stack(both, 1)), (2,))(inputs))
    for rows in ([["a", "bb"]], [["a", "bb"]] * 3):
        close(model.predict(rows, verbose=0), [[1, 2]] * len(rows))
    with pytest.raises(ValueError, match="2 rows or 2 columns"):
        model.predict([["a", "a"], ["b", "b"]])


def test_predict_gives_no_tag_to_the_filling_of_a_row():
    words = keras.Input((None,), dtype="string")
    tokens = tp.Tokenizer.from_vocab([*SPECIALS, *"ab"], is_split_into_words=True, return_word_ids=True)(words)
    model = tp.Model(words, tp.word_predictions(tokens["word_ids"], tokens["input_ids"]))
    assert model.predict([["a"], ["b", "a"]], batch_size=1, verbose=0).tolist() == [[5, -100], [6, 5]]


def test_batches_of_dicts():
    def batches(name):
        return tp.batch(tf.data.Dataset.from_tensor_slices({"text": TEXTS, name: tf.ragged.constant(TAGS)}), 2)

    assert evaluated(tagger(), batches("labels"), run_eagerly=True) == WANTED
    with pytest.raises(ValueError, match="padding may be zeros"):
        evaluated(tagger(), batches("tags"))
    with pytest.raises(ValueError, match="'weight' isn't read"):
        evaluated(tagger(), {"text": TEXTS, "tags": TAGS, "weight": [1, 2, 3]})


@pytest.mark.parametrize("side", ["left", "right"])
def test_rows_with_another_number_of_labels(side):
    model = tagger(masked=True, padding_side=side)
    model.compile(loss=LOSS, run_eagerly=True)
    for labels in ([[1, 1, 0, 0], [0, 1, 1], [1, 0]], [[1, 1, 0, 0], [0], [1]]):
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="one label for each token"):
            model.test_on_batch(TEXTS, labels)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="Each label needs one sample weight"):
        model.test_on_batch(TEXTS, TAGS, [[1.0] * 4, [1.0], [1.0]])
    model.compile(loss=LOSS)
    assert model.evaluate(TEXTS, tp.pad(TAGS, -100)[0], batch_size=1, verbose=0) == pytest.approx(WANTED["loss"])
    with pytest.raises(tf.errors.InvalidArgumentError, match="Pass the labels unpadded"):
        model.evaluate(TEXTS, tp.pad(TAGS, 0)[0], batch_size=1, verbose=0)


@pytest.mark.slow
def test_predictions_that_are_padded_on_the_left():
    model = tagger(table=LOGITS * (np.arange(7) > 0)[:, None], masked=True, padding_side="left")
    close(model.predict(TEXTS, batch_size=1, verbose=0), model(TEXTS))
    with pytest.raises(ValueError, match="pads on the left"):
        Wrapping(model).predict(TEXTS, batch_size=1, verbose=0)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.sweep(share=1)
def test_predictions_for_ids_keep_their_side(masked, side):
    tokenizer = tp.Tokenizer.from_vocab([*SPECIALS, *"ab"], add_special_tokens=False, padding_side=side)
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in ("input_ids", "attention_mask")}
    table = LOGITS * (np.arange(7) > 0)[:, None]
    outputs = keras.layers.Embedding(*table.shape, weights=[table], mask_zero=masked)(inputs["input_ids"])
    used = inputs["input_ids"] if masked else inputs
    model = tp.Model(used, outputs if masked else outputs * ops.cast(inputs["attention_mask"][..., None], "float32"))

    def tokens(texts):
        encoded = tokenizer(texts, return_token_type_ids=False)
        return encoded["input_ids"] if masked else encoded

    texts = ["a b", "b", "a a b a", "b a b", "a"]
    close(
        model.predict(tf.data.Dataset.from_tensor_slices(texts).batch(2).map(tokens), verbose=0), model(tokens(texts))
    )


def test_generators_and_py_datasets():
    tables = [pd.DataFrame({"text": TEXTS[rows], "tags": TAGS[rows]}) for rows in (slice(1), slice(1, 2), slice(3))]

    class Tables(keras.utils.PyDataset):
        def __len__(self):
            return len(tables)

        def __getitem__(self, number):
            return tables[number]

    model = tagger(masked=True)
    wanted = evaluated(model, pd.concat(tables), run_eagerly=True)
    assert evaluated(model, Tables(), run_eagerly=True).expected == wanted
    assert evaluated(model, (table for table in tables), run_eagerly=True).expected == wanted
    assert model.predict((TEXTS for _ in range(2)), verbose=0).shape == (6, 4, 2)
    with pytest.raises(ValueError, match="only once"):
        model.fit(TEXTS, TAGS, validation_data=(table for table in tables), epochs=2, verbose=0)
    with pytest.raises(tf.errors.OpError, match="only once"):
        model.fit((table for table in tables), steps_per_epoch=3, epochs=3, verbose=0)
