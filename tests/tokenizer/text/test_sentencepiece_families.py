"""The tokenizers of Mistral, Gemma and DeBERTa, and long unbroken runs."""

import base64
import io
import json
import random

import pytest
import sentencepiece
import tensorflow as tf
import tokenizers
import transformers
from support import (
    EVERYTHING,
    GPT2,
    ROOT,
    T5,
    TEXTS,
    XLMR,
    assert_same,
    mistral_file,
    mistral_reference,
    needs_tf_text,
    plain,
    portable,
    reference,
    tokenizer,
)
from transformers.convert_slow_tokenizer import bytes_to_unicode

import tensorpiece as tp
from tensorpiece.tokenizer.probing import all_characters

SAMPLE = [*TEXTS, "a 🦜", "a\n\n b", "   a", "<s>a", " <s> a\t\tb  \u3000c ", "<0x41> XMLHttpRequest/\n12345", "▁a▁ ▁"]
DOCS = [line for page in ("padding.md", "limits.md") for line in (ROOT / "docs" / page).read_text("utf-8").splitlines()]


def trained(folder, name, kind, **settings):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(DOCS + TEXTS[4:9]),
        model_writer=model,
        vocab_size=600,
        hard_vocab_limit=False,
        minloglevel=2,
        **settings,
    )
    (folder / name).write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": kind}))
    return transformers.AutoTokenizer.from_pretrained(folder)


