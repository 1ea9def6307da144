"""The share of padding and the training time of three ways to batch, for a network that computes its padding."""

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import keras
import tensorflow as tf
from timing import Timer, print_table, timer

import tensorpiece as tp

MODEL = corpora.SMALL_BERT
STEPS = 100


def fit_timer(batches: tf.data.Dataset, classes: int) -> Timer:
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in batches.element_spec[0]}
    pooled = tp.Encoder.from_pretrained(MODEL, padding_free=False)(inputs)["pooler_output"]
    model = keras.Model(inputs, keras.layers.Dense(classes, activation="softmax")(pooled))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(batches.take(2), shuffle=False, verbose=0)  # Tracing isn't training.
    return timer(lambda: model.fit(batches, shuffle=False, verbose=0), [()])


def main() -> None:
    data = corpora.load(corpora.argument_parser(__doc__).parse_args().data)
    names = sorted(set(data.labels))
    tokenizer = tp.Tokenizer.from_pretrained(MODEL, max_length=128)
    texts = tf.data.Dataset.from_tensor_slices((data.queries, [names.index(label) for label in data.labels]))
    examples = texts.map(lambda text, label: (tokenizer(text), label)).cache().shuffle(len(texts), seed=0)
    ways = {
        "Fixed length 128": tp.batch(examples, 32, collator=tp.Collator(tokenizer, padding="max_length")),
        "Longest in the batch": tp.batch(examples, 32, collator=tp.Collator(tokenizer)),
        "`group_by_length`": tp.batch(examples, 32, collator=tp.Collator(tokenizer), group_by_length=True, seed=0),
    }
    rows = []
    for way, batches in ways.items():
        masks = [features["attention_mask"].numpy() for features, _ in batches]
        padding = 1 - sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks)
        (seconds,) = fit_timer(batches.take(STEPS), len(names))(1)
        rows.append({"Batches of 32": way, "Padding": f"{padding:.1%}", f"{STEPS} steps": f"{seconds:.1f} s"})
    print_table(f"{len(texts):,} queries on {corpora.machine()}", rows)


if __name__ == "__main__":
    main()
