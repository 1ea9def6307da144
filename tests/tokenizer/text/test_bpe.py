"""Byte-level BPE checkpoints, and ALBERT, against the reference."""

import itertools
import random

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support import (
    ALBERT,
    BPE,
    EVERYTHING,
    GPT2,
    MODERN,
    ROBERTA,
    SMOL,
    TEXTS,
    assert_same,
    plain,
    portable,
    reference,
    tokenizer,
)

import tensorpiece as tp

PARTS = [*"aZé1½'sdltrve.!  \n\r\t\xa0\u3000\x04\x1c\x85\u0301\u0323\u1100\u1161\u11a8中🦊", "'ll", "'re", "     "]
PARTS += ["<mask>", "[MASK]", "</s>", "<|endoftext|>", "<|im_end|>", " the"]


@pytest.mark.sweep
@pytest.mark.parametrize("name", [*BPE, ALBERT])
def test_checkpoint(name):
    ours = tp.Tokenizer.from_pretrained(name)
    oracle = reference(name)
    texts = [*TEXTS, "``quoted'' '''", "def f():\n    return  1\n\n\n", "I'll we've DON'T 's'sx"]
    assert_same(ours, oracle, texts, padding=False)
    assert_same(ours, oracle, texts, texts[::-1], padding=False, max_length=41, **EVERYTHING)
    assert_same(portable(ours), oracle, texts, texts[::-1], padding=False, max_length=41, **EVERYTHING)
    assert ours.vocab_size == len(oracle)
    for role in ("pad", "unk", "cls", "sep", "mask", "bos", "eos"):
        assert getattr(ours, f"{role}_token_id") == getattr(oracle, f"{role}_token_id")


@pytest.mark.sweep
@pytest.mark.parametrize("name", [ROBERTA, MODERN, SMOL])
@given(st.lists(st.text() | st.lists(st.sampled_from(PARTS)).map("".join), min_size=20, max_size=60))
def test_any_text(name, texts):
    assert_same(tokenizer(name), reference(name), texts)
    assert_same(tokenizer(name), reference(name), texts, **EVERYTHING)
    assert_same(portable(tokenizer(name)), reference(name), texts, **EVERYTHING)


@pytest.mark.slow
def test_every_assigned_code_point():
    characters = [chr(code) for code in (*range(0xD800), *range(0xF900, 0x20100), *range(0x20100, 0x110000, 97))]
    texts = ["".join(f"a{char}1{char} " for char in characters[i : i + 512]) for i in range(0, len(characters), 512)]
    for ours in (tokenizer(MODERN), portable(tokenizer(MODERN))):
        assert_same(ours, reference(MODERN), texts, padding=False, truncation=False, **EVERYTHING)


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        (GPT2, "a   b", [64, 220, 220, 275]),
        (GPT2, "a\n\nb", [64, 198, 198, 65]),
        (GPT2, "a\n\n", [64, 628]),
        (GPT2, "🦊", [8582, 99, 232]),
        (GPT2, b"\xf0\x9f", [4210]),
        (ROBERTA, "a <mask> fox", [0, 102, 50264, 23602, 2]),
        (ROBERTA, "<s>a</s>", [0, 0, 102, 2, 2]),
        (MODERN, "a [MASK] fox", [50281, 66, 50284, 30013, 50282]),
    ],
)
def test_known_ids(name, text, ids):
    assert plain(tokenizer(name)(text)["input_ids"]) == ids


@pytest.mark.slow
def test_a_prefix_space_with_words_and_windows():
    oracle = transformers.AutoTokenizer.from_pretrained(ROBERTA, add_prefix_space=True)
    ours = tp.Tokenizer.from_pretrained(ROBERTA, add_prefix_space=True)
    assert plain(ours(["red", "fox"], is_split_into_words=True)["input_ids"]) == [0, 1275, 23602, 2]
    assert_same(ours, oracle, [text.split(" ") for text in TEXTS], is_split_into_words=True, **EVERYTHING)
    windows = {"max_length": 9, "stride": 2, "return_overflowing_tokens": True, "truncation_side": "left"}
    for route in (ours, portable(ours)):
        assert_same(route, oracle, [*TEXTS, "</s>red"], **windows, **EVERYTHING)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [ROBERTA, MODERN, ALBERT])
@pytest.mark.parametrize("side", ["right", "left"])
def test_cuts_are_exact(name, side):
    choose = random.Random(0)
    parts = [part for part in PARTS if name != ALBERT or len(part) > 1 or not part.isalnum()]
    runs = (choose.choice(parts) * choose.choice([1, 1, 2, 3, 7, 40, 300]) for _ in itertools.count())
    texts = ["".join(itertools.islice(runs, choose.choice([3, 30, 90]))) for _ in range(100)]
    texts += ["a b" + space * 5000 + "<mask>[MASK] c" for space in " \n\u3000"]
    for max_length in (5, 30):
        assert_same(tokenizer(name), reference(name), texts, max_length=max_length, truncation_side=side)


@pytest.mark.parametrize("name", [GPT2, MODERN, ALBERT])
@pytest.mark.parametrize("skip", [False, True])
def test_decode(name, skip):
    oracle = reference(name)
    rows = [*oracle(TEXTS)["input_ids"], *(list(range(start, len(oracle), 200)) for start in range(200))]
    rows += [oracle("🦊")["input_ids"][start:end] for start in range(4) for end in range(5)]
    decoded = [text.decode() for text in plain(tokenizer(name).decode(rows, skip_special_tokens=skip))]
    assert decoded == [oracle.decode(row, skip_special_tokens=skip) for row in rows]


def test_no_pad_token():
    for call in (
        lambda: tokenizer(GPT2)(["a"]),
        lambda: tp.Collator(tokenizer(GPT2)),
        lambda: tokenizer(GPT2).export(""),
    ):
        with pytest.raises(ValueError, match="pad_token="):
            call()
    layer = tp.Tokenizer.from_tokenizer(reference(GPT2), pad_token="<|endoftext|>")
    assert plain(layer(["a", "a b"])["input_ids"]) == [[64, 50256], [64, 275]]
    collator = tp.Seq2SeqCollator(layer, 3, 3, padding="max_length")
    assert plain(collator([{"input_ids": [64], "labels": [5303, 50256]}])["labels"]) == [[5303, 50256, -100]]


def test_whole_word_masking_without_word_ids():
    texts = ["Snowboarding,unaffable 🦊\ntokenization's<mask>cat"] * 300
    encoding = tokenizer(ROBERTA)(texts, return_word_ids=True)
    words = encoding.pop("word_ids").numpy()[0]
    chosen = tp.Masker(tokenizer(ROBERTA), 0.5, whole_word=True, seed=0)(encoding)["labels"].numpy() != -100
    moves_together = (chosen[:, 1:-2] == chosen[:, 2:-1]).all(axis=0)
    np.testing.assert_array_equal(moves_together, words[1:-2] == words[2:-1])
