"""Vocabulary files, checkpoints in folders, and what is refused at load."""

import json
import re
import shutil

import pytest
import tensorflow as tf
import tokenizers
import transformers
from support import (
    BERT,
    SPECIALS,
    T5,
    TEXTS,
    TINY,
    XLMR,
    assert_same,
    bert_reference,
    edited_reference,
    fresh_reference,
    plain,
    reference,
    run_python,
    tokenizer,
)

import tensorpiece as tp

TOKENS = [*SPECIALS, "hello", "##s", "é"]
CLEAN = "\n".join(TOKENS) + "\n"
SAVED_FORMS = [CLEAN, CLEAN.replace("\n", "\r\n"), "\ufeff" + CLEAN, CLEAN.rstrip(), CLEAN.replace("\n", " \n")]


@pytest.mark.parametrize("content", SAVED_FORMS)
def test_vocab_file_as_people_save_it(tmp_path, content):
    (tmp_path / "vocab.txt").write_bytes(content.encode())
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer", "do_lower_case": false}')
    for layer in (tp.Tokenizer.from_vocab(tmp_path / "vocab.txt", False), tp.Tokenizer.from_pretrained(tmp_path)):
        assert plain(layer("hellos é Hello")["input_ids"]) == [2, 5, 6, 7, 1, 3]
        assert (layer.vocab_size, layer.pad_token_id) == (8, 0)


def test_an_id_is_a_line_number(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n\n\na\nb\u2028c\nd\ne\nd\n")
    layer = tp.Tokenizer.from_vocab(str(tmp_path / "vocab.txt"), add_special_tokens=False, padding=False)
    assert plain(layer("a d e b")["input_ids"]) == [3, 7, 6, 0]
    assert (layer.vocab_size, layer.mask_token_id, layer.max_length) == (8, None, None)
    assert plain(layer.decode([3, 5, 7])) == b"a d"


def test_vocab_file_in_another_encoding(tmp_path):
    (tmp_path / "vocab.txt").write_text(CLEAN, encoding="utf-16")
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        tp.Tokenizer.from_vocab(tmp_path / "vocab.txt")


def test_special_tokens_that_the_vocabulary_lacks():
    with pytest.raises(ValueError, match=r"Did you mean pad_token='\[PAD\]'"):
        tp.Tokenizer.from_vocab(TOKENS, pad_token="<PAD>")
    with pytest.raises(ValueError, match="Did you mean unk_token='<unk>'"):
        tp.Tokenizer.from_vocab(["<unk>", "[CLS]", "[SEP]", "[PAD]"])
    with pytest.raises(ValueError, match="cls_token"):
        tp.Tokenizer.from_vocab(["[UNK]", "[SEP]", "[PAD]"])
    oracle = bert_reference(TOKENS, pad_token="<PAD>")
    with pytest.warns(UserWarning, match=r"'<PAD>'.*'\[PAD\]'"):
        assert_same(tp.Tokenizer.from_tokenizer(oracle), oracle, ["hello", ""])


@pytest.mark.parametrize("is_added", [False, True])
def test_a_named_token_is_special_as_in_transformers(is_added, tmp_path):
    bare = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0, "[PAD]": 1, "a": 2, "b": 3}))
    bare.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    if is_added:
        bare.add_tokens(["[PAD]"])
    before = bare.to_str()
    layer = tp.Tokenizer.from_tokenizer(bare, pad_token="[PAD]", unk_token="[UNK]")
    assert bare.to_str() == before
    assert plain(layer.decode(layer(["a", "a a"])["input_ids"], skip_special_tokens=True)) == [b"a", b"a a"]
    layer.save_pretrained(tmp_path)
    for oracle in (
        transformers.TokenizersBackend(tokenizer_object=bare, pad_token="[PAD]", unk_token="[UNK]"),
        transformers.AutoTokenizer.from_pretrained(tmp_path),
    ):
        assert_same(layer, oracle, ["a", "a[PAD] a"])


def test_a_vocabulary_with_no_template():
    layer = tp.Tokenizer.from_vocab(["[UNK]", "a"], cls_token=None, sep_token=None)
    assert plain(layer("a b")["input_ids"]) == [1, 0]
    with pytest.raises(ValueError, match="pad_token="):
        layer(["a b"])
    any_rank = tf.function(layer, input_signature=[tf.TensorSpec(None, tf.string)])
    with pytest.raises(tf.errors.InvalidArgumentError, match="pad_token="):
        any_rank(["a b"])
    assert plain(tp.Tokenizer.from_vocab(SPECIALS, cls_token=None)("a", "b")["input_ids"]) == [1, 3, 1, 3]


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        (json.dumps(dict.fromkeys(TOKENS, 1)), '{"[PAD]": 1'),
        ("\n".join(f"{token}\t{number}" for number, token in enumerate(TOKENS)), r"[PAD]\t0"),
        ("\n".join([*SPECIALS, "hello 12", "world 7"]), "hello 12"),
        ([token + "\n" for token in TOKENS], r"[PAD]\n"),
        (set(TOKENS), "no order"),
        (dict.fromkeys(TOKENS, 0), "both have the id 0"),
        (dict(enumerate(TOKENS)), "0: '[PAD]'"),
    ],
)
def test_a_vocabulary_in_another_format_is_shown(tmp_path, content, shown):
    if isinstance(content, str):
        (tmp_path / "vocab.txt").write_text(content, encoding="utf-8")
        content = tmp_path / "vocab.txt"
    with pytest.raises((TypeError, ValueError), match=re.escape(shown)):
        tp.Tokenizer.from_vocab(content)


