"""Real checkpoints against the reference."""

import itertools
import string

import pytest
import tensorflow as tf
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support import (
    BERT,
    CASED,
    EVERYTHING,
    MPNET,
    MULTILINGUAL,
    T5,
    TEXTS,
    UNIGRAM,
    WORDPIECE,
    XLMR,
    assert_portable_is_same,
    assert_same,
    bert_reference,
    expected,
    fresh_reference,
    plain,
    portable,
    reference,
    tokenizer,
)
from tokenizers import AddedToken

import tensorpiece as tp

CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]


@pytest.mark.sweep
@pytest.mark.parametrize("name", WORDPIECE + UNIGRAM)
def test_checkpoint(name):
    ours = tp.Tokenizer.from_pretrained(name)
    oracle = reference(name)
    assert_same(ours, oracle, TEXTS)
    assert_same(ours, oracle, TEXTS, TEXTS[::-1], max_length=41, **EVERYTHING)
    assert_same(portable(ours), oracle, TEXTS, TEXTS[::-1], max_length=41, **EVERYTHING)
    assert ours.vocab_size == len(oracle)
    for role in ("pad", "unk", "cls", "sep", "mask", "bos", "eos"):
        assert getattr(ours, f"{role}_token_id") == getattr(oracle, f"{role}_token_id")


@pytest.mark.slow
@pytest.mark.parametrize("name", [BERT, MULTILINGUAL, T5])
def test_every_code_point(name):
    texts = [" ".join(f"a{char}b" for char in CHARACTERS[i : i + 512]) for i in range(0, len(CHARACTERS), 512)]
    assert_same(tokenizer(name), reference(name), texts, padding=False, truncation=False)
    for start in range(0, len(texts), 512):
        assert_portable_is_same(tokenizer(name), texts[start : start + 512], truncation=False)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [BERT, MULTILINGUAL, MPNET])
@given(st.lists(st.text() | st.text("aé\u0301\u1b44 \u200b中[]SEP<unk>mask#"), min_size=1, max_size=30))
def test_any_text_wordpiece(name, texts):
    assert_same(tokenizer(name), reference(name), texts)
    assert_same(tokenizer(name), reference(name), texts, **EVERYTHING)
    assert_portable_is_same(tokenizer(name), texts, **EVERYTHING)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [T5, XLMR])
@given(st.lists(st.text() | st.text("aeªé\u0301\u0323\u0653ا\u0600 \r\n\x01m.▁<>/s"), min_size=1, max_size=30))
def test_any_text_unigram(name, texts):
    assert_same(tokenizer(name), reference(name), texts, return_word_ids=True)
    assert_portable_is_same(tokenizer(name), texts, **EVERYTHING)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [T5, XLMR])
def test_unigram_ties(name):
    texts = [f"{start}{char * count}" for start in ("", "h", "so") for char in "m.o!x-z0" for count in range(1, 30)]
    texts += [f"a{char * count}" for char in "-=!*x哈" for count in (63, 68, 74, 80, 121, 1001)]
    assert_same(tokenizer(name), reference(name), texts)


@pytest.mark.slow
@pytest.mark.parametrize("name", [T5, XLMR])
def test_unigram_words_with_any_two_ascii_characters(name):
    pairs = [first + second for first in string.printable[:-5] for second in string.printable[:-5]]
    texts = [f"{pair} cat{pair}s \u2603{pair}\u2603" for pair in pairs]
    assert_same(tokenizer(name), reference(name), texts, **EVERYTHING)


def test_unknown_tokens_fuse_across_any_boundary():
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((piece, -1.0) for piece in "▁<>a")]
    oracle = transformers.T5Tokenizer(vocab=vocabulary, extra_ids=0)
    texts = ["<unk><unk>", "a?!<unk>é<unk>a", "<unk> <unk>"]
    assert_same(tp.Tokenizer.from_tokenizer(oracle), oracle, texts, split_special_tokens=True, **EVERYTHING)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [BERT, MPNET, T5])
