"""How well the task models do on XQuAD, WNUT 2017 and Banking77, and what int8 costs them."""

import json
import math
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


def questions(folder: Path) -> list[tuple[str, str, str]]:
    """Each question with its paragraph and its answer."""
    paragraphs = [paragraph for article in corpora.xquad_articles(folder) for paragraph in article]
    return [(qa["question"], part["context"], qa["answers"][0]["text"]) for part in paragraphs for qa in part["qas"]]


def xquad(folder: Path, python: Path | None) -> list[Row]:
    asked, contexts, right = map(list, zip(*questions(folder), strict=True))
    pairs = list(zip(asked, contexts, strict=True))
    model = tp.QuestionAnswerer.from_pretrained(ANSWERER)
    ours = model.infer(asked, contexts)["answer"].tolist()
    rows = [{"Data": f"XQuAD, {len(pairs):,} questions", "Result": squad_scores(ours, right)}]
    model.quantize("int8")
    rows.append({"Data": "The same in int8", "Result": squad_scores(model.infer(asked, contexts)["answer"], right)})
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
    found = []
    start = 0
    for word, tag in zip(words, tags, strict=True):
        if tag.startswith("I-") and found and found[-1][::2] == (tag[2:], start - 1):
            found[-1] = (*found[-1][:2], start + len(word))
        elif tag != "O":
            found.append((tag[2:], start, start + len(word)))
        start += len(word) + 1
    return found


def found_entities(model: tp.TokenClassifier, texts: list[str]) -> set[tuple[int, str, int, int]]:
    """The text's number, and the entity's kind, start and end."""
    found = model.infer(texts)
    return {
        (row, *(found[name][row, number] for name in ("label", "start", "end")))
        for row, count in enumerate(found["count"])
        for number in range(count)
    }


