"""Every option of a task model has its effect or is refused, and a dataset's class names are never lost."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from recorded import TASKS, checkpoint, load

import tensorpiece as tp
from tensorpiece.tokenizer.options import OPTION_NAMES

TEXTS = ["a b c d e f g " * 6, "a [SEP] b </s>", "a"]
# Each differs from the default.
OPTIONS = {
    "padding": ["max_length", False],
    "truncation": [False],
    "max_length": [16],
    "max_target_length": [4],
    "pad_to_multiple_of": [16],
    "padding_side": ["left"],
    "truncation_side": ["left"],
    "add_special_tokens": [False],
    "split_special_tokens": [True],
    "return_token_type_ids": [False],
    "return_attention_mask": [False],
    "offset_unit": ["byte"],
    "stride": [2],
    "max_text_bytes": [8],
    "max_batch_bytes": [8],
}
FLAGS = ("special_tokens_mask", "word_ids", "sequence_ids", "offsets_mapping", "overflowing_tokens")
OPTIONS |= {name: [True] for name in ("is_split_into_words", *(f"return_{flag}" for flag in FLAGS))}


def what_the_network_gets(model):
    """In `predict`, and a generator's limits in training."""
    seen = [getattr(getattr(model, "_lengths", None), "settings", None)]
    for texts in (TEXTS, TEXTS[1:]):
        try:
            preprocessor = model._preprocessor()
            tokens = preprocessor.model_inputs(dict.fromkeys(preprocessor.all_text_keys, tf.constant(texts)))
            seen.append({name: np.asarray(values).tolist() for name, values in tokens.items()})
        except (ValueError, tf.errors.InvalidArgumentError):
            seen.append(None)
    return seen


def test_all_options_are_tried():
    assert set(OPTIONS) == set(OPTION_NAMES) - {"max_word_bytes"}  # That one is for Unigram and BPE.


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.parametrize("kind", TASKS, ids=lambda kind: kind.__name__)
def test_each_option_has_its_effect_or_is_refused(kind):
    usual = what_the_network_gets(load(kind))
    ignored = []
    for name, values in OPTIONS.items():
        for value in values:
            try:
                model = load(kind, **{name: value})
            except ValueError as error:
                assert name in str(error)
            else:
                if what_the_network_gets(model) == usual:
                    ignored.append((name, value))
    # Only a pair has token types to leave out. A generator gives the same texts for ids that are padded on either side.
    harmless = {tp.TextClassifier: [], tp.TextGenerator: ["return_token_type_ids", "padding_side"]}
    assert {name for name, _ in ignored} <= set(harmless.get(kind, ["return_token_type_ids"]))


def test_windows_are_refused_with_their_recipe():
    windows = {"return_overflowing_tokens": True, "stride": 2, "max_length": 8}
    for options in (windows, {"tokenizer": tp.Tokenizer.from_pretrained(checkpoint(), **windows)}):
        with pytest.raises(ValueError, match="A document that is longer than the model"):
            tp.TextEmbedder.from_pretrained(checkpoint(), **options)


@pytest.mark.parametrize("kind", [tp.TextClassifier, tp.TextEmbedder])
def test_no_matrix_of_texts_is_predicted(kind):
    model = load(kind)
    for rows in (2, 3):
        with pytest.raises(ValueError, match="flatten it or call the model"):
            model.predict([["a", "b", "c"]] * rows)
    assert model([["a", "b", "c"]] * 2).shape[:2] == (2, 3)


def test_class_names_are_not_lost_on_the_way(tmp_path):
    for name, text in (("neg", "a"), ("pos", "b c")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.txt").write_text(text)
    dataset = keras.utils.text_dataset_from_directory(tmp_path, verbose=False)
    for labels in (["neg", "pos"], ["pos", "neg"]):
        model = tp.TextClassifier.from_pretrained(checkpoint(), labels=labels)
        model.compile(run_eagerly=True)
        wanted = pytest.approx(model.evaluate(["a", "b c"], ["neg", "pos"], verbose=0))
        assert model.evaluate(dataset, verbose=0) == wanted
        later = dataset.cache().prefetch(1)
        if labels != dataset.class_names:
            with pytest.raises(ValueError, match=r"set `dataset.class_names`"):
                model.evaluate(later, verbose=0)
            later.class_names = dataset.class_names
        assert model.evaluate(later, verbose=0) == wanted
