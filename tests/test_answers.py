"""The task models' answers: against PyTorch on real checkpoints, and on texts that are hard to read."""

import json

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from pytorch import tiny
from recorded import FACTS, NUMBERS, checkpoint, write_checkpoint
from support import MINILM, MODERN, NER, ROBERTA, TINY, XLMR, plain, tokenizer

import tensorpiece as tp
from tensorpiece.tasks.reading import Reading

SENTIMENT, RERANKER = (
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
)
SQUAD = "distilbert/distilbert-base-cased-distilled-squad"
TEXTS, ANSWERS = FACTS["texts"], FACTS["answers"]
FILLER = "It rained all day and nothing else happened. "


def close(actual, wanted):
    np.testing.assert_allclose(actual, wanted, atol=1e-4)


def test_classifier():
    answers = tp.TextClassifier.from_pretrained(SENTIMENT).infer(TEXTS)
    assert answers["label"].tolist() == [row["label"] for row in ANSWERS[SENTIMENT]]
    close(answers["score"], [row["score"] for row in ANSWERS[SENTIMENT]])
    close(tp.TextClassifier.from_pretrained(RERANKER).infer(FACTS["questions"][0], TEXTS)["logits"], ANSWERS[RERANKER])


def test_embedder():
    close(
        tp.TextEmbedder.from_pretrained(MINILM).infer([*TEXTS, FACTS["long_text"] * 2])["embedding"][:, ::8],
        ANSWERS[MINILM],
    )


def test_every_pooling_with_a_dense_layer_and_prompts(tmp_path):
    write_checkpoint(tmp_path)
    for name, content in FACTS["sentence_files"].items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))
    weights = {"linear.weight": tiny.weight("w", (5, 48)) / 4, "linear.bias": np.ones(5, "f") / 4}
    safetensors.numpy.save_file(weights, tmp_path / "2_Dense" / "model.safetensors")
    model = tp.TextEmbedder.from_pretrained(tmp_path, padding_side="left")
    close(model.infer(tiny.TEXTS, prompt_name="passage")["embedding"], NUMBERS["sentences/passage"])
    model.save_pretrained(tmp_path / "again")
    close(tp.TextEmbedder.from_pretrained(tmp_path / "again")(tiny.TEXTS), NUMBERS["sentences/query"])
    with pytest.raises(ValueError, match="no prompt named 'doc'"):
        model.infer("a", prompt_name="doc")
    (tmp_path / "modules.json").write_text(
        json.dumps(FACTS["sentence_files"]["modules.json"]).replace('Normalize"', 'LSTM"')
    )
    with pytest.raises(ValueError, match="LSTM"):
        tp.TextEmbedder.from_pretrained(tmp_path)


def test_entities():
    model = tp.TokenClassifier.from_pretrained(NER, max_length=48)
    answers = model.infer(TEXTS)
    for row, wanted in enumerate(ANSWERS[NER]):
        ours = {name: values[row, : answers["count"][row]] for name, values in answers.items() if name != "count"}
        for name, theirs in (("label", "entity_group"), ("start", "start"), ("end", "end")):
            assert ours[name].tolist() == [entity[theirs] for entity in wanted]
        assert ours["text"].tolist() == [TEXTS[row][entity["start"] : entity["end"]] for entity in wanted]
        close(ours["score"], [entity["score"] for entity in wanted])
    long = model.infer("é🦊 " + "He said that Charles Babbage was there too. " * 30)
    assert long["text"].tolist() == ["Charles Babbage"] * 30
    assert long["start"].tolist() == [16 + 44 * number for number in range(30)]


def test_answers():
    model = tp.QuestionAnswerer.from_pretrained(SQUAD, max_length=96)
    answers = model.infer(FACTS["questions"], TEXTS[0])
    for name in ("answer", "start", "end"):
        assert answers[name].tolist() == [row[name] for row in ANSWERS[SQUAD]]
    contexts = [FILLER * 30 + "The café is owned by Zbigniew. " + FILLER * 9, "", " \n", "It is owned by Zbigniew."]
    answers = model.infer(["Who owns the café?"] * 3 + ["Who owns it? " * 99], contexts)
    assert answers["answer"].tolist() == ["Zbigniew", "", "", "Zbigniew"]
    assert (answers["start"].tolist(), answers["score"][1]) == ([len(FILLER) * 30 + 21, 0, 0, 15], 0)


@pytest.mark.parametrize(("name", "mask"), [(TINY, "[MASK]"), (ROBERTA, "<mask>")])
def test_masks(name, mask):
    texts = [
        f"Paris is the {mask} of {mask}.",
        "No mask",
        FILLER * 9 + f"It rained all {mask} and nothing else happened. ",
    ]
    answers = tp.MaskedLM.from_pretrained(name, max_length=48).infer(texts)
    assert answers["token_id"][:2].tolist() == [[guess["token"] for guess in ANSWERS[name]], [-1] * 5]
    assert answers["token"][:2].tolist() == [[guess["token_str"] for guess in ANSWERS[name]], [""] * 5]
    close(answers["score"][:2], [[guess["score"] for guess in ANSWERS[name]], [0] * 5])
    assert {"day", "night"} & {token.strip() for token in answers["token"][2]}


@pytest.mark.parametrize(
    ("name", "text", "word"),
    [
        (XLMR, "私は大阪に住む", "大阪"),
        (XLMR, "in  Ouagadougou now", "Ouagadougou"),
        (MODERN, "in\n Ouagadougou, 大阪", "Ouagadougou"),
    ],
)
def test_words_have_no_spaces_and_are_no_sentences(name, text, word):
    reading = Reading(tokenizer(name), tf.constant(["x", text]))
    starts, ends = (bounds[~reading.is_blank] for bounds in reading.word_bounds())
    assert word.encode() in plain(reading.text(starts, ends))


def test_a_word_has_the_tag_of_its_first_piece():
    model = tp.TokenClassifier.from_pretrained(checkpoint("bert", "TokenClassification"))
    # `a` is B-X, `b` is I-X, and any later piece would begin an entity.
    model._outputs = lambda tokens: (
        9 * tf.one_hot(tf.gather([0] * 5 + [1, 2] + [0] * 24 + [1] * 28, tokens["input_ids"]), 3)
    )
    assert model.infer("ac bc a c cc b")["text"].tolist() == ["ac bc", "a", "b"]
