"""Checkpoints, sample texts and the comparison with the reference."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tokenizers
import transformers

import tensorpiece as tp
from tensorpiece.common.converting import converting
from tensorpiece.common.internals import HAS_TF_TEXT
from tensorpiece.tokenizer.portable.text_bytes import TextBytes

needs_tf_text = pytest.mark.skipif(not HAS_TF_TEXT, reason="It needs TF Text's kernels")
without_tf_text = pytest.mark.skipif(HAS_TF_TEXT, reason="It runs in the environment that has no TF Text")

ROOT = Path(__file__).parent.parent
BERT = "google-bert/bert-base-uncased"
CASED = "google-bert/bert-base-cased"
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"
DISTILBERT = "distilbert/distilbert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
NER = "dslim/bert-base-NER"
TINY = "google/bert_uncased_L-2_H-128_A-2"
T5 = "google-t5/t5-small"
FLAN = "google/flan-t5-small"
XLMR = "FacebookAI/xlm-roberta-base"
PARAPHRASE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
GPT2 = "openai-community/gpt2"
ROBERTA = "FacebookAI/roberta-base"
MODERN = "answerdotai/ModernBERT-base"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ALBERT = "albert/albert-base-v2"
BPE = [GPT2, ROBERTA, "facebook/bart-large-cnn", MODERN, SMOL]
WORDPIECE = [BERT, CASED, MULTILINGUAL, DISTILBERT, MINILM, MPNET, NER]
UNIGRAM = [T5, FLAN, XLMR, PARAPHRASE]
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
EVERYTHING = {
    "return_token_type_ids": True,
    "return_special_tokens_mask": True,
    "return_offsets_mapping": True,
    "return_word_ids": True,
    "return_sequence_ids": True,
}

TEXTS = [
    "Hello world",
    "",
    "   \t\r\n",
    "note\nbook and\r\nmore",
    "Straße … ＡＢ İstanbul ΟΔΟΣ ﬁne ½ ™",
    "a\u00adb \u200bjoined\x00 \ufeffby\u0085 nothing",
    "café cafe\u0301 Vie\u0323\u0302t ª\u0301 naïve",
    "한국어 토큰 中文分词。日本語のテキスト \U0002b820",
    "การตัดคำภาษาไทยไม่มีช่องว่างระหว่างคำจึงทำให้คำยาวมากกว่าหนึ่งร้อยไบต์",
    "α b \u166d \u2e43 \U000111c9 \uffff 😀👩\u200d👩\u200d👧 x",
    "a [MASK] b[SEP]c [sep] <mask> <unk>x </s><s> <UNK> <extra_id_0>. Hello<extra_id_12>",
    "hmmm.... sooo goood!!! lol xxx www.example.org/#a##b don't , do not",
    "a" * 100 + " " + "a" * 101 + " " + "α" * 100 + "," + "α" * 101 + " " + "я" * 51,
    "x\u0301\u1b44 y\U0001d16d\U0001d165 z",
    "playing snowboarding unaffable tokenization",
]


@functools.cache
def reference(name):
    return transformers.AutoTokenizer.from_pretrained(name)


@functools.cache
def tokenizer(name):
    return tp.Tokenizer.from_tokenizer(reference(name))


def fresh_reference(name):
    """One that a test may change."""
    return transformers.AutoTokenizer.from_pretrained(name)


def bert_reference(tokens, **settings):
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys([*SPECIALS, *tokens]))}
    return transformers.BertTokenizer(vocab=vocabulary, **settings)


def edited_reference(original, edit):
    """A reference whose tokenizer.json has been through `edit`."""
    pipeline = json.loads(original.backend_tokenizer.to_str())
    edit(pipeline)
    backend = tokenizers.Tokenizer.from_str(json.dumps(pipeline))
    return transformers.TokenizersBackend(tokenizer_object=backend, pad_token=original.pad_token)


def plain(value):
    """Any nest of tensors as Python lists."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value.to_list() if isinstance(value, tf.RaggedTensor) else np.asarray(value).tolist()


def expected(oracle, text, text_pair=None, **options):
    """What the reference gives for a batch, under tensorpiece's options and defaults."""
    options = {"padding": True, "truncation": True} | options
    extras = [name for name in ("word_ids", "sequence_ids") if options.pop(f"return_{name}", False)]
    side = oracle.truncation_side
    oracle.truncation_side = options.pop("truncation_side", side)
    try:
        encoding = oracle(text, text_pair, **options)
    finally:
        oracle.truncation_side = side
    outputs = json.loads(json.dumps(dict(encoding)))
    for name in extras:
        rows = (getattr(encoding, name)(row) for row in range(len(encoding["input_ids"])))
        outputs[name] = [[-1 if entry is None else entry for entry in row] for row in rows]
    return outputs


def assert_same(ours, oracle, text, text_pair=None, **options):
    actual = plain(ours(text, text_pair, **options))
    wanted = expected(oracle, text, text_pair, **options)
    assert actual.keys() == wanted.keys()
    for name in wanted:
        for row, (got, want) in enumerate(zip(actual[name], wanted[name], strict=True)):
            assert got == want, f"{name} of row {row}: {text[min(row, len(text) - 1)]!a:.300}"


def as_bytes(texts):
    """As ONNX and LiteRT take texts."""
    return np.array([tf.compat.as_bytes(text) for text in texts]).view(np.uint8).reshape(len(texts), -1)


def assert_portable_is_same(ours, *texts, **options):
    """The route without TF Text against the kernels, in the ops that ONNX and LiteRT get."""
    if not HAS_TF_TEXT:  # `ours` then runs these ops itself, and the caller compares it with the reference.
        return
    texts = [[tf.compat.as_bytes(text).rstrip(b"\0") for text in each] for each in texts]
    wanted = plain(ours(*texts, **options))
    with converting():
        actual = plain(ours(*(TextBytes(tf.constant(as_bytes(each))) for each in texts), **options))
    assert actual.keys() == wanted.keys()
    for name in wanted:
        for row, (got, want) in enumerate(zip(actual[name], wanted[name], strict=True)):
            assert got == want, f"{name} of row {row}: {texts[0][min(row, len(texts[0]) - 1)]!a:.300}"


def portable(ours):
    """`ours` on the route without TF Text, for `assert_same`. It gets strings, which may end in NUL."""

    def encode(text, text_pair=None, **options):
        texts = [TextBytes(tf.constant(each)) for each in (text, text_pair) if each is not None]
        with converting():
            return ours(*texts, **options)

    return encode


def run_python(script, *arguments, cwd=None, **environment):
    """Runs a script in a new process, and returns what its last line prints as JSON."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    paths = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths} | environment
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


def rows_dataset(rows):
    """A dataset of dicts of lists and numbers."""
    columns = {name: tf.ragged.constant([row[name] for row in rows]) for name in rows[0]}
    return tf.data.Dataset.from_tensor_slices(columns)


_FOLDERS = tempfile.TemporaryDirectory()


def mistral_file(name):
    """A real tokenizer file from Mistral's own package, which the Makefile unpacks beside the environment's others."""
    return Path(sys.prefix, "mistral-common", "mistral_common", "data", name)


@functools.cache
def mistral_reference():
    if not HAS_TF_TEXT:
        pytest.skip("Byte fallback needs TF Text's kernels")
    folder = Path(_FOLDERS.name, "mistral")
    folder.mkdir()
    shutil.copy(mistral_file("tokenizer.model.v1"), folder / "tokenizer.model")
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "LlamaTokenizer", "add_bos_token": True})
    )
    return transformers.AutoTokenizer.from_pretrained(folder)
