"""Where TF Text is absent, as on Windows, tokenizers run in plain ops. `tests/tokenizer` also runs there."""

import json
import random

import keras
import pytest
import tensorflow as tf
import tokenizers
from recorded import close
from serving import SERVED_TEXT_OPS, Served, assert_stock_serving_runs, ops_of
from support import (
    BERT,
    ROBERTA,
    T5,
    TEXTS,
    assert_same,
    bert_reference,
    expected,
    needs_tf_text,
    plain,
    reference,
    run_python,
    tokenizer,
    without_tf_text,
)
from tokenizers import models, normalizers, pre_tokenizers

import tensorpiece as tp
from tensorpiece.tokenizer.portable.chains import LONGEST_RUN
from tensorpiece.tokenizer.text.repair import repaired

ON_THE_OTHER_ROUTE = """
import json, sys
sys.modules["tensorflow_text"] = None  # Python then finds no such package.
import keras, tensorflow as tf, tensorpiece
model = keras.saving.load_model("with.keras")
answers = model(tf.constant(json.loads(sys.argv[1])))
model.save("without.keras")
print(json.dumps(answers.numpy().tolist()))
"""
IMPORT = """
import json
try:
    import tensorpiece
except ImportError as error:
    print(json.dumps(str(error)))
"""


@needs_tf_text
@pytest.mark.slow
def test_a_keras_file_does_not_depend_on_the_route(tmp_path):
    layer = tp.Tokenizer.from_tokenizer(bert_reference(["hello", "world", "cafe", "a", "##a", "中", ".", "x"]))
    model = tp.Sequential([layer, tp.TokenEmbedding(layer.vocab_size, 4), tp.Pooling()])
    wanted = model(TEXTS)
    model.save(tmp_path / "with.keras")
    close(run_python(ON_THE_OTHER_ROUTE, json.dumps(TEXTS), cwd=tmp_path), wanted)
    returned = keras.saving.load_model(tmp_path / "without.keras")
    close(returned(TEXTS), wanted)
    assert returned.layers[0].get_config() == layer.get_config()


@without_tf_text
def test_a_broken_tf_text_is_an_error(tmp_path):
    (tmp_path / "tensorflow_text.py").write_text('raise ImportError("undefined symbol")')
    assert run_python(IMPORT, cwd=tmp_path) == "undefined symbol"


@without_tf_text
@pytest.mark.sweep
@pytest.mark.parametrize("name", [ROBERTA, BERT, T5])
def test_a_saved_model_runs_in_a_session(name, tmp_path):
    folder = tmp_path / "Zoë"  # On Windows, TensorFlow itself can't save there.
    tp.Tokenizer.from_tokenizer(reference(name), max_length=32, max_text_bytes=10**6).export(folder / "1")
    assert ops_of(folder / "1").isdisjoint(SERVED_TEXT_OPS)
    assert_stock_serving_runs(folder / "1")
    served = Served(folder / "1")
    # In one piece, cut once, cut again, and in chunks.
    for texts in (TEXTS, ["a word " * 9000], ["a" + " " * 9000 + "b " * 9000], TEXTS * 200):
        wanted = expected(reference(name), texts, max_length=32)
        assert plain(served(text=[text.encode() for text in texts])) == wanted
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_text_bytes=1000000"):
        served(text=["a" * (10**6 + 1)])


@without_tf_text
def test_a_run_has_a_lower_limit_unless_truncation_skips_it():
    run = "a" * (LONGEST_RUN + 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="unbroken run of over 16384 bytes"):
        tokenizer(ROBERTA)([run])
    assert_same(tokenizer(ROBERTA), reference(ROBERTA), ["word " * 9000 + run])


@without_tf_text
def test_a_limit_is_checked_before_any_tokenizing():
    """Tokenizing this text would fail on its run."""
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"max_text_bytes=16777216.*\[1\] \[16777217\]"):
        tokenizer(ROBERTA)(["a", "a" * (2**24 + 1)])


@without_tf_text
@pytest.mark.parametrize(
    ("stage", "component", "name"),
    [
        ("normalizer", normalizers.Prepend("▁"), "Prepend"),
        ("pre_tokenizer", pre_tokenizers.Split(" ", "isolated"), "LiteralSplit"),
        ("model", models.Unigram([("a", -1.0)], 0, byte_fallback=True), "byte_fallback"),
    ],
)
def test_what_needs_the_kernels_is_refused_by_name(stage, component, name):
    backend = tokenizers.Tokenizer(models.Unigram([("a", -1.0)], 0))
    setattr(backend, stage, component)
    with pytest.raises(ValueError, match=f"needs TF Text.*{name}"):
        tp.Tokenizer.from_tokenizer(backend)


def test_texts_are_repaired_as_in_python():
    choose = random.Random(0)
    parts = [*(bytes([byte]) for byte in b"\0a\x80\xa0\xbf\xc0\xc3\xe0\xed\xef\xf0\xf4\xff")]
    parts += [character.encode() for character in "é中🦊\ufeff\uffff"]
    noise = [b"".join(choose.choices(parts, k=choose.randrange(6))) for _ in range(2000)]
    for texts in (noise, [b""], []):
        wanted = [text.decode(errors="replace").encode() for text in texts]
        assert plain(repaired(tf.constant(texts, tf.string))) == wanted


@without_tf_text
def test_whole_word_masking_by_the_marker_of_t5():
    layer = tp.Tokenizer.from_tokenizer(reference(T5), mask_token="<extra_id_0>")
    encoding = layer(["Snowboarding unaffable tokenization, cat"] * 300, return_word_ids=True)
    words = encoding.pop("word_ids").numpy()[0]
    chosen = tp.Masker(layer, 0.5, whole_word=True, seed=0)(encoding)["labels"].numpy() != -100
    moves_together = (chosen[:, :-2] == chosen[:, 1:-1]).all(axis=0)
    assert moves_together.tolist() == (words[:-2] == words[1:-1]).tolist()
