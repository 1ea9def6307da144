"""The share of padding in three ways to batch."""

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import tensorflow as tf
from timing import print_table

import tensorpiece as tp

MODEL = corpora.SMALL_BERT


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
        rows.append({"Batches of 32": way, "Padding": f"{padding:.1%}"})
    print_table(f"{len(texts):,} queries on {corpora.machine()}", rows)


if __name__ == "__main__":
    main()
