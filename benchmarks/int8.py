"""What int8 costs in quality, on XQuAD and Banking77."""

import json
from pathlib import Path

import corpora  # First, as it quiets the libraries' start-up notices.

# isort: split
from timing import print_table

import tensorpiece as tp


def questions(folder: Path, language: str) -> list[str]:
    articles = json.loads((folder / f"xquad/xquad.{language}.json").read_text(encoding="utf-8"))["data"]
    return [qa["question"] for article in articles for part in article["paragraphs"] for qa in part["qas"]]


def int8_costs(folder: Path) -> list[dict[str, str]]:
    data = corpora.load(folder)
    texts = data.test_queries[::10] + data.paragraphs[::4]
    embedder = tp.TextEmbedder.from_pretrained(corpora.MINILM)
    vectors = embedder.infer(texts)["embedding"]
    embedder.quantize("int8")
    cosines = (vectors * embedder.infer(texts)["embedding"]).sum(1)
    rows = [
        {"Data": f"MiniLM, {len(texts)} texts", "Result": f"Cosine {cosines.mean():.4f}, least {cosines.min():.4f}"}
    ]

    english = [f"translate English to German: {question}" for question in questions(folder, "en")]
    translations = list(zip(english, questions(folder, "de"), strict=True))[::10]
    for name, examples in ((corpora.T5, translations), (corpora.SMOLLM, data.paragraphs[::15])):
        model = tp.TextGenerator.from_pretrained(name)
        model.compile()
        before = model.evaluate(examples, batch_size=4, verbose=0)[0]
        model.quantize("int8")
        after = model.evaluate(examples, batch_size=4, verbose=0)[0]
        rows.append({"Data": f"{name}, {len(examples)} examples", "Result": f"Loss {before:.3f} to {after:.3f}"})
    return rows


if __name__ == "__main__":
    parser = corpora.argument_parser(__doc__)
    folder = parser.parse_args().data
    if folder is None:
        parser.error("these figures need the public data: see docs/performance.md")
    print_table(corpora.machine(), int8_costs(folder))
