"""The form of the data never changes a result.

Each case draws random texts and labels for one kind of output, and gives them to a model in one form. An output with no
tokens must give the numbers of a `keras.Model` on the same ids. One with tokens must give numbers from NumPy.
"""

import dataclasses
import itertools
import zlib
from collections.abc import Callable

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import losses, metrics, ops
from recorded import close
from support import SPECIALS

import tensorpiece as tp

ROWS = 7
CLASSES = 4
TOKENS = [*SPECIALS, *"abcdef"]
TABLE = np.random.default_rng(0).normal(size=(len(TOKENS), CLASSES)).astype("f")
TOKENIZERS = {
    side: tp.Tokenizer.from_vocab(TOKENS, add_special_tokens=False, padding_side=side) for side in ("right", "left")
}


def squared(y, p):
    return (y - p) ** 2


def squared_cosine(y, p):
    return (y - p) ** 2


def triplet(_, distances):
    return ops.maximum(distances[0] - distances[1] + 1, 0)


def pooled(vectors):
    return tp.Pooling()(vectors)


def with_mask(scores):
    """`[batch, length]` with the mask of `[batch, length, 1]`."""
    return tp.KeepMask(keras.layers.Lambda(lambda each: each[..., 0]))(scores)


def one_score(vectors):
    return keras.layers.Dense(1, kernel_initializer="ones")(vectors)


def cross_entropy(labels, logits):
    return np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(labels)), labels]


@dataclasses.dataclass
class Output:
    head: Callable
    label: Callable  # A random generator and a row's number of tokens -> the row's label.
    loss: Callable
    metrics: Callable
    # For an output with tokens: all tokens' labels and vectors -> each token's loss, and its value for each metric.
    by_token: Callable | None = None
    has_mask: bool = True


def numbers(random, count):
    return np.where(random.random(count) < 0.25, -100, random.normal(size=count)).astype("f").tolist()


def tags(random, count):
    return np.where(random.random(count) < 0.25, -100, random.integers(CLASSES, size=count)).tolist()


def errors(labels, vectors):
    error = labels - vectors.sum(-1)
    return error**2, [abs(error), error**2, error**2]


def of_tags(labels, vectors):
    is_right = vectors.argmax(-1) == labels
    return cross_entropy(labels, vectors), [is_right, is_right]


def for_numbers():
    return ["mae", squared, squared_cosine]


def for_numbers_with_an_axis():
    """As in Keras, a metric of one's own gets the labels with the rank that they have."""
    return ["mae", metrics.MeanMetricWrapper(lambda y, p: squared(y, p[..., 0]), name="squared"), "mse"]


def sparse():
    return losses.SparseCategoricalCrossentropy(from_logits=True)


def for_tags():
    return ["accuracy", metrics.SparseTopKCategoricalAccuracy(1)]


def one_hot(random, _):
    return np.eye(CLASSES, dtype="f")[random.integers(CLASSES)].tolist()


OUTPUTS = {
    "one number": Output(lambda x: one_score(pooled(x)), lambda r, _: float(r.normal()), lambda: "mse", for_numbers),
    "yes or no": Output(
        lambda x: ops.sigmoid(one_score(pooled(x))),
        lambda random, _: int(random.integers(2)),
        lambda: "binary_crossentropy",
        lambda: ["accuracy", metrics.AUC(name="auc"), metrics.Precision(name="precision"), metrics.R2Score()],
    ),
    "classes": Output(pooled, lambda random, _: int(random.integers(CLASSES)), sparse, for_tags),
    "one-hot classes": Output(
        lambda x: ops.softmax(pooled(x)),
        one_hot,
        lambda: "kl_divergence",
        lambda: ["accuracy", metrics.Recall(top_k=1, name="recall"), metrics.F1Score("macro"), "cosine_similarity"],
    ),
    "several labels": Output(
        lambda x: ops.sigmoid(pooled(x)),
        lambda random, _: random.integers(2, size=CLASSES).tolist(),
        lambda: "binary_crossentropy",
        lambda: ["binary_accuracy", metrics.AUC(name="auc", multi_label=True, num_labels=CLASSES)],
    ),
    "not by row": Output(lambda x: ops.transpose(pooled(x)[:, :2]), lambda *_: 0, lambda: triplet, list),
    "a number for each token": Output(one_score, numbers, lambda: "mse", for_numbers_with_an_axis, errors),
    "the same by a function": Output(lambda x: with_mask(one_score(x)), numbers, lambda: squared, for_numbers, errors),
    "the same by another name": Output(
        lambda x: with_mask(one_score(x)), numbers, lambda: squared_cosine, for_numbers, errors
    ),
    "a number with no mask": Output(lambda x: ops.sum(x, -1), numbers, lambda: "mse", for_numbers, errors, False),
    "classes for each token": Output(lambda x: x, tags, sparse, for_tags, of_tags),
    "classes with no mask": Output(lambda x: x * 1.0, tags, sparse, for_tags, of_tags, False),
}
KINDS = {name: {"y": name} for name in OUTPUTS} | {"two heads": {"y": "classes for each token", "z": "one-hot classes"}}


