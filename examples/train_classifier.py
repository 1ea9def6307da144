"""Fine-tunes MiniLM on raw strings, exports it, reloads it and prints predictions.

With no arguments it uses support_requests.csv: 120 invented requests, model-written and model-labelled.
"""

import argparse
import math
import random
import sys
import warnings
from pathlib import Path

from labelled_csv import Example, add_arguments, read_examples, spellings


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    bundled = Path(__file__).with_name("support_requests.csv")
    about_data = "a CSV file with a header row, or a folder with train.csv and test.csv"
    parser.add_argument("data", nargs="?", type=Path, default=bundled, help=about_data)
    parser.add_argument("--test", type=Path, help="a CSV file to test on (default: a fifth of the data)")
    add_arguments(parser)
    # A classifier reads the state of [CLS] alone, and two layers are too few to gather a text there.
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, help="default: 3, or enough for 60 steps")
    parser.add_argument("--learning-rate", type=float, default=3e-4, help="the peak. Larger models need about 5e-5")
    parser.add_argument("--output", type=Path, default=Path("build/classifier"), help="where the SavedModel goes")
    return parser.parse_args()


def read_splits(arguments: argparse.Namespace) -> tuple[list[Example], list[Example]]:
    data = arguments.data
    test = arguments.test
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
    print(f"Loading TensorFlow and {arguments.model} ...", flush=True)
    # Imported late, so that a mistake in the data is reported at once.
    from tensorpiece_cli.quiet import quiet_libraries

    quiet_libraries()
    import keras
    import tensorflow as tf

    import tensorpiece as tp

    keras.utils.set_random_seed(0)
    warnings.filterwarnings("ignore", ".*head is new")
    names = sorted({label for _, label in train + test})
    model = tp.TextClassifier.from_pretrained(arguments.model, labels=names, max_length=128)

    steps = math.ceil(len(train) / 32)
    epochs = arguments.epochs or max(3, 60 // steps)
    print(f"Training on {len(train):,} examples of {len(names)} labels, for {epochs} epochs ...", flush=True)
    total = epochs * steps
    optimizer, _ = tp.create_optimizer(arguments.learning_rate, total, total // 10, adam_global_clipnorm=1.0)
    model.compile(optimizer)

    def report(epoch: int, logs: dict[str, float]) -> None:
        if (epoch + 1) % math.ceil(epochs / 6) == 0:
            print(f"  epoch {epoch + 1}: loss {logs['loss']:.3f}, accuracy {logs['accuracy']:.1%}", flush=True)

    model.fit(train, epochs=epochs, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=report)])
    print(f"Test accuracy: {model.evaluate(test, verbose=0)[1]:.1%} on {len(test):,} examples", flush=True)

    model.export(arguments.output)
    (arguments.output / "labels.txt").write_text("\n".join(names) + "\n", encoding="utf-8")
    reloaded = tf.saved_model.load(arguments.output)
    print(f"Exported to {arguments.output}. The reloaded model, on raw strings:")
    samples = [text for text, _ in test[:: max(len(test) // 5, 1)][:5]]
    answers = reloaded.serve(samples)
    for sample, label, score in zip(samples, answers["label"].numpy(), answers["score"].numpy(), strict=True):
        print(f"  {sample!r:.200} -> {label.decode()} ({score:.0%})")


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
