"""The task models' answers: against PyTorch on real checkpoints, and on texts that are hard to read."""

import json

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from pytorch import tiny
from recorded import (
    FACTS,
    NUMBERS,
    SEQUENCE,
    assert_answers_equal,
    checkpoint,
    load,
    nli_checkpoint,
    served,
    write_checkpoint,
)
from support import MINILM, MODERN, NER, ROBERTA, TINY, XLMR, plain, tokenizer

import tensorpiece as tp
from tensorpiece.tasks.tokenized_texts import TokenizedTexts
from tensorpiece.tasks.windows import entity_windows

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SQUAD = "distilbert/distilbert-base-cased-distilled-squad"
TEXTS = FACTS["texts"]
ANSWERS = FACTS["answers"]
FILLER = "It rained all day and nothing else happened. "


def close(actual, wanted):
    np.testing.assert_allclose(actual, wanted, atol=1e-4)


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_answers():
    model = tp.QuestionAnswerer.from_pretrained(SQUAD, max_length=96)
    answers = model.infer(FACTS["questions"], TEXTS[0])
    for name in ("answer", "start", "end"):
        assert answers[name].tolist() == [row[name] for row in ANSWERS[SQUAD]]
    contexts = [FILLER * 30 + "The café is owned by Zbigniew. " + FILLER * 9, "", " \n", "It is owned by Zbigniew."]
    answers = model.infer(["Who owns the café?"] * 3 + ["Who owns it? " * 99], contexts)
    assert answers["answer"].tolist() == ["Zbigniew", "", "", "Zbigniew"]
    assert (answers["start"].tolist(), answers["score"][1]) == ([len(FILLER) * 30 + 21, 0, 0, 15], 0)


@pytest.mark.parametrize(("name", "mask"), [(TINY, "[MASK]"), pytest.param(ROBERTA, "<mask>", marks=pytest.mark.slow)])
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
    assert answers["count"].tolist() == [2, 0, 1]
    assert (answers["token_ids"][:, 0] == answers["token_id"]).all()
    assert (answers["token_ids"][1:, 1] == -1).all()


def test_each_of_several_masks():
    model = load(tp.MaskedLM)
    text = "a [MASK] b c [MASK][MASK]"
    is_mask = model.tokenizer(text)["input_ids"] == model.tokenizer.mask_token_id
    wanted = tf.math.top_k(tf.nn.softmax(model(text)[is_mask]), 5)
    answers = model.infer(text)
    assert answers["token_ids"].tolist() == wanted.indices.numpy().tolist()
    close(answers["scores"], wanted.values)

    # Masks that are a whole window apart each get the window around them.
    part = "b " * 15 + "[MASK] " + "c " * 14
    close(model.infer(part + part.replace("c", "d"))["scores"][1], model.infer(part.replace("c", "d"))["score"])


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "text", "word"),
    [
        (XLMR, "私は大阪に住む", "大阪"),
        (XLMR, "in  Ouagadougou now", "Ouagadougou"),
        (MODERN, "in\n Ouagadougou, 大阪", "Ouagadougou"),
    ],
)
def test_words_have_no_spaces_and_are_no_sentences(name, text, word):
    tokenized = TokenizedTexts(tokenizer(name), tf.constant(["x", text]))
    starts, ends = (bounds[~tokenized.is_blank] for bounds in tokenized.word_bounds())
    assert word.encode() in plain(tokenized.text(starts, ends))


def test_a_word_has_the_tag_of_its_first_piece():
    model = tp.TokenClassifier.from_pretrained(checkpoint("bert", "TokenClassification"))
    # `a` is B-X, `b` is I-X, and any later piece would begin an entity.
    model._outputs = lambda tokens, mode: (
        9 * tf.one_hot(tf.gather([0] * 5 + [1, 2] + [0] * 24 + [1] * 28, tokens["input_ids"]), 3)
    )
    assert model.infer("ac bc a c cc b")["text"].tolist() == ["ac bc", "a", "b"]


def by_letter(model, tags):
    """Makes the tokens `a`, `b` and so on get these tags, and all others the first label."""
    table = [0] * 5 + [model.labels.index(tag) for tag in tags] + [0] * 60
    model._outputs = lambda tokens, mode: 9 * tf.one_hot(tf.gather(table, tokens["input_ids"]), len(model.labels))


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore:.*head is new")
@pytest.mark.parametrize(("end", "single"), ["ES", "LU"])
def test_schemes_that_close_an_entity(end, single, tmp_path):
    tags = ["B-PER", "I-PER", f"{end}-PER", f"{single}-LOC"]
    model = load(tp.TokenClassifier, labels=["O", *tags])
    by_letter(model, tags)
    answers = model.infer("a c d d z a b c c")
    assert answers["text"].tolist() == ["a c", "d", "d", "a b c", "c"]
    assert answers["label"].tolist() == ["PER", "LOC", "LOC", "PER", "PER"]

    words = [["a", "\u200b", "c", "z.z"], ["d"]]
    answers = model.infer(words, is_split_into_words=True)
    assert answers["tags"].tolist() == [["B-PER", "O", f"{end}-PER", "O"], [f"{single}-LOC", "", "", ""]]
    assert model.infer(["d", "z"], is_split_into_words=True)["tags"].tolist() == [f"{single}-LOC", "O"]
    model.export(tmp_path, is_split_into_words=True)
    assert_answers_equal(served(tmp_path, text=[words[0], ["d", "", "", ""]]), answers)
    with pytest.raises(ValueError, match="is_split_into_words=True"):
        model.infer(words)


