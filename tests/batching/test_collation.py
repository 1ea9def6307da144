"""`pad`, `Collator` and `Seq2SeqCollator`."""

import datasets
import numpy as np
import pytest
import tensorflow as tf
import transformers
from support import BERT, EVERYTHING, MPNET, T5, TEXTS, XLMR, plain, reference, tokenizer

import tensorpiece as tp

PLAIN_TEXTS = [text for text in TEXTS if "</s>" not in text]


def rows_of(encoding):
    return [dict(zip(encoding, row, strict=True)) for row in zip(*encoding.values(), strict=True)]


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_pad(wrap):
    def padded(rows, **options):
        return plain(wrap(lambda ragged: tp.pad(ragged, **options))(rows))

    numbers = tf.ragged.constant([[1, 2, 3], [], [4]])
    assert padded(numbers) == ([[1, 2, 3], [0, 0, 0], [4, 0, 0]], [[1, 1, 1], [0, 0, 0], [1, 0, 0]])
    assert padded(numbers, value=-1, multiple_of=2, side="left") == (
        [[-1, 1, 2, 3], [-1] * 4, [-1, -1, -1, 4]],
        [[0, 1, 1, 1], [0] * 4, [0, 0, 0, 1]],
    )
    assert padded(tf.ragged.constant([["a"], []]), length=2, side="left")[0] == [[b"", b"a"], [b"", b""]]
    assert padded(tf.ragged.constant([[True], []]))[0] == [[True], [False]]
    assert padded(tf.ragged.constant([[0.5], []]), value=-1)[0] == [[0.5], [-1.0]]
    for ragged_rank in (1, 2):
        vectors = tf.ragged.constant([[[1, 2], [3, 4]], [[5, 6]]], ragged_rank=ragged_rank)
        assert padded(vectors, value=9, side="left") == ([[[1, 2], [3, 4]], [[9, 9], [5, 6]]], [[1, 1], [0, 1]])
    assert padded(numbers[:0], length=2) == ([], [])
    for options in ({"length": 2}, {"length": 2, "multiple_of": 4}):
        with pytest.raises(tf.errors.InvalidArgumentError, match="never cuts"):
            padded(numbers, **options)


@pytest.mark.parametrize("name", [BERT, MPNET])
@pytest.mark.parametrize("options", [{}, {"pad_to_multiple_of": 8}, {"padding": "max_length", "max_length": 256}])
def test_equals_the_references_collator(name, options):
    rows = rows_of(dict(reference(name)(TEXTS, return_special_tokens_mask=True)))
    rows = [row | {"labels": list(range(len(row["input_ids"])))} for row in rows]
    oracle = transformers.DataCollatorForTokenClassification(reference(name), return_tensors="np", **options)
    assert plain(tp.Collator(tokenizer(name), **options)(rows)) == plain(dict(oracle(rows)))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        (BERT, {}),
        (BERT, {"add_special_tokens": False, "truncation_side": "left"}),
        (BERT, {"return_token_type_ids": False, "return_special_tokens_mask": True}),
        (MPNET, {"return_special_tokens_mask": True, "padding_side": "left", "truncation_side": "left"}),
        (XLMR, EVERYTHING),
        (T5, {"return_sequence_ids": True}),
    ],
)
@pytest.mark.parametrize("pairs", [False, True])
def test_cutting_later_equals_truncating(tmp_path, name, outputs, pairs):
    layer = tp.Tokenizer.from_tokenizer(reference(name), **outputs)
    texts = (TEXTS, TEXTS[::-1])[: 1 + pairs]
    stored = tf.data.Dataset.from_tensor_slices(texts).map(lambda *text: layer(*text, truncation=False))
    stored.map(lambda row: (row, row["input_ids"] + 1000)).save(str(tmp_path))
    for length in (4, 11, 300):
        batches = tp.batch(tf.data.Dataset.load(str(tmp_path)), 99, collator=tp.Collator(layer, max_length=length))
        features, labels = next(iter(batches))
        wanted = layer(*texts, max_length=length)
        assert plain(features) == plain(wanted)
        assert plain(labels) == plain(tf.where(wanted["attention_mask"] > 0, wanted["input_ids"] + 1000, -100))


