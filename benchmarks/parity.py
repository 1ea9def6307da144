"""Counts the texts on which tensorpiece and the reference differ. Exits with 1 if any but a Unigram one does."""

import sys
from typing import Any

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import transformers
from timing import print_table

import tensorpiece as tp

WORDPIECE = [
    corpora.BERT,
    "google-bert/bert-base-cased",
    corpora.MULTILINGUAL,
    "distilbert/distilbert-base-uncased",
    corpora.MINILM,
    "sentence-transformers/all-mpnet-base-v2",
    "dslim/bert-base-NER",
]
BPE = [
    corpora.GPT2,
    "FacebookAI/roberta-base",
    "facebook/bart-large-cnn",
    "answerdotai/ModernBERT-base",
    corpora.SMOLLM,
]
UNIGRAM = [
    "albert/albert-base-v2",
    corpora.T5,
    "google/flan-t5-small",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
SPANS = {"return_offsets_mapping": True, "return_token_type_ids": True}
WINDOWS = {"max_length": 384, "stride": 64, "truncation": "only_second", "return_overflowing_tokens": True}


def count_differences(ours: tp.Tokenizer, reference: Any, columns: list[list[Any]], **options: Any) -> int:
    """The examples that differ in any output: word and sequence ids too with offsets, or else the decoded text."""
    options = {"padding": False, "truncation": False} | options
    extras = ["word_ids", "sequence_ids"] if options.get("return_offsets_mapping") else []
    different = 0
    for start in range(0, len(columns[0]), 1000):
        batch = [column[start : start + 1000] for column in columns]
        encoding = reference(*batch, **options)
        wanted = dict(encoding)
        rows = range(len(encoding["input_ids"]))
        for name in extras:
            wanted[name] = [[-1 if n is None else n for n in getattr(encoding, name)(row)] for row in rows]
            wanted["offset_mapping"] = [list(map(list, row)) for row in encoding["offset_mapping"]]
        if not extras:
            wanted["text"] = [text.encode() for text in reference.decode(encoding["input_ids"])]
        outputs = ours(*batch, **options, **{f"return_{name}": True for name in extras})
        if not extras:
            outputs["text"] = ours.decode(outputs["input_ids"])
        got = {name: v.numpy().tolist() if v.shape.rank == 1 else v.to_list() for name, v in outputs.items()}
        pairs = zip(by_example(got, len(batch[0])), by_example(wanted, len(batch[0])), strict=True)
        different += sum(left != right for left, right in pairs)
    return different


def by_example(outputs: dict[str, list[Any]], count: int) -> list[list[Any]]:
    examples: list[list[Any]] = [[] for _ in range(count)]
    for row, example in enumerate(outputs.get("overflow_to_sample_mapping", range(count))):
        examples[example].append({name: values[row] for name, values in outputs.items()})
    return examples


def main() -> int:
    parser = corpora.argument_parser(__doc__)
    parser.add_argument("--models", nargs="+", default=[*WORDPIECE, *BPE, corpora.mistral(), *UNIGRAM])
    arguments = parser.parse_args()
    data = corpora.load(arguments.data)
    texts = data.multilingual + data.queries + data.test_queries + [" ".join(words) for words in data.sentences]
    characters = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    blocks = [" ".join(f"{char} a{char}b" for char in characters[i : i + 64]) for i in range(0, len(characters), 64)]
    # A byte can be a token, and a window must have room beside its question.
    fitting = [pair for pair in data.question_pairs if len(pair[0].encode()) < 300]
    pairs = [list(column) for column in zip(*fitting, strict=True)]
    checks = {
        f"Ids and decoding, {len(texts):,} texts": ([texts], {}),
        "With offsets and word ids": ([texts], SPANS),
        f"Windows, {len(pairs[0]):,} pairs": (pairs, SPANS | WINDOWS),
        f"Split into words, {len(data.sentences):,}": ([data.sentences], SPANS | {"is_split_into_words": True}),
        "Every code point, in blocks of 64": ([blocks], {}),
        "The same with offsets": ([blocks], SPANS),
    }
    rows = []
    failed = False
    for name in arguments.models:
        both = tp.Tokenizer.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
        counts = {}
        for check, (columns, options) in checks.items():
            counts[check] = count_differences(*both, columns, **options)
            print(f"{name}: {check}: {counts[check]}", file=sys.stderr)
        failed |= any(counts.values()) and name not in UNIGRAM
        rows.append({"Checkpoint": name} | counts)
    print_table("Examples that differ from the reference", rows)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