def spec_of(column, leading=(), is_open=True):
    first = np.asarray(column[0])
    dtype = {"U": tf.string, "f": tf.float32, "i": tf.int32}[first.dtype.kind]
    return tf.TensorSpec([*leading, *([None] * first.ndim if is_open else first.shape)], dtype)


def padded(column, side="post"):
    """As Keras's users pad."""
    if not isinstance(column[0], list):
        return np.array(column, object if isinstance(column[0], str) else None)
    return keras.utils.pad_sequences(column, value=-100, padding=side, dtype=np.asarray(column[0]).dtype)


def padded_tensor(column):
    """Keras casts float64 only in arrays."""
    array = padded(column)
    return tf.constant(array, tf.float32 if array.dtype.kind == "f" else None)


def each_column(function, data):
    return tuple(
        {key: function(each) for key, each in part.items()} if type(part) is dict else function(part) for part in data
    )


def slices(data, size):
    return [
        each_column(lambda column, start=start: column[start : start + size], data) for start in range(0, ROWS, size)
    ]


def single_examples(data):
    rows = [each_column(lambda column, row=row: column[row], data) for row in range(ROWS)]
    return tf.data.Dataset.from_generator(lambda: rows, output_signature=each_column(spec_of, data))


class Indexed(keras.utils.PyDataset):
    def __init__(self, batches):
        super().__init__()
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, number):
        return self.batches[number]


def table(data):
    texts, labels, *weights = data
    columns = labels if type(labels) is dict else {"label": labels}
    return pd.DataFrame({"text": texts, **columns, **dict(zip(["sample_weight"], weights, strict=False))})


# Each gives the arguments `x`, `y` and `sample_weight`, and says whether its examples are batched already.
FORMS = {
    "lists": lambda data, size: (data, False),
    "arrays padded at the end": lambda data, size: (each_column(padded, data), False),
    "arrays padded at the start": lambda data, size: (each_column(lambda each: padded(each, "pre"), data), False),
    "a table": lambda data, size: ((table(data),), False),
    "static shapes": lambda data, size: (
        (tf.data.Dataset.from_tensor_slices(each_column(padded_tensor, data)).batch(size),),
        True,
    ),
    "open shapes": lambda data, size: ((single_examples(data),), False),
    "ragged batches": lambda data, size: ((single_examples(data).ragged_batch(size),), True),
    "padded batches": lambda data, size: ((tp.batch(single_examples(data), size),), True),
    "a generator": lambda data, size: (((batch for batch in slices(data, size)),), True),
    "a PyDataset": lambda data, size: ((Indexed(slices(data, size)),), True),
}
DENSE_FORMS = ("arrays padded at the end", "arrays padded at the start", "static shapes", "padded batches")

CASES = list(itertools.product(KINDS, FORMS, TOKENIZERS))
# Only a mask shows that labels as wide as the outputs were padded at the start.
CASES.remove(("classes with no mask", "arrays padded at the start", "right"))


def refusal(output, form, side):
    """The words of the error that a case may raise, where the places of its labels can't be known."""
    if output.by_token is None:
        return None
    if not output.has_mask and (side == "left" or (form in DENSE_FORMS and output.label is numbers)):
        return "Keras mask"
    if form == "arrays padded at the start" or (form in DENSE_FORMS and side == "left"):
        return "Pass the labels unpadded"
    return None


class Subclass(tp.Model):
    def __init__(self, tokenizer, network):
        super().__init__()
        self.tokenizer = tokenizer
        self.network = network

    def call(self, text):
        return self.network(self.tokenizer(text, return_token_type_ids=False))


def network(outputs):
    """A plain `keras.Model` on tokens."""
    tokens = {name: keras.Input((None,), dtype="int32", name=name) for name in ("input_ids", "attention_mask")}
    embedding = tp.TokenEmbedding(*TABLE.shape)
    embedding.set_weights([TABLE])
    heads = {name: output.head(embedding(tokens)) for name, output in outputs.items()}
    return keras.Model(tokens, heads if len(heads) > 1 else heads["y"])


