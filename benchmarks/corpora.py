"""The benchmarks' texts: a folder with banking77/, xquad/ and wnut17/, or a small bundled sample."""

import argparse
import csv
import json
import os
import platform
import random
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")

BERT = "google-bert/bert-base-uncased"
GPT2 = "openai-community/gpt2"
T5 = "google-t5/t5-small"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_HERE = Path(__file__).parent


@dataclass
class Corpora:
    queries: list[str]
    labels: list[str]
    test_queries: list[str]
    test_labels: list[str]
    paragraphs: list[str]  # English.
    multilingual: list[str]
    question_pairs: list[tuple[str, str]]
    sentences: list[list[str]]  # Split into words.

    def documents(self, count: int, size: int) -> list[str]:
        """English texts of `size` bytes, each starting at another paragraph."""
        paragraphs = self.paragraphs * (1 + count + size // len(" ".join(self.paragraphs)))
        joined = (" ".join(paragraphs[start : start + size // 100 + 1]) for start in range(count))
        return [text.encode()[:size].decode(errors="ignore") for text in joined]


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", nargs="?", type=Path, help="a folder with banking77/, xquad/ and wnut17/")
    return parser


def run_parts(description: str | None, *parts: Callable[[Corpora], None]) -> None:
    """The command line of a benchmark whose parts take only the data."""
    by_name = {part.__name__: part for part in parts}
    parser = argument_parser(description)
    parser.add_argument("--only", nargs="+", choices=by_name, default=by_name)
    arguments = parser.parse_args()
    data = load(arguments.data)
    print(machine())
    for name in arguments.only:
        by_name[name](data)


def machine() -> str:
    import tensorflow as tf

    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    return f"{os.cpu_count()} cores of {processor[0]}, Python {platform.python_version()}, TF {tf.__version__}"


def mistral() -> str:
    """A folder with Mistral's first tokenizer, from the package that the Makefile unpacks."""
    folder = _HERE.parent / "build" / "mistral"
    folder.mkdir(parents=True, exist_ok=True)
    model = Path(sys.prefix, "mistral-common/mistral_common/data/tokenizer.model.v1")
    shutil.copyfile(model, folder / "tokenizer.model")
    config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return str(folder)


def load(folder: Path | None) -> Corpora:
    return _sample() if folder is None else _public(folder)


def columns(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [list(column) for column in zip(*list(csv.reader(file))[1:], strict=True)]


def _public(folder: Path) -> Corpora:
    english = []
    multilingual = []
    pairs = []
    for path in sorted(folder.glob("xquad/xquad.*.json")):
        for article in json.loads(path.read_text(encoding="utf-8"))["data"]:
            for paragraph in article["paragraphs"]:
                questions = [question["question"] for question in paragraph["qas"]]
                multilingual += [paragraph["context"], *questions]
                pairs += [(question, paragraph["context"]) for question in questions]
                if path.name == "xquad.en.json":
                    english.append(paragraph["context"])
    sentences: list[list[str]] = [[]]
    for path in sorted(folder.glob("wnut17/*.conll")):
        for line in [*path.read_text(encoding="utf-8").split("\n"), ""]:
            if line.strip():
                sentences[-1].append(line.split("\t")[0])
            elif sentences[-1]:
                sentences.append([])
    queries, labels = columns(folder / "banking77/train.csv")
    test_queries, test_labels = columns(folder / "banking77/test.csv")
    return Corpora(queries, labels, test_queries, test_labels, english, multilingual, pairs, sentences[:-1])


def _sample() -> Corpora:
    """Invented, model-written texts, recombined to the sizes of the public data."""
    choose = random.Random(0)
    queries, labels = columns(_HERE.parent / "examples/support_requests.csv")
    sentences = json.loads((_HERE / "sample_texts.json").read_text(encoding="utf-8")).values()
    paragraphs = [". ".join(choose.sample(queries, 18)) for _ in range(240)]
    multilingual = [" ".join([text] * choose.choice([1, 1, 1, 1, 7])) for text in sentences for _ in range(100)]
    pairs = [(choose.choice(queries), text) for text in multilingual]
    return Corpora(
        queries, labels, queries, labels, paragraphs, multilingual, pairs, [text.split() for text in queries]
    )