@given(
    st.lists(
        st.lists(st.binary(max_size=3) | st.sampled_from([b"[SEP]", b"</s>", b"a", b"\xe4\xb8", b"\xcc\x81"])),
        min_size=1,
    )
)
def test_invalid_utf8(name, rows):
    raw = [b"x" + b"".join(row) for row in rows] + [b"a\xf0\x9f\x98", b"\xed\xa0\x80b", b"\xc0\xafc", b"\xf4\x90\x80"]
    decoded = [text.decode("utf-8", "replace") for text in raw]
    # Unigram offsets differ after a deleted character: see docs/tokenizers.md.
    for options in ({}, {"return_offsets_mapping": name != T5}):
        assert plain(tokenizer(name)(raw, **options)) == expected(reference(name), decoded, **options)
    assert_portable_is_same(tokenizer(name), raw, return_offsets_mapping=True, offset_unit="byte")


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        (BERT, "hello", [101, 7592, 102]),
        (BERT, "a [MASK] b", [101, 1037, 103, 1038, 102]),
        (CASED, "Hello", [101, 8667, 102]),
        (MULTILINGUAL, "한국", [101, 48556, 102]),
        (BERT, "note\nbook", [101, 3602, 2338, 102]),
        (BERT, "… ＡＢ", [101, 1529, 100, 102]),
        (BERT, "a\u00adb", [101, 11113, 102]),
        (T5, "<extra_id_0>. Hello", [32099, 3, 5, 8774, 1]),
    ],
)
def test_known_ids(name, text, ids):
    assert plain(tokenizer(name)(tf.constant(text))["input_ids"]) == ids


@pytest.mark.sweep
@pytest.mark.parametrize(("lowercase", "accents", "chinese"), [*itertools.product([True, False], repeat=3)])
def test_normalizer_settings(lowercase, accents, chinese):
    tokens = [*reference(MULTILINGUAL).convert_ids_to_tokens(range(106, 14000)), "中文", "##文", "\u2e43"]
    oracle = bert_reference(tokens, do_lower_case=lowercase, strip_accents=accents, tokenize_chinese_chars=chinese)
    texts = [*TEXTS, *(f"{char} a{char}" for char in CHARACTERS[:0x3100] + CHARACTERS[0x3100:0x30000:97])]
    ours = tp.Tokenizer.from_tokenizer(oracle)
    assert_same(ours, oracle, texts, padding=False)
    assert_portable_is_same(ours, texts, max_length=32)


def test_marks_are_reordered():
    marks = "\U0001d165\U0001d16d\u1b44\u302e\u0301\u0334\u200b\u034f\u0941"
    oracle = bert_reference(["a", "\U0001d157", "##\U0001d157", *(f"##{mark}" for mark in marks), *marks])
    texts = [base + "".join(run) for base in ("", "é", "\U0001d15e") for run in itertools.product(marks, repeat=3)]
    ours = tp.Tokenizer.from_tokenizer(oracle)
    assert_same(ours, oracle, texts)
    assert_same(ours, oracle, texts, **EVERYTHING)
    assert_portable_is_same(ours, texts)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [BERT, MPNET, T5])
