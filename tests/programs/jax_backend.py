"""Feeds a model on Keras's JAX backend from a tf.data pipeline of every layer, and prints its losses."""

import json

import keras
import tensorflow as tf

import tensorpiece as tp

assert keras.backend.backend() == "jax"
tokenizer = tp.Tokenizer.from_pretrained("google-bert/bert-base-uncased")
texts = tf.data.Dataset.from_tensor_slices(["the cat sat", "the dog sat down"] * 16)

seq2seq = tp.Seq2SeqCollator(tokenizer, 4, 3, decoder_start_token_id=101)
targets = next(iter(tp.batch(texts.map(lambda text: tokenizer(text, text_target=text)), 2, collator=seq2seq)))

masked = tp.batch(texts.map(tokenizer), 8, collator=tp.Collator(tokenizer, 8, "max_length"))
masked = masked.map(tp.Masker(tokenizer, rate=0.5, seed=0)).map(lambda batch: (batch["input_ids"], batch["labels"]))
model = keras.Sequential([keras.layers.Embedding(tokenizer.vocab_size, 4), keras.layers.Dense(tokenizer.vocab_size)])
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-100)
model.compile(keras.optimizers.Adam(0.1), loss, metrics=[tp.TokenAccuracy()])
history = model.fit(masked, epochs=5, shuffle=False, verbose=0).history
print(json.dumps([history["loss"], history["accuracy"], targets["labels"].numpy().tolist()]))
