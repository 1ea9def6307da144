"""`batch` and `length_stats`."""

import numpy as np
import pytest
import tensorflow as tf
from support import BERT, plain, rows_dataset, tokenizer

import tensorpiece as tp

LENGTHS = np.random.default_rng(0).geometric(0.08, 1001).clip(1, 90)


def unknown_shapes(values, dtype=tf.int64):
    return tf.data.Dataset.from_generator(lambda: iter(values), output_signature=tf.TensorSpec(None, dtype))


def numbered_encodings():
    texts = tf.data.Dataset.from_tensor_slices((["a " * length for length in LENGTHS], range(len(LENGTHS))))
    return texts.map(lambda text, number: (tokenizer(BERT)(text), number)).cache()


def test_any_nest():
    dataset = tf.data.Dataset.zip(
        (tf.data.Dataset.from_tensor_slices(["a", "bc"]), unknown_shapes([[1], [2, 3]])),
        rows_dataset([{"words": ["x"], "n": 1, "f": [0.5, 1.5]}, {"words": ["y", "z"], "n": 2, "f": []}]),
    )
    batches = tp.batch(dataset, 2, pad_value=-1)
    assert batches.element_spec[0][1].shape.as_list() == [None, None]
    assert plain(next(iter(batches))) == (
        ([b"a", b"bc"], [[1, -1], [2, 3]]),
        {"words": [[b"x", b""], [b"y", b"z"]], "n": [1, 2], "f": [[0.5, 1.5], [-1, -1]]},
    )


@pytest.mark.parametrize("values", [[[[1]]], [1]])
def test_unknown_shape_must_be_a_sequence(values):
    with pytest.raises(tf.errors.InvalidArgumentError, match="read as a 1-D sequence"):
        list(tp.batch(unknown_shapes(values), 2))


def test_tokens_of_unequal_length_need_a_collator():
    equal = rows_dataset([{"input_ids": [1, 2]}, {"input_ids": [3, 4]}])
    assert plain(next(iter(tp.batch(equal, 2)))) == {"input_ids": [[1, 2], [3, 4]]}
    uneven_labels = rows_dataset([{"input_ids": [1], "labels": [1]}, {"input_ids": [3], "labels": [1, 2]}])
    for dataset in (numbered_encodings(), uneven_labels):
        with pytest.raises(tf.errors.InvalidArgumentError, match="Pass collator="):
            list(tp.batch(dataset, 8))


def test_tuples_get_their_fills():
    rows = rows_dataset([{"input_ids": [101, 7, 102]}, {"input_ids": [101, 102]}])
    dataset = rows.map(lambda x: (x, x["input_ids"] % 2, tf.ones_like(x["input_ids"], tf.float32)))
    _, labels, weights = plain(next(iter(tp.batch(dataset, 2, collator=tp.Collator(tokenizer(BERT))))))
    assert (labels, weights) == ([[1, 1, 0], [1, 0, -100]], [[1, 1, 1], [1, 1, 0]])
    one_hot = tp.batch(rows.map(lambda x: (x, [0, 1, 0], 2.0)), 2, collator=tp.Collator(tokenizer(BERT), 2))
    assert plain(next(iter(one_hot)))[1:] == ([[0, 1, 0]] * 2, [2, 2])


def test_group_by_length():
    def epochs(seed):
        options = {"collator": tp.Collator(tokenizer(BERT)), "group_by_length": True, "seed": seed}
        batches = tp.batch(numbered_encodings(), 16, **options)
        assert len(batches) == 63
        return [[(plain(numbers), x["attention_mask"].numpy()) for x, numbers in batches] for _ in range(2)]

    first, second = epochs(1)
    for epoch in (first, second):
        assert sorted(number for numbers, _ in epoch for number in numbers) == list(range(len(LENGTHS)))
        assert sum(mask.sum() for _, mask in epoch) > 0.9 * sum(mask.size for _, mask in epoch)
        widths = [mask.shape[1] for _, mask in epoch]
        assert widths != sorted(widths)
    assert {frozenset(numbers) for numbers, _ in first} != {frozenset(numbers) for numbers, _ in second}
    assert [numbers for numbers, _ in epochs(1)[1]] == [numbers for numbers, _ in second]


def test_raw_strings_group_by_their_bytes():
    dataset = tf.data.Dataset.from_tensor_slices((["é" * (number % 4) for number in range(32)], range(32)))
    assert [len(set(plain(texts))) for texts, _ in tp.batch(dataset, 8, group_by_length=True)] == [1] * 4