@pytest.mark.parametrize("split_special_tokens", [False, True])
def test_added_tokens(name, split_special_tokens):
    oracle = fresh_reference(name)
    oracle.add_special_tokens({"extra_special_tokens": ["[E1]", "[E1]x"]})
    oracle.add_tokens(["COVID", "new york", "中文", "a.*b", "\\1", "c++", "ing"])
    oracle.add_tokens(
        [
            AddedToken("cat", single_word=True),
            AddedToken("<l>", lstrip=True, normalized=False),
            AddedToken("<r>", rstrip=True, normalized=False),
            AddedToken("Both", lstrip=True, rstrip=True),
        ]
    )
    texts = [
        *TEXTS,
        "[E1] cat[E1]x[e1] concat cat_ cat. écat cat\u0301 ²cat",
        "covid-19 COVIDiot Cövid new  york New York 中文 中 文",
        "aXb a.*b \\1 C++ singing",
        "a <r> \u3000 <l> b\u2003<l><r>c both \u200b BOTH  x",
    ]
    ours = tp.Tokenizer.from_tokenizer(oracle)
    assert_same(ours, oracle, texts, split_special_tokens=split_special_tokens)
    assert_same(ours, oracle, texts, split_special_tokens=split_special_tokens, **EVERYTHING)
    if name != T5:
        assert_portable_is_same(ours, texts, split_special_tokens=split_special_tokens, **EVERYTHING)
    ids = oracle(texts)["input_ids"]
    assert [text.decode() for text in plain(ours.decode(ids, True))] == oracle.decode(ids, skip_special_tokens=True)


def test_thousands_of_added_tokens():
    oracle = fresh_reference(BERT)
    words = ["".join(letters) + "ium" for letters in itertools.product("abcdeilmnoprst", repeat=4)][::7]
    oracle.add_tokens(words)
    texts = [" x".join(words[start::50]) for start in range(50)]
    assert_same(tp.Tokenizer.from_tokenizer(oracle), oracle, texts + TEXTS)


def test_added_tokens_that_normalize_alike():
    oracle = fresh_reference(BERT)
    oracle.add_tokens(["Fooo", "FOOO", "fóoo"])
    with pytest.warns(UserWarning, match="the same once normalized"):
        ours = tp.Tokenizer.from_tokenizer(oracle)
    assert_same(ours, oracle, ["fooo Fooo"])


@pytest.mark.parametrize("name", [BERT, MPNET, T5, XLMR])
@pytest.mark.parametrize("skip", [False, True])
def test_decode(name, skip):
    oracle = reference(name)
    rows = oracle(TEXTS, padding=True)["input_ids"]
    rows += [list(range(start, len(oracle), 200)) for start in range(200)] + [[], [len(oracle) + 5, 9]]
    decoded = [text.decode() for text in plain(tokenizer(name).decode(rows, skip_special_tokens=skip))]
    assert decoded == [oracle.decode(row, skip_special_tokens=skip) for row in rows]


def test_decode_shapes():
    decode = tokenizer(BERT).decode
    assert plain(decode(7592)) == b"hello"
    assert plain(decode([])) == b""
    assert plain(decode([7592, -100, 2088])) == b"hello world"
    assert plain(decode(tf.constant([[[7592], [2088]]], tf.int64))) == [[b"hello", b"world"]]
    any_rank = tf.function(decode, input_signature=[tf.TensorSpec(None, tf.int32)])
    assert plain(any_rank([[7592, 2088]])) == [b"hello world"]
    with pytest.raises(TypeError, match="integer ids"):
        decode([0.5])


@pytest.mark.sweep
@pytest.mark.parametrize("name", [BERT, MPNET, T5])
def test_byte_offsets_slice_the_text(name):
    texts = [text for text in TEXTS if "\x00" not in text]
    by_character = expected(reference(name), texts, padding=False, return_offsets_mapping=True)["offset_mapping"]
    by_byte = tokenizer(name)(texts, padding=False, return_offsets_mapping=True, offset_unit="byte")
    for text, characters, offsets in zip(texts, by_character, plain(by_byte["offset_mapping"]), strict=True):
        assert offsets == [[len(text[:bound].encode()) for bound in span] for span in characters]


def test_byte_offsets_of_invalid_text():
    outputs = tokenizer(BERT)(b"\xff\xe4\xb8 a\xf0 \xc3\xa9", return_offsets_mapping=True, offset_unit="byte")
    assert plain(outputs["offset_mapping"]) == [[0, 0], [4, 5], [7, 9], [0, 0]]
