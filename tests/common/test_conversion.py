"""What goes in comes out."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BERT, plain, rows_dataset, tokenizer

import tensorpiece as tp
from tensorpiece.common.conversion import as_tensor

LEAVES = [st.integers(-(2**63), 2**63 - 1), st.integers(0, 2**64 - 1), st.floats(allow_nan=False), st.booleans()]
LEAVES += [st.binary(), st.integers(-9, 9) | st.floats(-9, 9)]


@st.composite
def nests(draw):
    nest = draw(st.sampled_from(LEAVES))
    for _ in range(draw(st.integers(0, 4))):
        nest = st.lists(nest, max_size=3)
    return draw(nest)


def as_printed(tensor):
    """0.1 in float32 prints as 0.1."""
    values = plain(tensor)
    if tensor.dtype != tf.float32:
        return values
    return tf.nest.map_structure(lambda x: {x, float(str(np.float32(x)))}, values)


@settings(max_examples=400)
@given(nests())
def test_any_nest_of_lists(nest):
    converted = as_tensor(nest)
    tf.nest.assert_same_structure(plain(converted), nest)
    for given_leaf, leaf in zip(tf.nest.flatten(nest), tf.nest.flatten(as_printed(converted)), strict=True):
        assert given_leaf in leaf if isinstance(leaf, set) else given_leaf == leaf


@pytest.mark.parametrize(
    ("value", "wanted", "dtype"),
    [
        ([[], np.array([1, 2], np.uint16)], [[], [1, 2]], tf.uint16),
        ([np.array([1], np.uint8), tf.constant([-1, 2**40], tf.int64), (3,)], [[1], [-1, 2**40], [3]], tf.int64),
        ([np.array([2**63 - 1], np.uint64), [-1]], [[2**63 - 1], [-1]], tf.int64),
        (pd.Series([[1], [2, 3]], index=[5, 3]), [[1], [2, 3]], tf.int32),
        ([np.zeros((0, 2), "f"), np.ones((1, 2), "f")], [[], [[1, 1]]], tf.float32),
        ([[0, 0], [0.25]], [[0, 0], [0.25]], tf.float32),
        ([0.1], [np.float32(0.1)], tf.float32),
        ([1700000001.5, 1], [1700000001.5, 1], tf.float64),
        ([16777217, 0.5], [16777217, 0.5], tf.float64),
        ([tf.ragged.constant([[1], []]), [[2]]], [[[1], []], [[2]]], tf.int32),
        (["a\0", np.str_("é")], [b"a\0", "é".encode()], tf.string),
    ],
)
def test_rows_of_any_kind(value, wanted, dtype):
    assert (plain(as_tensor(value)), as_tensor(value).dtype) == (wanted, dtype)


@pytest.mark.parametrize("value", [{1}, iter([1])], ids=["set", "iterator"])
def test_what_is_no_sequence(value):
    with pytest.raises(TypeError, match="make a list of it"):
        as_tensor(value)


@pytest.mark.parametrize("value", [[1, None], [1, "a"], [[1], 2], [[], "a"], [2**64], [2**63, -1], [2**60 + 1, 0.5]])
def test_what_no_tensor_holds(value):
    with pytest.raises(TypeError, match="The data has"):
        as_tensor(value)


def test_a_batch_that_opens_with_an_empty_row():
    words = tokenizer(BERT)([[], ["a"]], [[], ["b"]], is_split_into_words=True, padding=False)
    assert plain(words["input_ids"]) == [[101, 102, 102], [101, 1037, 102, 1038, 102]]
    assert plain(tp.pad([[[], [1]], [[2], [3]]])[0]) == [[[0], [1]], [[2], [3]]]
    assert plain(tokenizer(BERT).decode([[[], [1037]], [[1038], []]])) == [[b"", b"a"], [b"b", b""]]


def test_a_dataframe_with_rows_of_unequal_length():
    table = pd.DataFrame({"input_ids": [[101, 102], [101]], "word_ids": [[None, 0], [None]], "time": [1700000001.5, 0]})
    wanted = {"input_ids": [[101, 102], [101, 0]], "word_ids": [[-1, 0], [-1, -1]], "time": [1700000001.5, 0]}
    assert plain(tp.Collator(tokenizer(BERT))(dict(table))) == wanted


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64", "int8", "int16"])
def test_a_fill_widens_the_type(dtype):
    rows = [np.array([101, 7, 102], dtype), np.array([101, 102], dtype)]
    examples = [{"input_ids": row, "labels": row} for row in rows]
    layer = tokenizer(BERT)
    wanted = [[101, 7, 102], [101, 102, -100]]
    assert plain(tp.Collator(layer)(examples)["labels"]) == plain(tp.pad(rows, -100)[0]) == wanted
    assert plain(tp.Seq2SeqCollator(layer, decoder_start_token_id=300)(examples)) == {
        "input_ids": [[101, 7, 102], [101, 102, 0]],
        "labels": wanted,
        "decoder_input_ids": [[300, 101, 7], [300, 101, 102]],
        "decoder_attention_mask": [[1, 1, 1], [1, 1, 0]],
    }
    dataset = rows_dataset([{"x": [1]}, {"x": [1, 2]}]).map(lambda row: tf.cast(row["x"], dtype))
    assert plain(next(iter(tp.batch(dataset, 2, pad_value=-300)))) == [[1, -300], [1, 2]]
    assert plain(tp.word_predictions([0, 2], rows[1])) == [101, -100, 102]
    assert plain(tp.align_labels([-1, 1], rows[1])) == [-100, 102]
    masked = tp.Masker(layer, 1.0, True)({"input_ids": np.tile(rows[0], (200, 1))})
    assert plain(masked["labels"]) == [[-100, 7, -100]] * 200
    assert np.max(masked["input_ids"]) > 255


def test_other_fills_that_do_not_fit():
    assert tp.pad([[1], []], -1)[0].dtype == tf.int32
    assert plain(tp.pad([np.ones(1, "float16"), []], -1e9)[0]) == [[1], [-1e9]]
    rows = [{"input_ids": [1, 2], "labels": [True, False]}, {"input_ids": [1], "labels": [True]}]
    assert plain(tp.Collator(tokenizer(BERT))(rows)["labels"]) == [[1, 0], [1, -100]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="No integer type"):
        tp.pad([[2**63], []], -1)
