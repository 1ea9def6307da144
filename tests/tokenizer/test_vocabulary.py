"""Looking tokens up, training a vocabulary, and writing one for transformers."""

import sqlite3
import unicodedata

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tokenizers
import transformers
from support import (
    ALBERT,
    BERT,
    EVERYTHING,
    GPT2,
    ROOT,
    SPECIALS,
    T5,
    TEXTS,
    assert_portable_is_same,
    assert_same,
    plain,
    reference,
    run_python,
    tokenizer,
)

import tensorpiece as tp

CORPUS = ["The tea is hot.", "Is the teapot hotter?", "Café for two"] * 5
MODELS = ["wordpiece", "bpe"]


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
            "café",
            "[SEP]",
        ]
    assert trained.convert_ids_to_tokens(list(range(5))) == SPECIALS
    trained.save_pretrained(tmp_path)
    assert_same(trained, transformers.AutoTokenizer.from_pretrained(tmp_path), TEXTS + CORPUS)


def manual():
    return (ROOT / "LICENSE").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("model", MODELS)
def test_a_corpus_gives_the_same_ids_in_any_order_and_as_a_stream(model):
    wanted = tp.Tokenizer.from_corpus(manual(), vocab_size=600, model=model)
    assert wanted.vocab_size == len(wanted.get_vocab()) == 600
    database = sqlite3.connect(":memory:")  # Only this thread may read it.
    database.execute("create table texts (text)")
    database.executemany("insert into texts values (?)", zip(reversed(manual())))
    streamed = tp.Tokenizer.from_corpus(database.execute("select * from texts"), vocab_size=600, model=model)
    database.close()
    assert streamed.get_config()["spec"] == wanted.get_config()["spec"]


@pytest.mark.slow
def test_a_corpus_gives_the_same_ids_in_another_process():
    script = """
import json, sys, tensorpiece as tp
lines = open(sys.argv[1], encoding="utf-8").read().splitlines()
print(json.dumps([tp.Tokenizer.from_corpus(lines, 600, model=model).get_vocab() for model in sys.argv[2:]]))"""
    wanted = [tp.Tokenizer.from_corpus(manual(), 600, model=model).get_vocab() for model in MODELS]
    assert run_python(script, ROOT / "LICENSE", *MODELS, PYTHONHASHSEED="7", RAYON_NUM_THREADS="3") == wanted


def test_marks_are_kept_however_they_are_typed():
    words = ["año", "ano", "कुल", "कल", "ปี", "ป", "việt", "viet", "й", "и", "が", "か", "عَلم", "علم", "한"]
    apart = [unicodedata.normalize("NFD", word) for word in words]
    trained = tp.Tokenizer.from_corpus(apart, add_special_tokens=False)
    ids = plain(trained(words)["input_ids"])
    assert trained.convert_ids_to_tokens(ids) == [[word] for word in words]
    assert plain(trained([word.upper() for word in apart])["input_ids"]) == ids

    stripped = tp.Tokenizer.from_corpus(words, strip_accents=True)
    assert stripped.convert_ids_to_tokens(plain(stripped("Año कुल")["input_ids"]))[1:-1] == ["ano", "कल"]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_a_trained_tokenizer_is_the_same_in_transformers_and_without_tf_text(model, tmp_path):
    trained = tp.Tokenizer.from_corpus(manual() + TEXTS[4:10], 900, model=model, extra_special_tokens=["<e>"])
    trained.save_pretrained(tmp_path)
    texts = [*TEXTS, "the <e>License"]
    assert_same(trained, transformers.AutoTokenizer.from_pretrained(tmp_path), texts, texts[::-1], **EVERYTHING)
    assert_portable_is_same(trained, texts, texts[::-1], **EVERYTHING)


def test_bpe_gives_any_text_back():
    trained = tp.Tokenizer.from_corpus([*manual(), "ab" * 5000, "я" * 5000], 2**31 - 1, model="bpe")
    texts = [*TEXTS, "It's hot (e-mail).", " two  spaces , a\ttab \n", "ሰላም ᓀᐦᐃᔭᐍᐏᐣ", "я" * 999]
    wanted = [text.encode() for text in texts]
    ids = trained(texts, split_special_tokens=True)["input_ids"]
    assert plain(trained.decode(ids, skip_special_tokens=True)) == wanted
    assert plain(trained.decode(trained(texts, add_special_tokens=False, padding=False)["input_ids"])) == wanted
    assert plain(trained.decode(trained("a [MASK]b")["input_ids"], skip_special_tokens=True)) == b"a b"


def test_the_options_of_bpe():
    trained = tp.Tokenizer.from_corpus(
        [f"<go>{text}" for text in CORPUS], 300, True, model="bpe", cls_token="<go>", mask_token=None
    )
    assert (trained.pad_token_id, trained.unk_token_id, trained.mask_token_id) == (0, None, None)
    assert trained.convert_ids_to_tokens(plain(trained("THE TEA")["input_ids"])) == ["<go>", "the", "Ġtea", "[SEP]"]
    assert "go" not in trained.get_vocab()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "unigram"}, "`model` must be one of"),
        ({"lowercase": "bpe"}, "`lowercase` must be one of"),
        ({"model": "bpe", "strip_accents": True}, "`strip_accents` is for"),
        ({"model": "bpe", "tokenize_chinese_chars": True}, "`tokenize_chinese_chars` is for"),
        ({"model": "bpe", "unk_token": "[UNK]"}, "`unk_token` is for"),
        ({"model": "bpe", "extra_special_tokens": ["[début]"]}, "Spell it in ASCII"),
        ({"model": "bpe", "vocab_size": 259}, "take 260 tokens"),
    ],
)
def test_bad_options_for_a_corpus(options, message):
    with pytest.raises(ValueError, match=message):
        tp.Tokenizer.from_corpus(CORPUS, **options)


