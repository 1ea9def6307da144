"""Truncation, padding, windows and pre-split words against the reference."""

import itertools

import pytest
import tensorflow as tf
from support import (
    BERT,
    EVERYTHING,
    MPNET,
    T5,
    TEXTS,
    WORDPIECE,
    XLMR,
    assert_portable_is_same,
    assert_same,
    edited_reference,
    plain,
    reference,
    tokenizer,
)

import tensorpiece as tp


def words(count, letters="abcdefghijklmnopqrst"):
    return " ".join(letters[:count])


def pairs(first_lengths, second_lengths):
    lengths = list(itertools.product(first_lengths, second_lengths))
    return [words(a) for a, _ in lengths], [words(b, "zyxwvutsrqponm") for _, b in lengths]


@pytest.mark.parametrize("name", [BERT, MPNET, T5])
@pytest.mark.parametrize("side", ["right", "left"])
def test_longest_first(name, side):
    for max_length in range(4, 16):
        options = {"max_length": max_length, "truncation_side": side, "padding_side": side, **EVERYTHING}
        assert_same(tokenizer(name), reference(name), *pairs(range(9), range(9)), **options)
        if name != T5 or max_length == 9:
            assert_portable_is_same(tokenizer(name), *pairs(range(9), range(9)), **options)


@pytest.mark.parametrize("strategy", ["only_first", "only_second"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_only_one_text(strategy, side):
    texts = pairs(range(12), range(4))[:: 1 if strategy == "only_first" else -1]
    for max_length in (3, 7, 8, 20):
        options = {"max_length": max_length, "truncation": strategy, "truncation_side": side}
        assert_same(tokenizer(BERT), reference(BERT), *texts, **options)
        assert_portable_is_same(tokenizer(BERT), *texts, **options)
    with pytest.raises(tf.errors.InvalidArgumentError, match="the other text alone fills it"):
        tokenizer(BERT)(*texts, max_length=6, truncation=strategy, truncation_side=side)


def test_only_second_with_no_pair():
    assert_same(tokenizer(BERT), reference(BERT), ["a b"], max_length=4, truncation="only_second")
    with pytest.raises(tf.errors.InvalidArgumentError, match="only_second"):
        tokenizer(BERT)(["a b c"], max_length=4, truncation="only_second")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "options",
    [
        {"padding": False, "truncation": False},
        {"padding": "max_length", "max_length": 16},
        {"padding": "max_length", "max_length": 250, "truncation": False, "pad_to_multiple_of": 8},
        {"pad_to_multiple_of": 8, "padding_side": "left"},
        {"add_special_tokens": False, "max_length": 5, "truncation_side": "left"},
        {"split_special_tokens": True, "return_attention_mask": False, "return_token_type_ids": False},
    ],
)
def test_options_at_construction_and_per_call(options):
    assert_same(tokenizer(BERT), reference(BERT), TEXTS, **options)
    assert_portable_is_same(tokenizer(BERT), TEXTS, **options)
    built_in = tp.Tokenizer.from_tokenizer(reference(BERT), **options)
    assert plain(built_in(TEXTS)) == plain(tokenizer(BERT)(TEXTS, **options))


@pytest.mark.sweep
@pytest.mark.parametrize("name", [BERT, MPNET, XLMR])
@pytest.mark.parametrize("side", ["right", "left"])
def test_windows(name, side):
    ours = tokenizer(name)
    oracle = reference(name)
    options = {"return_overflowing_tokens": True, "truncation_side": side, "stride": 1, **EVERYTHING}
    for max_length in (8, 9, 11):
        assert_same(ours, oracle, TEXTS, max_length=max_length, **options)
        assert_same(ours, oracle, *pairs((0, 2, 7, 12), (0, 2, 7, 13)), max_length=max_length, **options)
    assert_same(ours, oracle, *pairs((0, 2), range(13)), max_length=10, truncation="only_second", **options)
    assert_portable_is_same(ours, *pairs((0, 2, 7, 12), (0, 2, 7, 13)), max_length=9, **options)


@pytest.mark.parametrize("name", [BERT, MPNET])
def test_windows_without_special_tokens(name):
    options = {"return_overflowing_tokens": True, "add_special_tokens": False, "padding": False, **EVERYTHING}
    for max_length in (1, 4):
        assert_same(tokenizer(name), reference(name), *pairs((0, 3, 5), (0, 3, 6)), max_length=max_length, **options)


def test_windows_of_a_scalar_are_rows():
    outputs = tokenizer(BERT)("a b c d e", max_length=5, stride=1, return_overflowing_tokens=True)
    assert plain(outputs["input_ids"]) == [[101, 1037, 1038, 1039, 102], [101, 1039, 1040, 1041, 102]]
    assert plain(outputs["overflow_to_sample_mapping"]) == [0, 0]


def test_stride_beyond_a_texts_share():
    with pytest.raises(tf.errors.InvalidArgumentError, match="stride=3 must be less"):
        tokenizer(BERT)(words(9), words(9), max_length=9, stride=3, return_overflowing_tokens=True)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [*WORDPIECE[:3], MPNET, T5, XLMR])
