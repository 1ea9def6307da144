"""How well the task models do: answers on English XQuAD, entities on WNUT 2017, and intents on Banking77."""

import json
import re
import string
import subprocess
import time
from collections import Counter
from pathlib import Path

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
import keras
import numpy as np
from timing import print_table

import tensorpiece as tp

ANSWERER = "distilbert/distilbert-base-cased-distilled-squad"
Row = dict[str, str]


def answer_words(answer: str) -> list[str]:
    """As SQuAD compares answers: without case, punctuation or articles."""
    return re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(dict.fromkeys(map(ord, string.punctuation)))).split()


def squad_scores(given: list[str], right: list[str]) -> str:
    pairs = [(answer_words(ours), answer_words(theirs)) for ours, theirs in zip(given, right, strict=True)]
    overlap = [2 * (Counter(a) & Counter(b)).total() / max(len(a) + len(b), 1) for a, b in pairs]
    return f"F1 {np.mean(overlap):.2%}, exact match {np.mean([a == b for a, b in pairs]):.2%}"


def xquad(folder: Path, python: Path | None) -> list[Row]:
    articles = json.loads((folder / "xquad/xquad.en.json").read_text(encoding="utf-8"))["data"]
    examples = [(qa, part["context"]) for article in articles for part in article["paragraphs"] for qa in part["qas"]]
    pairs, right = (
        [(qa["question"], context) for qa, context in examples],
        [qa["answers"][0]["text"] for qa, _ in examples],
    )
    ours = tp.QuestionAnswerer.from_pretrained(ANSWERER).infer(*map(list, zip(*pairs, strict=True)))["answer"].tolist()
    rows = [{"Data": f"XQuAD, {len(pairs):,} questions", "Result": squad_scores(ours, right)}]
    if python:
        command = [python, Path(__file__).parents[1] / "tests/pytorch/answers.py", ANSWERER]
        theirs = json.loads(subprocess.check_output(command, input=json.dumps(pairs), text=True))
        differing = sum(a != b for a, b in zip(ours, theirs, strict=True))
        rows.append({"Data": "The same on PyTorch", "Result": f"{squad_scores(theirs, right)}. {differing} differ"})
    return rows


def tagged_sentences(path: Path) -> tuple[list[list[str]], list[list[str]]]:
    blocks = re.split(r"\n\s*\n", path.read_text(encoding="utf-8").strip())
    lines = [[line.split("\t") for line in block.split("\n")] for block in blocks]
    return [[cells[0] for cells in block] for block in lines], [[cells[-1] for cells in block] for block in lines]


def entities(words: list[str], tags: list[str]) -> list[tuple[str, int, int]]:
    """Kind, start and end in the words joined by spaces."""
    found, start = [], 0
    for word, tag in zip(words, tags, strict=True):
        if tag.startswith("I-") and found and found[-1][::2] == (tag[2:], start - 1):
            found[-1] = (*found[-1][:2], start + len(word))
        elif tag != "O":
            found.append((tag[2:], start, start + len(word)))
        start += len(word) + 1
    return found


def fine_tune(model: keras.Model, x: list, y: list, epochs: int, rate: float) -> str:
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(rate, epochs * len(x) // 32)))
    start = time.perf_counter()
    model.fit(x, y, epochs=epochs, verbose=0)
    return f"after {epochs} epochs in {time.perf_counter() - start:.0f} s"


def wnut(folder: Path, python: Path | None) -> list[Row]:
    (words, tags), test = (tagged_sentences(folder / f"wnut17/{name}.conll") for name in ("train", "dev"))
    model = tp.TokenClassifier.from_pretrained(corpora.MINILM, labels=sorted({tag for row in tags for tag in row}))
    trained = fine_tune(model, words, tags, 3, 2e-4)
    found = model.infer([" ".join(row) for row in test[0]])
    ours = {
        (row, *(found[name][row, number] for name in ("label", "start", "end")))
        for row, count in enumerate(found["count"])
        for number in range(count)
    }
    right = {(row, *entity) for row, sentence in enumerate(zip(*test, strict=True)) for entity in entities(*sentence)}
    f1 = 2 * len(ours & right) / (len(ours) + len(right))
    return [{"Data": f"WNUT 2017, {len(test[0]):,} sentences", "Result": f"Entity F1 {f1:.1%} {trained}"}]


def banking(folder: Path, python: Path | None) -> list[Row]:
    (texts, labels), test = (corpora.columns(folder / f"banking77/{name}.csv") for name in ("train", "test"))
    model = tp.TextClassifier.from_pretrained(corpora.SMALL_BERT, labels=sorted(set(labels)))
    trained = fine_tune(model, texts, labels, 6, 7e-4)
    accuracy = np.mean(model.infer(test[0])["label"] == test[1])
    return [{"Data": f"Banking77, {len(test[0]):,} queries", "Result": f"Accuracy {accuracy:.1%} {trained}"}]


def main() -> None:
    parts = {part.__name__: part for part in (xquad, wnut, banking)}
    parser = corpora.argument_parser(__doc__)
    parser.add_argument("--peers-python", type=Path, help="a Python that has PyTorch and transformers")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("these figures need the public data: see docs/performance.md")
    keras.utils.set_random_seed(0)
    for name in arguments.only:
        print_table(corpora.machine(), parts[name](arguments.data, arguments.peers_python))


if __name__ == "__main__":
    main()