def older_llama(_):
    pipeline = json.loads(mistral_reference().backend_tokenizer.to_str())
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    pipeline["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace]}
    backend = tokenizers.Tokenizer.from_str(json.dumps(pipeline | {"pre_tokenizer": None}))
    return transformers.TokenizersBackend(tokenizer_object=backend)


def tekken(folder):
    """Converted as transformers converts any ranked vocabulary. Its route for Tekken imports mistral-common."""
    stored = json.loads(mistral_file("tekken_240718.json").read_text(encoding="utf-8"))
    size = stored["config"]["default_vocab_size"] - stored["config"]["default_num_special_tokens"]
    ranks = {base64.b64decode(entry["token_bytes"]): entry["rank"] for entry in stored["vocab"][:size]}
    letters = bytes_to_unicode()

    def spelled(token):
        return "".join(letters[byte] for byte in token)

    merges = []
    for token in ranks:
        halves = [(token[:cut], token[cut:]) for cut in range(1, len(token))]
        halves = [(left, right) for left, right in halves if left in ranks and right in ranks]
        merges += sorted(halves, key=lambda pair: (ranks[pair[0]], ranks[pair[1]]))
    vocabulary = {spelled(token): rank for token, rank in ranks.items()}
    merges = [(spelled(left), spelled(right)) for left, right in merges]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, ignore_merges=True))
    split = tokenizers.pre_tokenizers.Split(tokenizers.Regex(stored["config"]["pattern"]), "isolated")
    to_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence([split, to_bytes])
    backend.decoder = tokenizers.decoders.ByteLevel()
    return transformers.TokenizersBackend(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


MAKERS = {
    "mistral": lambda _: mistral_reference(),
    "older llama": older_llama,
    "gemma": lambda folder: trained(
        folder,
        "tokenizer.model",
        "GemmaTokenizer",
        model_type="bpe",
        byte_fallback=True,
        pad_id=3,
        bos_piece="<bos>",
        eos_piece="<eos>",
        user_defined_symbols=["<mask>"],
    ),
    "deberta": lambda folder: trained(
        folder,
        "spm.model",
        "DebertaV2Tokenizer",
        pad_id=0,
        bos_id=1,
        eos_id=2,
        unk_id=3,
        pad_piece="[PAD]",
        bos_piece="[CLS]",
        eos_piece="[SEP]",
        unk_piece="[UNK]",
    ),
    "tekken": tekken,
}


MARKS = {"gemma": [needs_tf_text], "tekken": [needs_tf_text, pytest.mark.slow]}


@pytest.fixture(scope="module", params=[pytest.param(name, marks=MARKS.get(name, [])) for name in MAKERS])
def pair(request, tmp_path_factory):
    oracle = MAKERS[request.param](tmp_path_factory.mktemp("tokenizer"))
    return tp.Tokenizer.from_config(tp.Tokenizer.from_tokenizer(oracle, padding=False).get_config()), oracle


@pytest.mark.sweep
@pytest.mark.sweep(share=1)
def test_everything_is_the_references(pair):
    ours, oracle = pair
    texts = SAMPLE + DOCS
    assert_same(ours, oracle, texts, padding=False, truncation=False, **EVERYTHING)
    choose = random.Random(0)
    rows = oracle(texts)["input_ids"] + [choose.choices(range(min(len(oracle), 1400)), k=6) for _ in range(300)]
    for skips in (False, True):
        assert [text.decode() for text in plain(ours.decode(rows, skips))] == oracle.batch_decode(
            rows, skip_special_tokens=skips
        )


@pytest.mark.sweep
@pytest.mark.parametrize("side", ["left", "right"])
def test_long_texts_are_cut_exactly(pair, side):
    choose = random.Random(0)
    texts = [" ".join(choose.choices(SAMPLE + DOCS, k=200)) for _ in range(12)]
    assert_same(*pair, texts, padding=False, max_length=16, truncation_side=side)


@pytest.mark.slow
def test_every_code_point(pair):
    characters = all_characters()
    texts = ["a" + " A".join(characters[start : start + 64]) for start in range(0, len(characters), 64)]
    assert_same(*pair, texts, padding=False, truncation=False)


@pytest.mark.sweep
@pytest.mark.parametrize("settings", [{}, {"split_by_punct": True, "do_lower_case": True, "add_prefix_space": False}])
@pytest.mark.parametrize("has_charsmap", [True, False])
def test_deberta_without_tf_text(settings, has_charsmap, tmp_path):
    oracle = MAKERS["deberta"](tmp_path)
    if has_charsmap:
        oracle = transformers.AutoTokenizer.from_pretrained(tmp_path, **settings)
    else:
        pieces = json.loads(oracle.backend_tokenizer.to_str())["model"]["vocab"]
        oracle = transformers.DebertaV2Tokenizer(vocab=list(map(tuple, pieces)), **settings)
    ours = portable(tp.Tokenizer.from_tokenizer(oracle))
    assert_same(ours, oracle, SAMPLE + DOCS, padding=False, truncation=False, **EVERYTHING)


def test_mistrals_cases():
    ours = tp.Tokenizer.from_pretrained(mistral_reference().name_or_path, padding=False)
    wanted = [[1, 264, 28705, 243, 162, 169, 159], [1, 264, 13, 13, 287], [1, 259, 264], [1, 1, 28708]]
    assert plain(ours(["a 🦜", "a\n\n b", "   a", "<s>a"])["input_ids"]) == wanted
    assert ours.decode([264, 243, 162]).numpy().decode() == "a\ufffd\ufffd"
    # Truncation skips the rest of a text, or this run would be refused.
    assert ours("word " * 999 + "a" * 2**21, max_length=8)["input_ids"].shape == (8,)


def runs(size):
    choose = random.Random(0)
    japanese = "".join(
        choose.choices(["日本語", "の", "テキスト", "東京", "です", "。", "して", "いる", "大学"], k=size // 7)
    )
    return [japanese, TEXTS[8] * (size // len(TEXTS[8].encode())), "".join(choose.choices("ACGT", k=size))]


@pytest.mark.sweep
@needs_tf_text
@pytest.mark.parametrize("name", [T5, GPT2, pytest.param(XLMR, marks=pytest.mark.slow)])
@pytest.mark.sweep(share=1)
def test_long_runs_of_real_text(name):
    assert_same(tokenizer(name), reference(name), ["short", *runs(200_000)], padding=False, truncation=False)


@needs_tf_text
@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [(T5, 2**21), (GPT2, 2**20)])
def test_the_longest_runs(name, size):
    run = runs(size)[2]
    assert_same(tokenizer(name), reference(name), [run], padding=False, truncation=False)
    for text in (run * 2, " ".join(run[start:] for start in range(5))):
        with pytest.raises(tf.errors.InvalidArgumentError, match="max_word_bytes"):
            tokenizer(name)(text, truncation=False)


@needs_tf_text
def test_a_stored_limit_stays():
    config = tokenizer(GPT2).get_config() | {"format_version": 2, "max_word_bytes": 2**17}
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_word_bytes=131072"):
        tp.Tokenizer.from_config(config)("a" * (2**17 + 1))