@pytest.mark.sweep
@pytest.mark.parametrize("name", [MPNET, T5])
def test_rows_that_may_be_pairs_are_not_cut_blindly(name):
    layer = tokenizer(name)
    collator = tp.Collator(layer, max_length=8)
    assert plain(collator(layer(PLAIN_TEXTS, padding=False))) == plain(layer(PLAIN_TEXTS, max_length=8))
    assert plain(collator(layer(["a"], ["b"], padding=False))) == plain(layer(["a"], ["b"]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="return_sequence_ids"):
        collator(layer(["a b c d e"], ["f g h i j"], padding=False))


@pytest.mark.sweep
@pytest.mark.parametrize("with_mask", [True, False])
def test_padded_rows_are_padded_anew(with_mask):
    layer = tp.Tokenizer.from_tokenizer(reference(BERT), return_attention_mask=with_mask, padding="max_length")
    rows = [layer("a", max_length=20), layer("a [PAD] c", max_length=9, padding_side="left")]
    rows = [row | {"labels": row["input_ids"]} for row in rows]
    batch = plain(tp.Collator(layer)(rows))
    assert batch.pop("labels") == [[101, 1037, 102, -100, -100], [101, 1037, 0, 1039, 102]]
    assert batch == plain(layer(["a", "a [PAD] c"], padding="longest"))


def test_features_that_are_not_tokens():
    rows = [
        {"input_ids": [101, 7, 102], "label": 1, "labels": [0.0, 1.0], "id": "x", "tags": [5], "score": [1, 2, 3]},
        {"input_ids": [101, 102], "label": 0, "labels": [1.0, 0.0], "id": "y", "tags": [6, 7], "score": [4, 5]},
    ]
    assert plain(tp.Collator(tokenizer(BERT), max_length=2)(rows)) == {
        "input_ids": [[101, 102], [101, 102]],
        "label": [1, 0],
        "labels": [[0.0, 1.0], [1.0, 0.0]],
        "id": [b"x", b"y"],
        "tags": [[5, 0], [6, 7]],
        "score": [[1, 3], [4, 5]],
    }


def test_answer_positions_follow_their_tokens():
    layer = tp.Tokenizer.from_tokenizer(reference(BERT), padding_side="left")
    rows = [
        {"input_ids": [101, 5, 6, 7, 8, 102], "start_positions": 3, "end_positions": 4},
        {"input_ids": [101, 5, 102], "start_positions": 1, "end_positions": 1},
    ]
    batch = plain(tp.Collator(layer, max_length=5)(rows))
    assert (batch["start_positions"], batch["end_positions"]) == ([0, 3], [0, 3])


def test_collator_mistakes():
    collator = tp.Collator(tokenizer(BERT))
    with pytest.raises(tf.errors.InvalidArgumentError, match="Seq2SeqCollator"):
        collator([{"input_ids": [1, 2, 3], "labels": [1]}, {"input_ids": [1, 2], "labels": [1, 2]}])
    with pytest.raises(ValueError, match="takes a batch"):
        collator(tokenizer(BERT)("a"))
    with pytest.raises(ValueError, match="Tokenize the text first"):
        collator([{"text": "a"}])
    with pytest.raises(ValueError, match="same keys"):
        collator([{"input_ids": [1]}, {"input_ids": [1], "label": 1}])
    with pytest.raises(ValueError, match="missing values"):
        collator([{"input_ids": [1], "label": None}])
    with pytest.raises(TypeError, match="from_tokenizer"):
        tp.Collator(reference(BERT))
    with pytest.raises(ValueError, match="no room"):
        tp.Collator(tokenizer(BERT), max_length=1)


@pytest.mark.parametrize("row_format", [None, "numpy"])
def test_feeds_from_a_datasets_dataset(row_format):
    dataset = datasets.Dataset.from_dict({"text": TEXTS, "label": list(range(len(TEXTS)))})
    dataset = dataset.map(lambda rows: reference(BERT)(rows["text"]), batched=True, remove_columns="text")
    dataset = dataset.with_format(row_format)
    collator = tp.Collator(tokenizer(BERT))
    wanted = plain(tokenizer(BERT)(TEXTS[:4])) | {"label": [0, 1, 2, 3]}
    assert plain(collator([dataset[row] for row in range(4)])) == plain(collator(dataset[:4])) == wanted
    assert plain(next(iter(dataset.to_tf_dataset(batch_size=4, collate_fn=collator)))) == wanted


class ShiftsRight:
    """Stands for the PyTorch model that the reference's collator asks for decoder inputs."""

    def prepare_decoder_input_ids_from_labels(self, labels):
        shifted = np.pad(labels, [(0, 0), (1, 0)], constant_values=7)[:, :-1]
        return np.where(shifted == -100, 0, shifted)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [T5, BERT])
@pytest.mark.parametrize("multiple", [None, 8])
def test_seq2seq_equals_the_references_collator(name, multiple):
    oracle = reference(name)
    layer = tokenizer(name)
    cut = dict(oracle(PLAIN_TEXTS, max_length=13, truncation=True))
    cut["labels"] = oracle(text_target=TEXTS[1:], max_length=5, truncation=True)["input_ids"]
    wanted = transformers.DataCollatorForSeq2Seq(
        oracle, ShiftsRight(), pad_to_multiple_of=multiple, return_tensors="np"
    )
    wanted = dict(wanted(rows_of(cut)))
    wanted["decoder_attention_mask"] = (wanted["labels"] != -100).astype(int)

    collator = tp.Seq2SeqCollator(layer, 13, 5, pad_to_multiple_of=multiple, decoder_start_token_id=7)
    for padding in (False, True):
        stored = layer(PLAIN_TEXTS, text_target=TEXTS[1:], truncation=False, padding=padding)
        assert plain(collator(stored)) == plain(tf.function(collator)(stored)) == plain(wanted)
    assert plain(collator(collator(stored))) == plain(wanted)


def test_seq2seq_targets_as_y_with_weights():
    layer = tp.Tokenizer.from_tokenizer(reference(T5), padding_side="left")
    collator = tp.Seq2SeqCollator(layer, 2, 4, padding="max_length", decoder_start_token_id=9)
    examples = [({"input_ids": [5, 1]}, [6, 1], [0.5, 1.0]), ({"input_ids": [1]}, [6, 7, 1], [1.0, 2.0, 3.0])]
    features, labels, weights = plain(collator(examples))
    assert labels == [[-100, -100, 6, 1], [-100, 6, 7, 1]]
    assert weights == [[0, 0, 0.5, 1], [0, 1, 2, 3]]
    assert [row[1:] for row in features["decoder_input_ids"]] == [[0, 9, 6], [9, 6, 7]]
    assert features["decoder_attention_mask"] == [[0, 0, 1, 1], [0, 1, 1, 1]]
