"""Label alignment, answer positions, masking and the metric."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import BERT, T5, XLMR, plain, reference, tokenizer

import tensorpiece as tp

NAMES = ["I-PER", "O", "B-LOC", "B-PER", "I-LOC"]
WORD_IDS = [[-1, 0, 0, 1, 2, 2, 2, -1], [-1, 0, 2, -1]]
LABELS = [[3, 1, 2], [2, 1, 4]]


@pytest.mark.parametrize(
    ("strategy", "first_row"),
    [("first", [3, -100, 1, 2, -100, -100]), ("all", [3, 3, 1, 2, 2, 2]), ("bio", [3, 0, 1, 2, 4, 4])],
)
def test_align_labels(strategy, first_row):
    def align(word_ids, labels):
        return tp.align_labels(word_ids, labels, strategy, NAMES)

    wanted = [[-100, *first_row, -100], [-100, 2, 4, -100]]
    assert plain(align(WORD_IDS, LABELS)) == wanted
    assert plain(align(WORD_IDS[0], [NAMES[label] for label in LABELS[0]])) == wanted[0]
    dense = tf.function(align)(tp.pad(WORD_IDS, -1)[0], tf.ragged.constant(LABELS, tf.int64))
    assert plain(dense) == plain(tp.pad(wanted, -100)[0])
    dataset = tf.data.Dataset.from_tensor_slices((tf.ragged.constant(WORD_IDS), LABELS)).map(align)
    assert [plain(row) for row in dataset] == wanted


def test_a_word_that_ends_one_row_and_opens_the_next():
    assert plain(tp.align_labels([[0, 0], [0, 0]], [[1], [2]])) == [[1, -100], [2, -100]]


def test_alignment_mistakes():
    with pytest.raises(tf.errors.InvalidArgumentError, match="too few labels"):
        tp.align_labels(WORD_IDS, [[1, 1], [1, 1, 1]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="same number of rows"):
        tp.align_labels(WORD_IDS, LABELS[:1])
    with pytest.raises(tf.errors.InvalidArgumentError, match="B-ORG"):
        tp.align_labels([0], ["B-ORG"], label_names=NAMES)
    with pytest.raises(ValueError, match="needs `label_names`"):
        tp.align_labels([0], [0], "bio")
    with pytest.raises(ValueError, match="I-X"):
        tp.align_labels([0], [0], "bio", ["O", "B-X"])


def test_word_predictions():
    word_ids, _ = tp.pad(WORD_IDS, -1)
    aligned = tp.align_labels(word_ids, LABELS)
    assert plain(tf.function(tp.word_predictions)(word_ids, aligned)) == [[3, 1, 2], [2, -100, 4]]
    assert plain(tp.word_predictions(word_ids[0], tf.one_hot(aligned[0], 4))) == np.eye(4)[[3, 1, 2]].tolist()
    assert plain(tp.word_predictions(word_ids, aligned, word_counts=[3, 4])) == [[3, 1, 2], [2, -100, 4, -100]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="more words than word_counts"):
        tp.word_predictions(word_ids, aligned, [3, 2])
    with pytest.raises(tf.errors.InvalidArgumentError, match="as a pair does"):
        tp.word_predictions([-1, 0, -1, 0], [1, 2, 3, 4])


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "side"), [(BERT, "right"), (BERT, "left"), (XLMR, "right")])
def test_answer_positions(name, side):
    contexts = ["The café by the snowboarding school opens at nine every day.", "Nobody knows.", "It is in Paris."]
    answers = ["snowboarding school", "", "Paris"]
    starts = [context.index(answer) for context, answer in zip(contexts, answers, strict=True)]
    ends = [start + len(answer) for start, answer in zip(starts, answers, strict=True)]
    options = {"max_length": 14, "stride": 5, "truncation": "only_second", "padding": True, "padding_side": side}
    options |= {"return_overflowing_tokens": True, "return_offsets_mapping": True}
    oracle = reference(name)(["Where?"] * 3, contexts, **options)
    wanted = []
    for row, sample in enumerate(oracle["overflow_to_sample_mapping"]):
        span = tuple(oracle.char_to_token(row, char, 1) for char in (starts[sample], max(ends[sample] - 1, 0)))
        wanted.append(span if answers[sample] and None not in span else (oracle["attention_mask"][row].index(1),) * 2)
    assert len(set(wanted)) > 2

    encoding = tokenizer(name)(["Where?"] * 3, contexts, return_sequence_ids=True, **options)
    assert list(zip(*plain(tf.function(tp.answer_positions)(encoding, starts, ends)), strict=True)) == wanted
    if name == BERT:
        del encoding["sequence_ids"]
        assert list(zip(*plain(tp.answer_positions(encoding, starts, ends)), strict=True)) == wanted


def test_answer_positions_of_one_example():
    encoding = tokenizer(BERT)("who", "it was me", return_offsets_mapping=True)
    assert plain(tp.answer_positions(encoding, 3, 9)) == (4, 5)
    with pytest.raises(ValueError, match="return_offsets_mapping"):
        tp.answer_positions(tokenizer(BERT)("a", "b"), 0, 1)


def test_masker_follows_berts_shares():
    encoding = tokenizer(BERT)(["cat " * 400 + "[SEP]", "dog"] * 200)
    masked = tp.Masker(tokenizer(BERT), seed=0)(encoding)
    original, ids, labels = (
        values.numpy() for values in (encoding["input_ids"], masked["input_ids"], masked["labels"])
    )
    chosen = labels != -100
    special = np.isin(original, [0, 101, 102])
    assert not chosen[special].any()
    assert (ids == original)[~chosen].all()
    assert (labels == original)[chosen].all()
    assert chosen[~special].mean() == pytest.approx(0.15, abs=0.01)
    assert (ids == 103)[chosen].mean() == pytest.approx(0.8, abs=0.02)
    assert (ids == original)[chosen].mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [BERT, XLMR])
@pytest.mark.parametrize("by_word_ids", [False, True])
@pytest.mark.sweep(share=1)
def test_whole_word_masking(name, by_word_ids):
    encoding = tokenizer(name)(["snowboarding unaffable tokenization cat"] * 50, padding=False, return_word_ids=True)
    word_ids = np.array(plain(encoding["word_ids"]))
    if not by_word_ids:
        del encoding["word_ids"]
    chosen = np.array(plain(tp.Masker(tokenizer(name), 0.5, whole_word=True, seed=0)(encoding)["labels"])) != -100
    assert {row[words == word].mean() for row, words in zip(chosen, word_ids, strict=True) for word in range(4)} == {
        0,
        1,
    }


def test_masks_are_fresh_each_epoch_and_repeatable():
    def epochs(seed):
        dataset = (
            tf.data.Dataset.from_tensors("cat " * 99).map(tokenizer(BERT)).map(tp.Masker(tokenizer(BERT), seed=seed))
        )
        return [plain(next(iter(dataset))["labels"]) for _ in range(2)]

    keras.utils.set_random_seed(0)
    for seed in (None, 3):
        first, second = epochs(seed)
        assert first != second
    assert epochs(3) == [first, second]


def test_masker_mistakes():
    with pytest.raises(ValueError, match="no mask token"):
        tp.Masker(tokenizer(T5))
    with pytest.raises(ValueError, match="from 0 to 1"):
        tp.Masker(tokenizer(BERT), rate=15)
    with pytest.raises(ValueError, match="already have `labels`"):
        tp.Masker(tokenizer(BERT))({"input_ids": [5], "labels": [5]})


def test_loss_and_accuracy_ignore_padding_in_fit():
    logits = np.log([[[0.8, 0.2], [0.4, 0.6], [0.5, 0.5]], [[0.9, 0.1], [0.5, 0.5], [0.5, 0.5]]])
    labels = np.array([[0, 0, -100], [0, -100, -100]])
    model = keras.Sequential([keras.Input((3, 2)), keras.layers.Identity()])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-100)
    model.compile(loss=loss, metrics=[tp.TokenAccuracy()])
    assert model.evaluate(logits, labels, verbose=0, return_dict=True) == pytest.approx(
        {"loss": -np.log([0.8, 0.4, 0.9]).mean(), "accuracy": 2 / 3}
    )
    assert model.evaluate(logits, labels, batch_size=1, verbose=0)[1] == pytest.approx(2 / 3)
