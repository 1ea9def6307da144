"""Which features follow the tokens, and that none vanishes."""

import numpy as np
import pytest
import tensorflow as tf
from support import BERT, SPECIALS, T5, bert_reference, plain, tokenizer

import tensorpiece as tp

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ONE_HOT = [{"input_ids": [101, 7, 102], "labels": [0, 1, 0]}]
WIDE = {"input_ids": tf.constant([[101, 7, 102, 0]]), "attention_mask": tf.constant([[1, 1, 1, 0]])}
EAGER_OR_GRAPH = pytest.mark.parametrize("wrap", [lambda function: function, tf.function])


def test_a_vector_as_long_as_its_row():
    def labels(**declared):
        return plain(tp.Collator(tokenizer(BERT), pad_to_multiple_of=4, **declared)(ONE_HOT)["labels"])

    assert labels(per_example=["labels"]) == [[0, 1, 0]]
    assert labels(per_token=["labels"]) == [[0, 1, 0, -100]]
    assert plain(tp.Collator(tokenizer(BERT))(ONE_HOT)["labels"]) == [[0, 1, 0]]


@EAGER_OR_GRAPH
def test_an_ambiguous_feature_is_refused(wrap):
    y = tf.constant([[1, 2, 3, 4]])
    collator = wrap(tp.Collator(tokenizer(BERT)))
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=r"per_token=.*y.*per_example="):
        collator(WIDE, y)
    assert plain(collator(WIDE, tf.constant([[1, 2, 3, -100]]))[1]) == [[1, 2, 3]]
    declared = tp.Collator(tokenizer(BERT), per_example=["y"], per_token=["sample_weight"])
    copy = tp.Collator.from_config(declared.get_config())
    assert plain(wrap(copy)(WIDE, {"a": y}, y)[1:]) == ({"a": [[1, 2, 3, 4]]}, [[1, 2, 3]])


def test_features_that_show_what_they_are():
    rows = [{"input_ids": [101, 7, 102], "labels": [-100, 1, -100], "copy": [101, 7, 102], "pair": [1, 2]}]
    batch = plain(tp.Collator(tokenizer(BERT), max_length=2)(rows))
    assert batch == {"input_ids": [[101, 102]], "labels": [[-100, -100]], "copy": [[101, 102]], "pair": [[1, 2]]}


def test_declaring_mistakes():
    with pytest.raises(ValueError, match="one entry for each token"):
        tp.Collator(tokenizer(BERT), per_example=["y"], per_token=["y"])
    with pytest.raises(ValueError, match="Did you mean 'labels'"):
        tp.Collator(tokenizer(BERT), per_example=["label"])(ONE_HOT)
    with pytest.raises(ValueError, match="no sequences"):
        tp.Collator(tokenizer(BERT), per_token=["y"])(ONE_HOT, [1])


@pytest.mark.parametrize("kind", [tp.Collator, tp.Seq2SeqCollator])
def test_every_feature_needs_a_row_for_each_example(kind):
    collator = kind(tokenizer(BERT))
    ids = tf.ragged.constant([[101, 102], [101]])
    with pytest.raises(ValueError, match="It has 3 rows, and input_ids has 2"):
        collator({"input_ids": ids}, [[1], [2], [3]])
    signature = [tf.RaggedTensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int32)]
    traced = tf.function(lambda ids, other: collator({"input_ids": ids, "other": other}), input_signature=signature)
    with pytest.raises(tf.errors.InvalidArgumentError, match="one row for each"):
        traced(ids, [1, 2, 3])


def test_the_end_token_also_pads():
    oracle = bert_reference(["a", "<end>"], pad_token="<end>", eos_token="<end>")
    layer = tp.Tokenizer.from_tokenizer(oracle, add_special_tokens=False)
    end = len(SPECIALS) + 1
    rows = [[5, end], [5, end, end, end], [end, 5, 5], [end, end]]
    batch = plain(tp.Seq2SeqCollator(layer)([{"input_ids": row, "labels": row, "n": row} for row in rows]))
    assert batch["labels"] == [[5, end, -100], [5, end, -100], [end, 5, 5], [end, -100, -100]]
    assert batch["n"] == [[5, end, 0], [5, end, 0], [end, 5, 5], [end, 0, 0]]


@EAGER_OR_GRAPH
@pytest.mark.parametrize("start", [None, 0])
def test_nothing_vanishes_without_labels(wrap, start):
    features = {
        "input_ids": tf.ragged.constant([[5, 1], [1]]),
        "decoder_input_ids": tf.ragged.constant([[0], [0, 8, 9]]),
    }
    collator = wrap(tp.Seq2SeqCollator(tokenizer(T5), max_target_length=2, decoder_start_token_id=start))
    batch, y, weights = collator(features, None, tf.constant([0.5, 2]))
    assert (plain(batch["decoder_input_ids"]), y, plain(weights)) == ([[0, 0], [0, 8]], None, [0.5, 2])
    assert plain(wrap(tp.Collator(tokenizer(T5)))(features, None, tf.constant([0.5, 2]))[2]) == [0.5, 2]


@pytest.mark.parametrize(("side", "wanted"), [("right", [[0, 4, 5]]), ("left", [[0, 5, 6]])])
def test_supplied_decoder_inputs_stay_one_behind_the_cut_labels(side, wanted):
    layer = tp.Tokenizer.from_pretrained(T5, truncation_side=side)
    rows = [{"input_ids": [1], "labels": [4, 5, 6, 1], "decoder_input_ids": [0, 4, 5, 6]}]
    assert plain(tp.Seq2SeqCollator(layer, max_target_length=3)(rows)["decoder_input_ids"]) == wanted
    with pytest.raises(ValueError, match="than the supplied ones"):
        tp.Seq2SeqCollator(layer, decoder_start_token_id=9)(rows)


@EAGER_OR_GRAPH
@pytest.mark.parametrize("make", [tf.constant, tf.ragged.constant, lambda rows: np.array(rows, "uint8")])
def test_answer_positions_in_columns(wrap, make):
    ids = tf.ragged.constant([[101, 5, 6, 7, 8, 102]] * 2)
    features = {"input_ids": ids, "start_positions": make([[3], [1]]), "end_positions": make([[4], [2]])}
    batch = plain(wrap(tp.Collator(tokenizer(BERT), max_length=5))(features))
    assert (batch["start_positions"], batch["end_positions"]) == ([[0], [1]], [[0], [2]])


def test_a_width_that_nobody_chose_is_told():
    with pytest.warns(UserWarning, match="no `max_target_length`.*512"):
        tp.Seq2SeqCollator(tokenizer(T5), max_source_length=16, padding="max_length")
