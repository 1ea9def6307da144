"""Fine-tunes a small BERT on raw strings, exports it, reloads it and prints predictions.

With no arguments it uses support_requests.csv: 120 invented requests, model-written and model-labelled.
"""

import argparse
import os
import random
import sys
from pathlib import Path

from labelled_csv import Example, add_arguments, read_examples, spellings


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    bundled = Path(__file__).with_name("support_requests.csv")
    about_data = "a CSV file with a header row, or a folder with train.csv and test.csv"
    parser.add_argument("data", nargs="?", type=Path, default=bundled, help=about_data)
    parser.add_argument("--test", type=Path, help="a CSV file to test on (default: a fifth of the data)")
    add_arguments(parser)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--epochs", type=int, help="default: 4, or enough for 60 steps")
    parser.add_argument("--output", type=Path, default=Path("build/classifier"), help="where the SavedModel goes")
    return parser.parse_args()


def read_splits(arguments: argparse.Namespace) -> tuple[list[Example], list[Example]]:
    data, test = arguments.data, arguments.test
    if data.is_dir():
        data, test = data / "train.csv", test or data / "test.csv"
    files = [read_examples(path, arguments) for path in (data, test) if path]
    classes = spellings([label for examples in files for _, label in examples], arguments.label_case)
    examples, *held_out = ([(text, classes[label]) for text, label in examples] for examples in files)
    if len(examples) < 5 or len({label for _, label in examples}) < 2:
        raise ValueError(f"{data} needs at least five examples and two labels.")
    if test:
        return examples, held_out[0]
    random.Random(0).shuffle(examples)
    return examples[len(examples) // 5 :], examples[: len(examples) // 5]


def train_and_export(train: list[Example], test: list[Example], arguments: argparse.Namespace) -> None:
    # Imported late, so that a mistake in the data is reported at once.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    import keras
    import tensorflow as tf

    import tensorpiece as tp

    keras.utils.set_random_seed(0)
    names = sorted({label for _, label in train + test})

    def batches(examples: list[Example]) -> tf.data.Dataset:
        columns = [text for text, _ in examples], [names.index(label) for _, label in examples]
        return tp.batch(tf.data.Dataset.from_tensor_slices(columns), 32, group_by_length=True, seed=0)

    text = keras.Input((), dtype="string", name="text")
    pretrained = tp.BertEncoder.from_pretrained(arguments.model, max_length=128)
    encoded = tp.BertEncoder(pretrained.tokenizer, pretrained.backbone, pooler=False)(text)
    pooled = keras.layers.GlobalAveragePooling1D()(encoded["last_hidden_state"], mask=encoded["attention_mask"])
    model = keras.Model(text, keras.layers.Dense(len(names), activation="softmax")(pooled))

    training = batches(train)
    epochs = arguments.epochs or max(4, 60 // len(training))
    learning_rate = keras.optimizers.schedules.CosineDecay(7e-4, epochs * len(training))
    model.compile(keras.optimizers.Adam(learning_rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(training, epochs=epochs, shuffle=False, verbose=1 if sys.stdout.isatty() else 2)
    print(f"\nTest accuracy: {model.evaluate(batches(test), verbose=0)[1]:.1%} on {len(test)} examples")

    model.export(arguments.output, verbose=False)
    (arguments.output / "labels.txt").write_text("\n".join(names) + "\n", encoding="utf-8")
    reloaded = tf.saved_model.load(arguments.output)
    print(f"Exported to {arguments.output}. The reloaded model, on raw strings:")
    samples = [text for text, _ in test[:: max(len(test) // 5, 1)][:5]]
    for sample, scores in zip(samples, reloaded.serve(tf.constant(samples)).numpy(), strict=True):
        print(f"  {sample!r} -> {names[scores.argmax()]} ({scores.max():.0%})")


def main() -> int:
    arguments = parse_arguments()
    try:
        train, test = read_splits(arguments)
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    train_and_export(train, test, arguments)
    return 0


if __name__ == "__main__":
    sys.exit(main())
