"""Cutting long texts early and sharding large batches must not change a token."""

import os
import random

import pytest
import tensorflow as tf
from support import (
    BERT,
    EVERYTHING,
    MPNET,
    T5,
    TEXTS,
    assert_same,
    fresh_reference,
    needs_tf_text,
    plain,
    reference,
    tokenizer,
)
from tensorflow.python.data.experimental.ops.testing import assert_next
from tokenizers import AddedToken

import tensorpiece as tp
from tensorpiece.tokenizer.text.sharding import free_cores

FILLERS = [" ", "\u200b", "\u0301", "a", "ab ", "中", "[SEP]", "</s>", ".", "word ", "α", "<unk>", "ha"]


def long_texts(seed, count, fillers=FILLERS):
    choose = random.Random(seed)

    def run():
        return choose.choice(fillers) * choose.choice([1, 1, 2, 3, 7, 40, 99, 101, 300])

    return ["x" + "".join(run() for _ in range(choose.choice([2, 10, 40]))) for _ in range(count)]


@pytest.mark.sweep
@pytest.mark.parametrize("name", [BERT, MPNET, T5])
@pytest.mark.parametrize("side", ["right", "left"])
def test_cuts_are_exact(name, side):
    # A long run of one piece ties, which float32 can't follow for ever.
    texts = long_texts(0, 120, [f for f in FILLERS if name != T5 or f not in ("a", ".", "ha")])
    for max_length in (4, 9, 30):
        assert_same(tokenizer(name), reference(name), texts, max_length=max_length, truncation_side=side)


def test_cuts_keep_offsets_and_word_ids():
    for side in ("right", "left"):
        options = {"max_length": 12, "truncation_side": side, **EVERYTHING}
        assert_same(tokenizer(BERT), reference(BERT), long_texts(1, 60), **options)


@pytest.mark.parametrize("side", ["right", "left"])
def test_the_longer_of_two_cut_texts_gets_the_spare_token(side):
    first = ["word " * 400, "a " * 401, "word " * 400, "a " * 30, "b " * 900, "a" + " " * 9000]
    second = ["a " * 401, "word " * 400, "a " * 400, "word " * 900, "a" + " " * 3000 + "b " * 30, "b " * 99]
    for max_length in (23, 24):
        assert_same(tokenizer(BERT), reference(BERT), first, second, max_length=max_length, truncation_side=side)


@pytest.mark.sweep
@pytest.mark.parametrize("side", ["right", "left"])
def test_added_tokens_across_the_cut(side):
    oracle = fresh_reference(BERT)
    spaced = " ".join("abcdefghijklmnopqrstuvwxyz")
    oracle.add_tokens(["haha", spaced, AddedToken("." * 60, normalized=False)])
    texts = long_texts(2, 100, ["ha", "h\u200ba", spaced + " ", ".", " ", "\u200b", "w "])
    texts += [" " * shift + spaced * 40 + " " * shift for shift in range(0, 700, 7)]
    texts += ["ha" * count for count in (2000, 2001)] + ["." * count for count in (4000, 4001)]
    assert_same(tp.Tokenizer.from_tokenizer(oracle), oracle, texts, max_length=6, truncation_side=side)


@pytest.mark.slow
@pytest.mark.parametrize("name", [BERT, T5])
@pytest.mark.parametrize("repeats", [8, 700])
def test_large_batches_keep_their_order(name, repeats):
    texts = [f"{number} {text}" for number, text in enumerate(TEXTS * repeats)]
    assert_same(tokenizer(name), reference(name), texts, padding=False, **EVERYTHING)


@pytest.mark.sweep
@pytest.mark.parametrize("cores", [1, 16])
def test_a_graph_traced_for_other_cores(cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(cores), raising=False)
    assert free_cores() == cores
    layer = tp.Tokenizer.from_tokenizer(reference(BERT), max_text_bytes=2**20)  # Shares no trace with other tests.
    for repeats in (8, 50):
        texts = [f"{number} {text}" for number, text in enumerate(TEXTS * repeats)]
        assert_same(layer, reference(BERT), [*texts, "word " * 9000], max_length=20)
        assert_same(layer, reference(BERT), texts, max_length=200)


def test_a_parallel_map_is_not_sharded_further(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(2), raising=False)
    seen = []
    texts = tf.data.Dataset.from_tensors(TEXTS * 20)
    for calls in (None, 1, 2, tf.data.AUTOTUNE):
        mapped = texts.map(lambda text: (seen.append(free_cores()), tokenizer(BERT)(text))[1], calls)
        assert plain(next(iter(mapped))) == plain(tokenizer(BERT)(TEXTS * 20))
    assert seen == [1, 2, 1, 1]


def test_tf_data_runs_a_plain_map_in_parallel():
    texts = tf.data.Dataset.from_tensors(TEXTS).apply(assert_next(["ParallelMap"]))
    assert plain(next(iter(texts.map(tokenizer(BERT))))) == plain(tokenizer(BERT)(TEXTS))


def test_limits_are_adjustable():
    limited = tp.Tokenizer.from_tokenizer(reference(BERT), max_text_bytes=10, max_batch_bytes=25)
    assert plain(limited(["a" + " " * 9] * 2)["input_ids"]) == [[101, 1037, 102]] * 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_text_bytes=10"):
        limited("a" * 11)
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_batch_bytes=25"):
        limited(["a" * 9] * 3)
    with pytest.raises(ValueError, match="32-bit offsets"):
        limited("a", max_batch_bytes=2**30)


@needs_tf_text  # Plain ops take seconds and gigabytes for one word of 16 MiB.
def test_limit_holds_in_an_export(tmp_path):
    tokenizer(BERT).export(tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    serve = loaded.signatures["serving_default"]
    assert plain(serve(text=tf.constant(["a" * 2**24]))["input_ids"]) == [[101, 100, 102]]
    assert serve(text=tf.constant(["." * 2**24]))["input_ids"].shape == (1, 512)
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_text_bytes"):
        serve(text=tf.constant(["a" * (2**24 + 1)]))


def test_one_long_row_does_not_blow_up_a_batch():
    with pytest.raises(tf.errors.InvalidArgumentError, match="padded batch would have over"):
        tokenizer(BERT)(["." * 100_000] + [""] * 5000, truncation=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match="windows would hold over"):
        tokenizer(BERT)("." * 100_000, "." * 100_000, max_length=9, return_overflowing_tokens=True)


def test_long_runs_of_unknown_characters():
    """The kernel gets them in parts. T5 knows none of these three, though `<` is in some of its tokens."""
    texts = ["я" * 3000, "the" + "😀" * 1537 + "sea" + "я" * 700 + "<unk>", "a " + "<" * 2500 + "unk> b", "", "я"]
    assert_same(tokenizer(T5), reference(T5), texts, truncation=False, return_offsets_mapping=True)