@pytest.mark.sweep
@pytest.mark.parametrize("group_by_length", [False, True])
def test_max_tokens(group_by_length):
    collator = tp.Collator(tokenizer(BERT), max_length=40, pad_to_multiple_of=16)
    batches = list(
        tp.batch(numbered_encodings(), 6, collator=collator, max_tokens=128, group_by_length=group_by_length)
    )
    assert {tuple(x["input_ids"].shape) for x, _ in batches} >= {(6, 16), (4, 32), (2, 48)}
    assert all(tf.size(x["input_ids"]) <= 128 and len(numbers) <= 6 for x, numbers in batches)
    order = [number for _, numbers in batches for number in plain(numbers)]
    assert (sorted(order) if group_by_length else order) == list(range(len(LENGTHS)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="One example alone"):
        list(tp.batch(numbered_encodings(), 6, collator=collator, max_tokens=40))


@pytest.mark.parametrize("group_by_length", [False, True])
def test_drop_remainder(group_by_length):
    dataset = tf.data.Dataset.range(1, 20).map(tf.range)
    batches = tp.batch(dataset, 10, drop_remainder=True, group_by_length=group_by_length, seed=0)
    assert batches.element_spec.shape[0] == 10
    (only,) = batches
    # Grouping must not drop just the longest examples.
    assert (only.shape[1] > 10) == group_by_length


def test_batch_mistakes():
    texts = tf.data.Dataset.from_tensor_slices(["a"])
    with pytest.raises(TypeError, match=r"tf\.data\.Dataset"):
        tp.batch(["a"], 2)
    with pytest.raises(ValueError, match="batch_size"):
        tp.batch(texts, 0)
    with pytest.raises(ValueError, match="Map the tokenizer"):
        tp.batch(texts, 2, collator=tp.Collator(tokenizer(BERT)))
    with pytest.raises(ValueError, match="Use one of them"):
        tp.batch(texts, 2, max_tokens=9, drop_remainder=True)


def test_length_stats():
    lengths = LENGTHS + 2
    wanted = {"count": len(lengths), "mean": lengths.mean(), "max": lengths.max()}
    wanted |= {f"p{share}": np.percentile(lengths, share, method="inverted_cdf") for share in (50, 90, 95, 99)}
    stats = tp.length_stats(numbered_encodings())
    assert stats == dict.fromkeys(["attention_mask", "input_ids", "token_type_ids"], wanted)
    assert tp.length_stats(tp.batch(numbered_encodings(), 8, collator=tp.Collator(tokenizer(BERT)))) == stats
    pairs = tf.data.Dataset.zip(tf.data.Dataset.from_tensors("é"), unknown_shapes([[1, 2, 3]]))
    assert {name: stat["max"] for name, stat in tp.length_stats(pairs).items()} == {"0": 2, "1": 3}
    for dataset, message in ((pairs.take(0), "empty"), (tf.data.Dataset.from_tensors("a").repeat(), "never ends")):
        with pytest.raises(ValueError, match=message):
            tp.length_stats(dataset)


@pytest.mark.sweep
@pytest.mark.parametrize("length", [1, 7, 5000])
def test_pack_loses_no_token(length):
    rows = [list(range(1, size)) for size in LENGTHS]
    stream = [token for row in rows for token in (*row, 0)]
    documents = [number for number, row in enumerate(rows) for _ in range(len(row) + 1)]
    blocks = [plain(block) for block in tp.pack(unknown_shapes(rows), length, 0, return_document_ids=True)]
    assert [block["input_ids"] for block in blocks] == [stream[i : i + length] for i in range(0, len(stream), length)]
    assert [number for block in blocks for number in block["document_ids"]] == documents
    full = tp.pack(unknown_shapes(rows), length, separator=[0], drop_remainder=True)
    assert (full.element_spec.shape, sum(1 for _ in full)) == ([length], len(stream) // length)


def test_pack_keeps_features_in_step_and_leaves_out_padding():
    texts = tf.data.Dataset.from_tensor_slices(["a", "", "b c"])
    encoded = texts.batch(2).map(
        lambda text: tokenizer(BERT)(text, add_special_tokens=False, return_token_type_ids=False)
    )
    packed = tp.pack(encoded.map(lambda batch: batch | {"labels": batch["input_ids"]}), 4, separator=102)
    assert [plain(block) for block in packed] == [
        {"input_ids": [1037, 102, 102, 1038], "attention_mask": [1] * 4, "labels": [1037, 102, 102, 1038]},
        {"input_ids": [1039, 102], "attention_mask": [1] * 2, "labels": [1039, 102]},
    ]
    assert list(tp.pack(encoded.take(0), 4)) == []
    with pytest.raises(ValueError, match="`n` has no entry for each token"):
        tp.pack(texts.map(lambda text: tokenizer(BERT)(text) | {"n": 1}), 4)
    with pytest.raises(ValueError, match="Map the tokenizer"):
        tp.pack(texts, 4)
