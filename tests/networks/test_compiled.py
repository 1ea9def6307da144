"""Serving under XLA, and in int8."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from pytorch import tiny
from recorded import FACTS, assert_answers_equal, load, served
from support import MINILM, T5

import tensorpiece as tp
from tensorpiece.networks.compiled import chunk_sizes, rounded_up

TEXTS = [*tiny.TEXTS, "b " * 150, "a " * 120]


@pytest.mark.sweep
@pytest.mark.parametrize("family", ["roberta", "mpnet", "modernbert", "deberta-v2+convolution", "bart"])
def test_compiled_answers_are_the_plain_ones(family):
    model = load(tp.TextEmbedder, family, max_length=None)
    assert_answers_equal(model.infer(TEXTS, jit_compile=True), model.infer(TEXTS))


@pytest.mark.parametrize("longest", [32, 256, 512, 8192, 2**17])
def test_texts_of_any_length_have_at_most_twelve_shapes(longest):
    counts = np.unique(np.geomspace(1, max(longest, 256), 200).astype(np.int32))
    sizes = np.array([rounded_up(tf.constant(count), chunk_sizes(longest)) for count in counts])
    assert len(set(sizes)) <= 12
    assert (counts <= sizes).all()


@pytest.mark.slow
@pytest.mark.any_keras
def test_int8_is_saved_exported_and_not_trained(tmp_path):
    model = load(tp.TextClassifier)
    labels = [0] * len(TEXTS)
    model.enable_lora(2)
    model.compile(keras.optimizers.Adam(0.05))
    model.fit(TEXTS, labels, verbose=0)
    floats = model.infer(TEXTS)
    model.quantize("int8")
    answers = model.infer(TEXTS)
    assert 0 < np.abs(answers["logits"] - floats["logits"]).max() < 0.1
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert {weight.dtype for weight in loaded.encoder.weights if weight.name == "kernel"} == {"int8"}
    loaded.export(tmp_path / "export")
    assert_answers_equal(served(tmp_path / "export", text=TEXTS), answers)
    assert np.isfinite(loaded.evaluate(TEXTS, labels, verbose=0)[0])
    for refused in (
        lambda: loaded.fit(TEXTS, labels),
        lambda: loaded.save_pretrained(tmp_path),
        lambda: loaded.enable_lora(2),
    ):
        with pytest.raises(ValueError, match="quantized to int8"):
            refused()


def stored_sizes(model, folder):
    """The bytes of its `.keras` file, and of its export."""
    model.export(folder)
    export_size = sum(path.stat().st_size for path in folder.rglob("*"))
    model.save(folder / "model.keras")
    return np.array([(folder / "model.keras").stat().st_size, export_size])


@pytest.mark.slow
def test_minilm_in_int8(tmp_path):
    model = tp.TextEmbedder.from_pretrained(MINILM)
    texts = [*FACTS["texts"], FACTS["long_text"]]
    floats = model.infer(texts)["embedding"]
    float_sizes = stored_sizes(model, tmp_path / "floats")
    model.quantize("int8")
    cosines = (model.infer(texts)["embedding"] * floats).sum(1)
    # An empty text is only `[CLS]` and `[SEP]`, whose states have the largest outliers.
    assert (cosines > [0.995 if text else 0.99 for text in texts]).all()
    assert (stored_sizes(model, tmp_path / "int8") / float_sizes < 0.3).all()


@pytest.mark.slow
def test_t5_translates_in_int8():
    model = tp.TextGenerator.from_pretrained(T5)
    wanted = FACTS["generated"][T5]
    model.quantize("int8")
    assert model.infer(wanted["prompts"][0])["text"] == wanted["text"][0]
