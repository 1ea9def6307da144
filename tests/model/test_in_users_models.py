"""Tokenizers and collators around models that users build themselves."""

import keras
import pytest
import tensorflow as tf
from support import BERT, T5, plain, tokenizer

import tensorpiece as tp

IGNORING_PADDING = {"from_logits": True, "ignore_class": -100}


def test_token_classifier_learns_from_words_and_tags():
    names = ["O", "B-PER", "I-PER"]
    words = [["Zbigniew", "sleeps"], ["ask", "Wojciech", "now"], ["nothing", "here"]]
    tags = [[1, 0], [0, 1, 0], [0, 0]]
    layer = tokenizer(BERT)

    def encode(words, tags):
        features = layer(words, is_split_into_words=True, return_word_ids=True)
        return {"input_ids": features["input_ids"]}, tp.align_labels(features["word_ids"], tags, "bio", names)

    dataset = tf.data.Dataset.from_tensor_slices((tf.ragged.constant(words), tf.ragged.constant(tags))).map(encode)
    ids = keras.Input((None,), dtype="int32", name="input_ids")
    model = keras.Model({"input_ids": ids}, keras.layers.Embedding(layer.vocab_size, len(names))(ids))
    loss = keras.losses.SparseCategoricalCrossentropy(**IGNORING_PADDING)
    model.compile(keras.optimizers.Adam(0.1), loss, metrics=[tp.TokenAccuracy()])
    history = model.fit(tp.batch(dataset, 2, collator=tp.Collator(layer)), epochs=5, verbose=0).history
    assert history["accuracy"][-1] == 1

    features = layer(words, is_split_into_words=True, return_word_ids=True)
    predicted = tf.argmax(model({"input_ids": features["input_ids"]}), axis=-1)
    assert plain(tp.word_predictions(features["word_ids"], predicted)) == tags


@pytest.mark.slow
def test_seq2seq_with_lengths_chosen_for_each_fold(tmp_path):
    layer = tokenizer(T5)
    sources = [f"count to {number}" + " please" * (number % 6) for number in range(32)]
    targets = [
        " ".join(["eins", "zwei", "drei", "vier"][: number % 4 + 1] * (1 + number // 16)) for number in range(32)
    ]
    texts = tf.data.Dataset.from_tensor_slices((sources, targets))
    texts.map(lambda source, target: layer(source, text_target=target, truncation=False)).save(str(tmp_path))
    stored = tf.data.Dataset.load(str(tmp_path))

    target_lengths = []
    for training in (stored.take(16), stored.skip(16)):
        stats = tp.length_stats(training)
        lengths = stats["input_ids"]["p50"], stats["labels"]["p50"]
        target_lengths.append(lengths[1])
        collator = tp.Seq2SeqCollator(layer, *lengths, padding="max_length", decoder_start_token_id=0)
        batches = tp.batch(training, 8, collator=collator)
        for batch in batches:
            assert (batch["input_ids"].shape[1], batch["labels"].shape[1]) == lengths
            assert all(row.count(1) == 1 for row in plain(batch["input_ids"]) + plain(batch["labels"]))

        inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in ("input_ids", "decoder_input_ids")}
        embed = keras.layers.Embedding(layer.vocab_size, 8)
        state = keras.layers.GRU(8)(embed(inputs["input_ids"]))
        decoded = keras.layers.GRU(8, return_sequences=True)(embed(inputs["decoder_input_ids"]), initial_state=state)
        model = keras.Model(inputs, keras.layers.Dense(layer.vocab_size)(decoded))
        model.compile(keras.optimizers.Adam(0.05), keras.losses.SparseCategoricalCrossentropy(**IGNORING_PADDING))
        pairs = batches.map(lambda batch, names=tuple(inputs): ({name: batch[name] for name in names}, batch["labels"]))
        losses = model.fit(pairs, epochs=5, verbose=0).history["loss"]
        assert losses[-1] < losses[0] - 1
    assert target_lengths[0] < target_lengths[1]
