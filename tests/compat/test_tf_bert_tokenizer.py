import keras
import pytest
import tensorflow as tf
from support import BERT, CASED, SPECIALS, TEXTS, expected, plain, reference

import tensorpiece as tp

VOCABULARY = [*SPECIALS, "a", "b"]


@pytest.fixture(scope="module")
def layer():
    return tp.TFBertTokenizer.from_pretrained(BERT)


def test_gives_the_references_ids_as_int64(layer):
    assert plain(layer(TEXTS)) == expected(reference(BERT), TEXTS)
    assert {value.dtype for value in layer(TEXTS).values()} == {tf.int64}


def test_a_scalar_is_a_batch_of_one(layer):
    assert plain(layer(tf.constant("hello"))["input_ids"]) == [[101, 7592, 102]]


def test_two_columns_are_pairs(layer):
    wanted = expected(reference(BERT), TEXTS, TEXTS[::-1], max_length=11)
    assert plain(layer(list(zip(TEXTS, TEXTS[::-1], strict=True)), max_length=11)) == wanted
    assert plain(layer(TEXTS, TEXTS[::-1], "longest", True, 11)) == wanted
    inputs = keras.Input((2,), dtype="string")
    model = keras.Model(inputs, layer(inputs, padding="max_length", max_length=6))
    assert model.output["input_ids"].shape == (None, 6)
    assert plain(model(tf.constant([["a", "b"]]))["token_type_ids"]) == [[0, 0, 0, 1, 1, 0]]
    with pytest.raises(ValueError, match="for pairs"):
        layer([["a", "b", "c"]])


def test_constructor_arguments():
    layer = tp.TFBertTokenizer(VOCABULARY, True, 5, 6, 4, "longest", True, 5, 4, False, True, False)
    assert plain(layer(["A b a b", ""])) == {
        "input_ids": [[5, 5, 6, 5, 6, 4, 4, 4], [5, 6, 4, 4, 4, 4, 4, 4]],
        "attention_mask": [[1] * 5 + [0] * 3, [1] * 2 + [0] * 6],
    }
    assert (layer.vocab_list, layer.do_lower_case, layer.cls_token_id, layer.max_length) == (VOCABULARY, True, 5, 5)
    with pytest.raises(ValueError, match="`padding` must be one of"):
        layer("a", padding=False)


def test_from_tokenizer_can_change_the_case():
    layer = tp.TFBertTokenizer.from_tokenizer(reference(CASED), do_lower_case=True, max_length=8)
    assert plain(layer("Hello")["input_ids"]) == [reference(CASED)("hello")["input_ids"]]
    assert reference(CASED)("Hello")["input_ids"] == [101, 8667, 102]


def test_reads_a_config_of_transformers_4():
    config = {"vocab_list": VOCABULARY, "do_lower_case": False, "cls_token_id": 2, "sep_token_id": 3, "pad_token_id": 0}
    assert plain(tp.TFBertTokenizer.from_config(config)(["a A"])["input_ids"]) == [[2, 5, 1, 3]]


def test_keys_are_in_the_old_order(layer):
    for text in (["a"], keras.Input((), dtype="string")):
        assert list(layer(text)) == ["input_ids", "attention_mask", "token_type_ids"]


def test_arguments_for_tf_text():
    vocabulary = ["[PAD]", "<unk>", "[CLS]", "[SEP]", "a", "@a"]
    settings = {"unknown_token": "<unk>", "suffix_indicator": "@", "max_bytes_per_word": 2, "keep_whitespace": False}
    assert plain(tp.TFBertTokenizer(vocabulary, True, **settings)(["aa aaa"])["input_ids"]) == [[2, 4, 5, 1, 3]]
    with pytest.raises(ValueError, match="no_pretokenization=True"):
        tp.TFBertTokenizer.from_pretrained(BERT, no_pretokenization=True)


@pytest.mark.parametrize(("lowercase", "wanted"), [(True, 5), (False, 1)])
def test_folder_with_only_a_vocabulary(tmp_path, lowercase, wanted):
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY))
    layer = tp.TFBertTokenizer.from_pretrained(tmp_path, do_lower_case=lowercase)
    assert plain(layer(["A"])["input_ids"]) == [[2, wanted, 3]]