def fine_tune(model: keras.Model, x: list, y: list, epochs: int, rate: float) -> str:
    """The demo's recipe."""
    steps = epochs * math.ceil(len(x) / 32)
    model.compile(tp.create_optimizer(rate, steps, steps // 10, adam_global_clipnorm=1.0)[0])
    start = time.perf_counter()
    model.fit(x, y, epochs=epochs, verbose=0)
    return f"after {epochs} epochs in {time.perf_counter() - start:.0f} s"


def wnut(folder: Path, python: Path | None) -> list[Row]:
    (words, tags), test = (tagged_sentences(folder / f"wnut17/{name}.conll") for name in ("train", "dev"))
    model = tp.TokenClassifier.from_pretrained(corpora.MINILM, labels=sorted({tag for row in tags for tag in row}))
    trained = fine_tune(model, words, tags, 3, 2e-4)
    ours = found_entities(model, [" ".join(row) for row in test[0]])
    right = {(row, *entity) for row, sentence in enumerate(zip(*test, strict=True)) for entity in entities(*sentence)}
    f1 = 2 * len(ours & right) / (len(ours) + len(right))
    return [{"Data": f"WNUT 2017, {len(test[0]):,} sentences", "Result": f"Entity F1 {f1:.1%} {trained}"}]


def banking(folder: Path, python: Path | None) -> list[Row]:
    (texts, labels), test = (corpora.columns(folder / f"banking77/{name}.csv") for name in ("train", "test"))
    model = tp.TextClassifier.from_pretrained(corpora.MINILM, labels=sorted(set(labels)))
    trained = fine_tune(model, texts, labels, 3, 3e-4)
    accuracy = np.mean(model.infer(test[0])["label"] == test[1])
    model.quantize("int8")
    return [
        {"Data": f"Banking77, {len(test[0]):,} queries", "Result": f"Accuracy {accuracy:.1%} {trained}"},
        {"Data": "The same in int8", "Result": f"Accuracy {np.mean(model.infer(test[0])['label'] == test[1]):.1%}"},
    ]


def long_documents(folder: Path, python: Path | None) -> list[Row]:
    """Of the entities that are found paragraph by paragraph, the share that is found in the whole article too."""
    model = tp.TokenClassifier.from_pretrained("dslim/bert-base-NER")
    kept = total = 0
    for article in corpora.xquad_articles(folder):
        paragraphs = [paragraph["context"] for paragraph in article]
        origins = np.cumsum([0, *(len(text) + 1 for text in paragraphs)])
        apart = {
            (label, start + origins[row], end + origins[row])
            for row, label, start, end in found_entities(model, paragraphs)
        }
        kept += len(apart & {entity[1:] for entity in found_entities(model, [" ".join(paragraphs)])})
        total += len(apart)
    return [{"Data": f"XQuAD's articles, {total:,} entities", "Result": f"{kept / total:.1%} kept"}]


def question_writing(folder: Path) -> list[tuple[str, str]]:
    """The source is an answer with its sentence or so, and the target is the question."""
    examples = []
    for question, context, answer in questions(folder):
        place = context.index(answer)
        around = context[max(place - 120, 0) : place + len(answer) + 120]
        examples.append((f"ask for: {answer} context: {around}", question))
    return examples


def questions_from_answers(folder: Path, python: Path | None) -> list[Row]:
    """One epoch on the first articles, in one order, and the loss and word F1 on the last ones."""
    examples = question_writing(folder)
    train = examples[:960]
    test = examples[-192:]
    train = [train[number] for number in np.random.default_rng(0).permutation(len(train))]
    sources, targets = map(list, zip(*test, strict=True))
    model = tp.TextGenerator.from_pretrained(corpora.T5)
    model.compile(keras.optimizers.Adam(3e-4, epsilon=1e-8))
    before = model.evaluate(test, batch_size=16, verbose=0)[0]
    start = time.perf_counter()
    model.fit(train, batch_size=16, shuffle=False, verbose=0)
    seconds = time.perf_counter() - start
    after = model.evaluate(test, batch_size=16, verbose=0)[0]
    results = {"tensorpiece": [before, after, seconds, model.infer(sources, max_new_tokens=32)["text"].tolist()]}
    if python:
        command = [python, Path(__file__).with_name("fine_tune_on_pytorch.py"), corpora.T5]
        results["PyTorch"] = json.loads(subprocess.check_output(command, input=json.dumps([train, test]), text=True))
    return [
        {"Data": name, "Result": f"Loss {before:.2f} to {after:.2f} in {seconds:.0f} s. {squad_scores(texts, targets)}"}
        for name, (before, after, seconds, texts) in results.items()
    ]


def int8_costs(folder: Path, python: Path | None) -> list[Row]:
    data = corpora.load(folder)
    texts = data.test_queries[::10] + data.paragraphs[::4]
    embedder = tp.TextEmbedder.from_pretrained(corpora.MINILM)
    vectors = embedder.infer(texts)["embedding"]
    embedder.quantize("int8")
    cosines = (vectors * embedder.infer(texts)["embedding"]).sum(1)
    rows = [
        {"Data": f"MiniLM, {len(texts)} texts", "Result": f"Cosine {cosines.mean():.4f}, least {cosines.min():.4f}"}
    ]

    german = json.loads((folder / "xquad/xquad.de.json").read_text(encoding="utf-8"))["data"]
    german = [qa["question"] for article in german for part in article["paragraphs"] for qa in part["qas"]]
    english = [f"translate English to German: {question}" for question, _, _ in questions(folder)]
    translations = list(zip(english, german, strict=True))[::10]
    for name, examples in ((corpora.T5, translations), (corpora.SMOLLM, data.paragraphs[::15])):
        model = tp.TextGenerator.from_pretrained(name)
        model.compile()
        before = model.evaluate(examples, batch_size=4, verbose=0)[0]
        model.quantize("int8")
        after = model.evaluate(examples, batch_size=4, verbose=0)[0]
        rows.append({"Data": f"{name}, {len(examples)} examples", "Result": f"Loss {before:.3f} to {after:.3f}"})
    return rows


def main() -> None:
    measures = (xquad, wnut, banking, long_documents, questions_from_answers, int8_costs)
    parts = {part.__name__: part for part in measures}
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