def test_folder_with_only_a_sentencepiece_model(tmp_path):
    shutil.copy(transformers.utils.cached_file(T5, "spiece.model"), tmp_path)
    with pytest.raises(ValueError, match="which kind of tokenizer"):
        tp.Tokenizer.from_pretrained(tmp_path)
    shutil.copy(transformers.utils.cached_file(T5, "config.json"), tmp_path)
    assert_same(tp.Tokenizer.from_pretrained(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path), TEXTS)


def test_hub_arguments_and_overrides_pass_through():
    layer = tp.Tokenizer.from_pretrained(BERT, revision="main", do_lower_case=False, name="cased", max_length=9)
    assert plain(layer("Hello hello")["input_ids"]) == [101, 100, 7592, 102]
    assert (layer.name, layer.max_length) == ("cased", 9)
    with pytest.raises(ValueError, match="Did you mean `revision`"):
        tp.Tokenizer.from_pretrained(BERT, revison="main")


def test_checkpoint_with_no_length_limit():
    assert tokenizer(TINY)("a " * 600)["input_ids"].shape == (602,)
    with pytest.raises(ValueError, match="needs `max_length`"):
        tokenizer(TINY)("a", padding="max_length")


@pytest.mark.slow
@pytest.mark.parametrize("name", [T5, XLMR])
def test_folder_with_only_tokenizer_json_and_its_config(tmp_path, name):
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(transformers.utils.cached_file(name, file), tmp_path)
    assert_same(tp.Tokenizer.from_pretrained(tmp_path), reference(name), TEXTS)


def test_a_changed_folder_is_read_again(tmp_path):
    oracle = fresh_reference(BERT)
    for added in ([], ["tensorpiece"]):
        oracle.add_tokens(added)
        oracle.save_pretrained(tmp_path)
        assert_same(tp.Tokenizer.from_pretrained(tmp_path), oracle, ["tensorpiece"])


def test_folder_with_no_vocabulary(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(ValueError, match="has no vocabulary"):
        tp.Tokenizer.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("name", "stage", "change", "message"),
    [
        (BERT, None, {"decoder": {"type": "BPEDecoder", "suffix": "</w>"}}, "decoder BPEDecoder"),
        (BERT, "model", {"continuing_subword_prefix": ""}, "continuing_subword_prefix"),
        (BERT, "model", {"unk_token": "<unk>"}, "unknown token '<unk>'"),
        (T5, None, {"normalizer": {"type": "Nmt"}}, "normalizer Nmt"),
    ],
)
def test_unsupported_components_are_refused_by_name(name, stage, change, message):
    oracle = edited_reference(reference(name), lambda pipeline: (pipeline[stage] if stage else pipeline).update(change))
    with pytest.raises(ValueError, match=message):
        tp.Tokenizer.from_tokenizer(oracle)


@pytest.mark.parametrize(("token", "message"), [("\u200b", "normalizes to nothing"), ("x" * 300, "256 bytes")])
def test_unsupported_added_tokens_are_refused(token, message):
    oracle = bert_reference(TOKENS)
    oracle.add_tokens([token])
    with pytest.raises(ValueError, match=message):
        tp.Tokenizer.from_tokenizer(oracle)


def test_wrong_ways_to_make_one():
    with pytest.raises(TypeError, match="from_pretrained"):
        tp.Tokenizer.from_tokenizer(BERT)
    with pytest.raises(TypeError, match="from_pretrained"):
        tp.Tokenizer(BERT)


def test_a_subclass_with_arguments_of_its_own():
    class Doubling(tp.Tokenizer):
        def __init__(self, *arguments, times=1, **options):
            super().__init__(*arguments, **options)
            self.times = times

        def call(self, text, **options):
            return super().call(tf.strings.join([text] * self.times, " "), **options)

        def get_config(self):
            return super().get_config() | {"times": self.times}

    layer = Doubling.from_config(Doubling.from_vocab(TOKENS, times=2, max_length=9).get_config())
    assert (plain(layer("hello")["input_ids"]), layer.max_length) == ([2, 5, 5, 3], 9)


@pytest.mark.slow
def test_import_is_light():
    script = "import sys, json, tensorpiece; print(json.dumps([*sys.modules]))"
    assert not {"transformers", "tokenizers", "keras_hub"} & set(run_python(script))