@pytest.mark.parametrize("model", MODELS)
def test_names_of_files_are_no_corpus(model):
    path = ROOT / "LICENSE"
    for corpus in ([str(path)], tf.data.Dataset.list_files(str(path)), [path], path, str(path)):
        with pytest.raises((TypeError, ValueError), match="TextLineDataset"):
            tp.Tokenizer.from_corpus(corpus, model=model)
    assert "tea" in tp.Tokenizer.from_corpus([str(path), "tea", str(path)], model=model).get_vocab()
    with pytest.raises(ValueError, match="no words"):
        tp.Tokenizer.from_corpus([], model=model)


def test_bpe_is_as_short_on_new_texts_as_the_trainer_of_the_reference():
    theirs = tokenizers.ByteLevelBPETokenizer()
    theirs.train_from_iterator(manual()[::2], vocab_size=596, min_frequency=0, show_progress=False)
    ours = tp.Tokenizer.from_corpus(manual()[::2], 600, model="bpe", add_special_tokens=False)
    text = " ".join(manual()[1::2])
    assert len(ours(text)["input_ids"]) <= 1.03 * len(theirs.encode(text))


def test_texts_are_about_as_short_as_with_the_trainer_of_the_reference():
    theirs = tokenizers.Tokenizer(tokenizers.models.WordPiece())
    theirs.normalizer = tokenizers.normalizers.BertNormalizer()
    theirs.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    trainer = tokenizers.trainers.WordPieceTrainer(vocab_size=400, special_tokens=SPECIALS, show_progress=False)
    theirs.train_from_iterator(manual(), trainer)
    ours = tp.Tokenizer.from_corpus(manual(), vocab_size=400).get_vocab()
    text = " ".join(manual())
    their_length = len(theirs.encode(text))
    theirs.model = tokenizers.models.WordPiece(ours)
    assert len(theirs.encode(text)) <= 1.05 * their_length


def test_markers_in_a_corpus_get_ids(tmp_path):
    corpus = [f"[start] {text}<e|d>" for text in CORPUS]
    trained = tp.Tokenizer.from_corpus(corpus, vocab_size=60, extra_special_tokens=["[start]", "<e|d>"])
    assert trained.vocab_size <= 60
    assert "[" not in trained.get_vocab()
    ids = plain(trained("[start] tea<e|d>")["input_ids"])
    assert (ids[1], ids[-2]) == (5, 6)
    assert trained.decode(ids, skip_special_tokens=True) == b"tea"
    trained.save_pretrained(tmp_path)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path)("[start] tea<e|d>")["input_ids"] == ids
    with pytest.raises(TypeError, match="must be a list of strings"):
        tp.Tokenizer.from_corpus(corpus, extra_special_tokens="[start]")


class Bag(keras.Model):
    """Keras reaches its tokenizer by several paths, and stores it at only one."""

    def __init__(self, words):
        super().__init__()
        self.tokenizer = tp.Tokenizer.from_vocab([*SPECIALS, *words])
        self.steps = [self.tokenizer]
        self.embedding = tp.TokenEmbedding(self.tokenizer.vocab_size, 2)
        self.built = True

    def call(self, text):
        return keras.ops.sum(self.embedding(self.tokenizer(text)), (1, 2))


def functional_bag(words):
    bag = Bag(words)
    text = keras.Input((), dtype="string")
    return keras.Model(text, bag.call(text))


@pytest.mark.any_keras
@pytest.mark.parametrize("make", [Bag, functional_bag])
def test_weights_of_another_vocabulary_are_refused(make, tmp_path):
    path = tmp_path / "bag.weights.h5"
    saved, same, other = make("ab"), make("ab"), make("ba")
    saved.save_weights(path)
    same.load_weights(path)
    np.testing.assert_array_equal(same.weights[0], saved.weights[0])
    with pytest.raises(ValueError, match="another vocabulary"):
        other.load_weights(path)

    with h5py.File(path, "r+") as file:  # As earlier formats wrote it.
        names = []
        file.visit(names.append)
        (digest,) = (name for name in names if name.endswith("/vocabulary"))
        del file[digest]
    other.load_weights(path)
    np.testing.assert_array_equal(other.weights[0], saved.weights[0])


def test_a_backup_of_another_vocabulary_is_refused(tmp_path):
    def interrupt(epoch, logs):
        if epoch:
            raise InterruptedError

    def fit(words):
        model = functional_bag(words)
        model.compile("sgd", "mse", run_eagerly=True)
        callbacks = [keras.callbacks.BackupAndRestore(tmp_path), keras.callbacks.LambdaCallback(interrupt)]
        model.fit(tf.constant(["a", "b"]), np.zeros(2), epochs=2, callbacks=callbacks, verbose=0)

    with pytest.raises(InterruptedError):
        fit("ab")
    with pytest.raises(ValueError, match="another vocabulary"):
        fit("ba")


@pytest.mark.sweep
@pytest.mark.parametrize("name", [BERT, ALBERT, GPT2])
def test_save_pretrained(name, tmp_path):
    copy = tp.Tokenizer.from_config(tp.Tokenizer.from_tokenizer(reference(name), max_length=9).get_config())
    copy.save_pretrained(tmp_path)
    assert_same(copy, transformers.AutoTokenizer.from_pretrained(tmp_path), TEXTS, padding=False)
