"""Random tables, vocabularies and added tokens against the reference. FUZZ_SEEDS runs more of them."""

import os
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support import (
    BERT,
    EVERYTHING,
    T5,
    TEXTS,
    assert_portable_is_same,
    bert_reference,
    edited_reference,
    expected,
    needs_tf_text,
    plain,
    reference,
    tokenizer,
)
from tokenizers import AddedToken

import tensorpiece as tp
from tensorpiece.tokenizer.kernels.character_table import CharacterTable

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", "6")))
ALPHABET = [*"aabbcAé_1  #.*+?()[]\\|^${}▁\n", *"\u0301\u1b44\u200b\u3000\x01\x11中文한\u2e43\u166d\ue000\ufffd😀"]


@needs_tf_text
@given(
    st.dictionaries(st.characters(codec="utf-8"), st.text(max_size=5), max_size=40),
    st.none() | st.text(max_size=2),
    st.lists(st.binary(max_size=12), max_size=10),
)
def test_character_table(mapping, default, noise):
    table = CharacterTable({ord(char): text for char, text in mapping.items()}, default)
    texts = [*noise, *(junk + char.encode() + char.encode()[:-1] for char in mapping for junk in noise[:2])]
    wanted = [
        "".join(mapping.get(char, char if default is None else default) for char in text.decode("utf-8", "replace"))
        for text in texts
    ]
    assert plain(table.apply(tf.constant(texts, tf.string))) == [text.encode() for text in wanted]


def word(choose, longest, alphabet=ALPHABET):
    return "".join(choose.choices(alphabet, k=choose.randint(1, longest)))


def add_random_tokens(choose, oracle):
    normalizer = oracle.backend_tokenizer.normalizer
    contents = []
    for _ in range(choose.randint(0, 12)):
        flags = {flag: choose.random() < 0.3 for flag in ("single_word", "lstrip", "rstrip", "special")}
        content = word(choose, 3)
        normalized = choose.random() < 0.5
        pattern = normalizer.normalize_str(content) if normalized and normalizer else content
        # The reference panics where stripping takes all of a neighbouring token.
        if pattern.strip() and pattern not in contents:
            oracle.add_tokens([AddedToken(content, normalized=normalized, **flags)])
            contents += [content, pattern]
    return contents


def check_random_texts(choose, oracle, fragments, outputs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ours = tp.Tokenizer.from_config(tp.Tokenizer.from_tokenizer(oracle).get_config())
    parts = [text.encode() for text in [*ALPHABET, *fragments]] + [b"\xff", b"\xe4\xb8", b"\x00"]
    raw = [b"".join(choose.choices(parts, k=choose.choice([0, 1, 3, 9, 30, 600]))) for _ in range(200)]
    texts = [text.decode("utf-8", "replace") for text in raw]
    common = {"padding": False, "split_special_tokens": choose.random() < 0.3}
    for options in (outputs, {"max_length": 7, "truncation_side": choose.choice(["left", "right"])}):
        actual = plain(ours(raw, **common, **options))
        wanted = expected(oracle, texts, **common, **options)
        for row, text in enumerate(texts):
            assert {k: v[row] for k, v in actual.items()} == {k: v[row] for k, v in wanted.items()}, ascii(text)
        assert_portable_is_same(ours, raw, **common, **options)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", SEEDS)
def test_wordpiece(seed):
    choose = random.Random(seed)
    prefix = choose.choice(["##", "##", "@", "_x"])
    tokens = [choose.choice(["", prefix]) + word(choose, choose.choice([1, 1, 3])) for _ in range(150)]

    def edit(pipeline):
        flags = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
        pipeline["normalizer"].update({flag: choose.random() < 0.6 for flag in flags})
        pipeline["model"].update(continuing_subword_prefix=prefix, max_input_chars_per_word=choose.choice([1, 4, 100]))
        pipeline["decoder"]["prefix"] = prefix

    oracle = edited_reference(bert_reference(tokens), edit)
    fragments = add_random_tokens(choose, oracle) + tokens[:20]
    check_random_texts(choose, oracle, fragments, EVERYTHING)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", SEEDS)
def test_unigram(seed):
    choose = random.Random(seed)
    pieces = ["▁"] + [choose.choice(["", "▁"]) + word(choose, choose.choice([1, 1, 3])) for _ in range(150)]
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((p, -choose.randint(1, 40) / 4) for p in pieces)]
    oracle = transformers.T5Tokenizer(vocab=vocabulary, extra_ids=0)
    outputs = EVERYTHING
    if seed % 2:
        oracle.backend_tokenizer.normalizer = reference(T5).backend_tokenizer.normalizer
        outputs = {"return_word_ids": True}  # Its offsets have known faults: see docs/tokenizers.md.
    check_random_texts(choose, oracle, [*add_random_tokens(choose, oracle), *pieces[:20], "<unk>"], outputs)


@pytest.mark.slow
@pytest.mark.parametrize("name", [BERT, T5])
def test_eight_threads_get_the_same_ids(name):
    batches = [TEXTS[start:] * (1 + start % 3 * 10) for start in range(12)] * 4
    layer = tp.Tokenizer.from_tokenizer(reference(name))  # Not yet traced, so the threads race for that too.
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda texts: plain(layer(texts)), batches))
    assert results == [plain(tokenizer(name)(texts)) for texts in batches]