def compiled(model, outputs, **options):
    parts = {name: (output.loss(), output.metrics()) for name, output in outputs.items()}
    loss, measures = ({name: part[place] for name, part in parts.items()} for place in (0, 1))
    if len(outputs) == 1:
        loss, measures = loss["y"], measures["y"]
    model.compile(keras.optimizers.SGD(0.0), loss, weighted_metrics=measures, **options)
    return model


def wanted_logs(output, texts, labels, weights, size):
    """The loss, and then the metrics."""
    if output.by_token is None:
        tokens = TOKENIZERS["right"](texts, return_token_type_ids=False)
        plain = compiled(network({"y": output}), {"y": output}, run_eagerly=True)
        logs = plain.evaluate(tokens, np.array(labels), size, 0, weights, return_dict=True)
        return [logs.pop("loss"), *logs.values()]
    ids = [TOKENS.index(word) for text in texts for word in text.split()]
    flat = np.concatenate(labels)
    by_token = np.repeat(np.ones(ROWS) if weights is None else weights, list(map(len, labels)))[flat != -100]
    loss, values = output.by_token(flat[flat != -100], TABLE[ids][flat != -100])
    return [np.mean(loss * by_token), *(np.average(each, weights=by_token) for each in values)]


def logs_of(model, use, arguments, size):
    x, y, weights = (*arguments, None, None)[:3]
    if use == "evaluate":
        return model.evaluate(x, y, size, 0, weights, return_dict=True)
    history = model.fit(x, y, size, sample_weight=weights, shuffle=False, verbose=0).history
    return {name: values[0] for name, values in history.items()}


@pytest.mark.sweep(share=1 / 20)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "form", "side"), CASES)
def test_every_form_gives_the_same_numbers(kind, form, side):
    random = np.random.default_rng(zlib.crc32(f"{kind} {form} {side}".encode()))
    outputs = {name: OUTPUTS[each] for name, each in KINDS[kind].items()}
    lengths = [*random.permutation([2, 5, 6]), *random.permutation([1, 1, 3, 3])]
    texts = [" ".join(random.choice(list("abcdef"), length)) for length in lengths]
    labels = {name: [output.label(random, length) for length in lengths] for name, output in outputs.items()}
    weights = random.uniform(0.5, 2, ROWS).astype("f") if random.random() < 0.5 else None
    data = (texts, labels if len(labels) > 1 else labels["y"], *([] if weights is None else [weights.tolist()]))

    if random.random() < 0.5:
        model = Subclass(TOKENIZERS[side], network(outputs))
        model(texts)
        if form == "a table" and len(outputs) > 1:  # A subclass's outputs have no names for the columns to match.
            form = "lists"
    else:
        text = keras.Input((), dtype="string", name="text")
        model = tp.Model(text, network(outputs)(TOKENIZERS[side](text, return_token_type_ids=False)))
    compiled(model, outputs, run_eagerly=bool(random.random() < 0.5))

    for use, size in zip(("evaluate", "fit", "validation_data"), random.permutation([1, 3, 6]).tolist(), strict=True):
        wanted = [wanted_logs(output, texts, labels[name], weights, size) for name, output in outputs.items()]
        wanted = [*itertools.chain(*wanted), *([sum(each[0] for each in wanted)] if len(outputs) > 1 else [])]
        arguments, is_batched = FORMS[form](data, size)
        given_size = None if is_batched else size
        try:
            if use == "validation_data":
                validation = arguments if len(arguments) > 1 else arguments[0]
                first_rows = slices(data, 2)[0]
                options = {"validation_data": validation, "validation_batch_size": given_size, "verbose": 0}
                history = model.fit(*first_rows[:2], **options).history
                logs = {name: values[0] for name, values in history.items() if name.startswith("val_")}
            else:
                logs = logs_of(model, use, arguments, given_size)
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            expected = refusal(outputs["y"], form, side)
            assert expected is not None and expected in str(error), error
        else:
            assert sorted(logs.values()) == pytest.approx(sorted(wanted), rel=1e-4, abs=1e-5), (use, size, logs)

    if kind != "not by row":
        arguments, _ = FORMS[form](data, 3)
        if side == "left" and isinstance(model, Subclass) and not outputs["y"].has_mask:
            with pytest.raises(ValueError, match="pads on the left"):
                model.predict(arguments[0], batch_size=3, verbose=0)
        else:
            keras.tree.map_structure(close, model.predict(arguments[0], batch_size=3, verbose=0), model(texts))