@pytest.mark.sweep
@pytest.mark.parametrize(("problem", "activation"), [(None, tf.nn.softmax), ("multi_label_classification", tf.sigmoid)])
def test_top_k(problem, activation, tmp_path):
    model = load(tp.TextClassifier, problem_type=problem)
    answers = model.infer(tiny.TEXTS, top_k=2)
    scores = activation(model(tiny.TEXTS)).numpy()
    assert answers["labels"].tolist() == np.array(model.labels)[np.argsort(-scores)[:, :2]].tolist()
    close(answers["scores"], -np.sort(-scores)[:, :2])
    model.export(tmp_path, top_k=2)
    assert_answers_equal(served(tmp_path, text=tiny.TEXTS), answers)
    assert model.infer("a").keys() == {"label", "score", "logits"}


@pytest.mark.slow
def test_a_question_with_no_answer(tmp_path):
    name = "deepset/roberta-base-squad2"
    questions = [*FACTS["questions"], "Who won the match?"]
    model = tp.QuestionAnswerer.from_pretrained(name)
    answers = model.infer(questions, TEXTS[0], handle_impossible_answer=True)
    assert answers["answer"].tolist() == [row["answer"] for row in ANSWERS[name]]
    unanswered = ("What colour is the car?", "Ada lived in London.")
    assert model.infer(*unanswered, handle_impossible_answer=True)["answer"] == ""
    assert model.infer(*unanswered)["answer"] != ""
    model.export(tmp_path, handle_impossible_answer=True)
    assert_answers_equal(served(tmp_path, question=questions, context=TEXTS[:1] * 3), answers)


def test_a_cross_encoders_activation_and_prompt(tmp_path):
    with pytest.warns(UserWarning, match="head is new"):
        load(tp.TextClassifier, labels=1, problem_type="single_label_classification").save_pretrained(tmp_path)
    plain_model = tp.TextClassifier.from_pretrained(tmp_path)
    general = {"model_type": "CrossEncoder", "prompts": {"q": "find "}, "default_prompt_name": "q"}
    general["activation_fn"] = "torch.nn.modules.activation.Tanh"
    (tmp_path / "config_sentence_transformers.json").write_text(json.dumps(general))
    tp.TextClassifier.from_pretrained(tmp_path).save_pretrained(tmp_path / "again")
    model = tp.TextClassifier.from_pretrained(tmp_path / "again")
    np.testing.assert_allclose(model.infer("a", "b")["score"], np.tanh(plain_model("find a", "b")[0]), atol=1e-6)
    with pytest.raises(ValueError, match=r"pairs=True.*pairs=False"):
        model.export(tmp_path / "export")
    assert not (tmp_path / "export").exists()


@pytest.mark.sweep
@pytest.mark.parametrize("family", ["bert", "bart"])
@pytest.mark.parametrize("multi_label", [False, True])
def test_zero_shot(family, multi_label):
    model = tp.ZeroShotClassifier.from_pretrained(
        nli_checkpoint(family), ["cat", "long", "b"], "it is {}.", multi_label
    )
    answers = model.infer(tiny.SOURCES)
    wanted = FACTS["zero_shot"][family][multi_label]
    assert answers["labels"].tolist() == [row["labels"] for row in wanted]
    assert answers["label"].tolist() == [row["labels"][0] for row in wanted]
    close(answers["scores"], [row["scores"] for row in wanted])


def test_zero_shot_needs_an_nli_model():
    with pytest.raises(ValueError, match="'entailment'"):
        tp.ZeroShotClassifier.from_pretrained(checkpoint("bert", SEQUENCE), ["a"])


def test_only_texts_that_are_too_long_get_short_windows():
    """Taggers miss entities at late positions. A text that fits stays whole, as in the pipeline."""
    tokenizer = tp.Tokenizer.from_pretrained("google-bert/bert-base-cased")
    windows = entity_windows(tokenizer, TokenizedTexts(tokenizer, tf.constant(["a " * 510, "a " * 511, "a"])))
    lengths = np.diff(windows.rows.splits) - 2
    assert (lengths[0], lengths[1:-1].max(), lengths[-1]) == (510, 160, 1)
    assert windows.tokens[windows.is_central].numpy().tolist() == list(range(510 + 511 + 1))