def test_split_into_words(name):
    rows = [text.split(" ") for text in TEXTS if "\x00" not in text] + [["two words", "", "\u200b", "x"]]
    options = {"is_split_into_words": True, "max_length": 20, **EVERYTHING}
    assert_same(tokenizer(name), reference(name), rows, rows[::-1], **options)


def test_words_come_as_a_list_a_ragged_batch_or_a_dense_one():
    def word_ids(value):
        return plain(tokenizer(BERT)(value, is_split_into_words=True, return_word_ids=True)["word_ids"])

    assert word_ids(["playing", "snowboarding"]) == [-1, 0, 1, 1, -1]
    rows = tf.ragged.constant([["playing", "snowboarding"], ["a"], []])
    assert word_ids(rows) == word_ids(rows.to_tensor()) == [[-1, 0, 1, 1, -1], [-1, 0, -1, -1, -1], [-1] * 5]
    assert word_ids([["a"], ["b"]]) == [[-1, 0, -1]] * 2
    assert word_ids([]) == [-1, -1]
    assert word_ids([[["a", "b"], ["c", ""]]]) == [[[-1, 0, 1, -1], [-1, 0, -1, -1]]]


@pytest.mark.parametrize("name", [BERT, T5])
def test_targets(name):
    ours = tokenizer(name)
    oracle = reference(name)
    outputs = plain(ours(TEXTS, text_target=TEXTS[::-1], max_length=9, max_target_length=6, padding="max_length"))
    targets = oracle(text_target=TEXTS[::-1], max_length=6, truncation=True)["input_ids"]
    assert outputs.pop("labels") == [row + [-100] * (6 - len(row)) for row in targets]
    assert outputs == dict(oracle(TEXTS, max_length=9, truncation=True, padding="max_length"))
    assert plain(ours(text_target=TEXTS[::-1], max_target_length=6, padding=False)["input_ids"]) == targets


@pytest.mark.sweep
@pytest.mark.parametrize(
    "processor",
    [
        None,
        {"type": "BertProcessing", "cls": ["[CLS]", 7], "sep": ["[SEP]", 8]},
        {"type": "RobertaProcessing", "cls": ["", 7], "sep": ["", 8], "trim_offsets": True, "add_prefix_space": True},
        {
            "type": "TemplateProcessing",
            "single": [{"Sequence": {"id": "A", "type_id": 1}}, {"SpecialToken": {"id": "x", "type_id": 2}}],
            "pair": [
                {"SpecialToken": {"id": "x", "type_id": 3}},
                {"Sequence": {"id": "A", "type_id": 1}},
                {"Sequence": {"id": "B", "type_id": 0}},
            ],
            "special_tokens": {"x": {"id": "x", "ids": [5, 6], "tokens": ["x", "y"]}},
        },
    ],
)
def test_other_templates(processor):
    oracle = edited_reference(reference(BERT), lambda pipeline: pipeline.update(post_processor=processor))
    ours = tp.Tokenizer.from_tokenizer(oracle)
    options = {"max_length": 8, "return_token_type_ids": True, "return_special_tokens_mask": True}
    assert_same(ours, oracle, TEXTS, **options)
    assert_same(ours, oracle, *pairs((0, 3, 9), (0, 2, 8)), return_overflowing_tokens=True, **options)
