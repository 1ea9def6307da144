"""Looking tokens up, training a vocabulary, and writing one for transformers."""

import pytest
import tensorflow as tf
import transformers
from support import ALBERT, BERT, GPT2, SPECIALS, T5, TEXTS, assert_same, plain, reference, tokenizer

import tensorpiece as tp

CORPUS = ["The tea is hot.", "Is the teapot hotter?", "Café for two"] * 5


@pytest.mark.parametrize("name", [BERT, T5, GPT2])
def test_tokens_and_ids(name):
    ours = tokenizer(name)
    assert ours.get_vocab() == reference(name).get_vocab()
    ids = list(range(0, ours.vocab_size, 97))
    tokens = reference(name).convert_ids_to_tokens(ids)
    assert ours.convert_ids_to_tokens(ids) == tokens
    assert ours.convert_tokens_to_ids([*tokens, "no such token"]) == [*ids, ours.unk_token_id]
    in_graph = tf.function(lambda ids: ours.convert_tokens_to_ids(ours.convert_ids_to_tokens(ids)))
    assert plain(in_graph(tf.ragged.constant([ids, []]))) == [ids, []]


def test_a_vocabulary_from_a_corpus(tmp_path):
    for corpus in (CORPUS, tf.data.Dataset.from_tensor_slices(CORPUS).batch(4)):
        trained = tp.Tokenizer.from_corpus(corpus, vocab_size=100)
        assert trained.convert_ids_to_tokens(plain(trained("The café")["input_ids"])) == [
            "[CLS]",
            "the",
            "cafe",
            "[SEP]",
        ]
    assert trained.convert_ids_to_tokens(list(range(5))) == SPECIALS
    trained.save_pretrained(tmp_path)
    assert_same(trained, transformers.AutoTokenizer.from_pretrained(tmp_path), TEXTS + CORPUS)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [BERT, ALBERT, GPT2])
def test_save_pretrained(name, tmp_path):
    copy = tp.Tokenizer.from_config(tp.Tokenizer.from_tokenizer(reference(name), max_length=9).get_config())
    copy.save_pretrained(tmp_path)
    assert_same(copy, transformers.AutoTokenizer.from_pretrained(tmp_path), TEXTS, padding=False)
