"""What the tokenizer takes, the shapes that it gives, and what it refuses."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import BERT, MPNET, T5, TINY, plain, reference, tokenizer

import tensorpiece as tp

HELLO = [101, 7592, 102]
WORLD = [101, 2088, 102]


def ids(text, *args, **options):
    return plain(tokenizer(BERT)(text, *args, **options)["input_ids"])


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("hello", HELLO),
        (b"hello", HELLO),
        (np.str_("hello"), HELLO),
        (np.array("hello"), HELLO),
        ("", [101, 102]),
        (["hello", b"world"], [HELLO, WORLD]),
        (("hello",), [HELLO]),
        (np.array(["hello", "world"]), [HELLO, WORLD]),
        (np.array([b"hello", b"world"]), [HELLO, WORLD]),
        (np.array(["hello", "world"], object), [HELLO, WORLD]),
        (pd.Series(["hello", "world"], index=[7, 3]), [HELLO, WORLD]),
        (pd.Series(["hello"], dtype="category"), [HELLO]),
        (pd.DataFrame({"text": ["hello", "world"]}), [HELLO, WORLD]),
        ([tf.constant("hello")], [HELLO]),
        ([["hello"], ["world"]], [HELLO, WORLD]),
        ([["hello", "world"]], [[HELLO, WORLD]]),
        ([[["hello"]]], [[[HELLO]]]),
        ([], []),
        (np.array([]), []),
        (pd.Series([], dtype=object), []),
    ],
)
def test_inputs(text, wanted):
    assert ids(text) == wanted
    assert ids(text, padding=False) == wanted


@pytest.mark.parametrize("name", [BERT, MPNET, T5])
def test_empty_batch_with_every_output(name):
    options = {"return_offsets_mapping": True, "return_word_ids": True, "padding": "max_length", "max_length": 8}
    outputs = tokenizer(name)([], [], **options, padding_side="left")
    assert outputs["input_ids"].shape == (0, 8)
    assert outputs["offset_mapping"].shape == (0, 8, 2)
    assert tokenizer(name)([], return_overflowing_tokens=True)["input_ids"].shape == (0, 0)


def test_output_is_a_plain_dict_of_int32():
    outputs = tokenizer(BERT)("hello")
    assert type(outputs) is dict
    assert list(outputs) == ["input_ids", "token_type_ids", "attention_mask"]
    assert {value.dtype for value in outputs.values()} == {tf.int32}


def test_unknown_rank():
    function = tf.function(tokenizer(BERT), input_signature=[tf.TensorSpec(None, tf.string)])
    for text in ("hello", ["hello", "a b"], [["hello"], ["a b"]], [["hello", "a b"]], [[["a"]]]):
        assert plain(function(tf.constant(text))["input_ids"]) == ids(text)


@pytest.mark.parametrize(("shape", "batch"), [((), ()), ((None,), (None,)), ((4, 1), (4,)), ((None, 3), (None, 3))])
def test_static_shapes(shape, batch):
    options = {"padding": "max_length", "max_length": 16, "return_offsets_mapping": True, "max_target_length": 4}
    function = tf.function(lambda text: tokenizer(BERT)(text, text_target=text, **options))
    traced = function.get_concrete_function(tf.TensorSpec(shape, tf.string)).structured_outputs
    symbolic = keras.KerasTensor(shape, "string")
    for outputs in (traced, tokenizer(BERT)(symbolic, text_target=symbolic, **options)):
        assert tuple(outputs["input_ids"].shape) == (*batch, 16)
        assert tuple(outputs["offset_mapping"].shape) == (*batch, 16, 2)
        assert tuple(outputs["labels"].shape) == (*batch, 4)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [BERT, T5])
def test_dataset_map_before_and_after_batching(name):
    texts = [f"text number {number} " * (number % 5) for number in range(64)]
    dataset = tf.data.Dataset.from_tensor_slices(texts)
    wanted = reference(name)(texts)["input_ids"]
    mapped = dataset.map(tokenizer(name), num_parallel_calls=tf.data.AUTOTUNE)
    assert [plain(row["input_ids"]) for row in mapped] == wanted
    batched = dataset.batch(16).map(lambda text: tokenizer(name)(text, padding=False), num_parallel_calls=4)
    assert [row for rows in batched for row in plain(rows["input_ids"])] == wanted
    pairs = tf.data.Dataset.zip(dataset, dataset).map(tokenizer(name))
    assert [plain(row["input_ids"]) for row in pairs] == reference(name)(texts, texts)["input_ids"]


def test_new_shapes_and_lengths_need_no_new_trace():
    layer = tp.Tokenizer.from_tokenizer(reference(BERT))
    for size in range(1, 8):
        assert layer(["a b c d e f"] * size, max_length=size + 1)["input_ids"].shape == (size, size + 1)
    assert (len(layer._runner._fast_traces), len(layer._runner._traces)) == (1, 0)
    for text in ("[MASK]", "a " * 9000, "a"):
        assert plain(layer([text])) == dict(reference(BERT)([text], truncation=True))
    assert (len(layer._runner._fast_traces), len(layer._runner._traces)) == (1, 1)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (5, TypeError, "must hold strings"),
        (None, TypeError, "must hold strings"),
        (["a", None], TypeError, "missing values"),
        (pd.Series(["a", np.nan]), TypeError, "missing values"),
        (tf.constant([1]), TypeError, "int32"),
        (np.array([1.5]), TypeError, "float"),
        ({"text": "a"}, TypeError, "dict"),
        ([["a"], ["b", "c"]], ValueError, "is_split_into_words"),
        ("\ud800", ValueError, "surrogate"),
        (keras.Input((), dtype="float32"), TypeError, "float32"),
        ([keras.Input((), dtype="string")] * 2, TypeError, "two arguments"),
    ],
)
def test_bad_text(text, error, message):
    with pytest.raises(error, match=message):
        ids(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_lenght": 8}, "Did you mean `max_length`"),
        ({"padding": "yes"}, "`padding` must be one of"),
        ({"truncation": 1}, "`truncation` must be one of"),
        ({"padding_side": "top"}, "`padding_side`"),
        ({"add_special_tokens": "no"}, "`add_special_tokens`"),
        ({"max_length": 0}, "at least 1"),
        ({"max_length": 8.0}, "integer"),
        ({"max_length": 1}, "no room"),
        ({"padding": False, "pad_to_multiple_of": 8}, "contradicts"),
        ({"max_length": 10, "pad_to_multiple_of": 8}, "not a multiple"),
        ({"stride": 2}, "return_overflowing_tokens"),
        ({"return_overflowing_tokens": True, "truncation": False}, "needs `truncation`"),
        ({"return_overflowing_tokens": True, "max_length": 6, "stride": 4}, "overlap"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        ids("a", **options)
    with pytest.raises(ValueError, match=message):
        tp.Tokenizer.from_tokenizer(reference(BERT), **options)


def test_return_tensors_of_transformers():
    assert ids("hello", return_tensors="tf") == HELLO
    with pytest.raises(ValueError, match=r"call `\.numpy\(\)`"):
        ids("hello", return_tensors="np")


def test_an_encoder_takes_ids_only_by_name():
    encoder = tp.Encoder.from_pretrained(TINY, load_weights=False, num_hidden_layers=1)
    symbolic = keras.Input((None,), dtype="int32")
    for inputs in ([symbolic, symbolic], (tf.constant([HELLO]), tf.ones([1, 3])), np.array([HELLO])):
        with pytest.raises(TypeError, match='"input_ids": ids, "attention_mask": mask'):
            encoder(inputs)


def test_bad_pairs():
    with pytest.raises(ValueError, match="no room for the 3"):
        ids("a", "b", max_length=2)
    with pytest.raises(ValueError, match="same batch size"):
        ids(["a"], ["b", "c"])
    with pytest.raises(ValueError, match="same batch size"):
        ids("a", ["b"])
    function = tf.function(tokenizer(BERT), input_signature=[tf.TensorSpec([None], tf.string)] * 2)
    with pytest.raises(tf.errors.InvalidArgumentError, match="same batch size"):
        function(["a"], ["b", "c", "d"])
    with pytest.raises(TypeError, match="text, label"):
        tf.data.Dataset.from_tensor_slices((["a"], [1])).map(tokenizer(BERT))


def test_padding_never_cuts():
    with pytest.raises(tf.errors.InvalidArgumentError, match="padding never cuts"):
        ids("a b c", padding="max_length", max_length=4, truncation=False)


def test_an_option_turned_off_for_a_call_takes_its_settings_along():
    layer = tp.Tokenizer.from_pretrained(BERT, pad_to_multiple_of=8, return_overflowing_tokens=True, stride=2)
    assert plain(layer(["hello"], padding=False, return_overflowing_tokens=False)["input_ids"]) == [HELLO]


def test_a_column_is_squeezed_only_if_its_static_shape_says_so():
    def traced(shape):
        function = tf.function(tokenizer(BERT), input_signature=[tf.TensorSpec(shape, tf.string)])
        return plain(function([["hello"]])["input_ids"])

    assert (traced([None, 1]), traced([None, None])) == ([HELLO], [[HELLO]])
