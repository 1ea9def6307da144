"""Runs the checkpoint argv[1] on Keras's JAX backend: prints its states for the pairs argv[2], and then its losses."""

import json
import sys

import keras
import numpy as np

import tensorpiece as tp

assert keras.backend.backend() == "jax"
encoder = tp.Encoder.from_pretrained(sys.argv[1])
tokens = {name: value.numpy() for name, value in encoder.tokenizer(*json.loads(sys.argv[2])).items()}
inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in tokens}
model = keras.Model(inputs, encoder(inputs)["last_hidden_state"])
states = model.predict(tokens, verbose=0)
np.testing.assert_allclose(encoder(*json.loads(sys.argv[2]))["last_hidden_state"], states, atol=1e-5)
model.compile(keras.optimizers.Adam(0.01), "mse")
losses = model.fit(tokens, 0 * states, epochs=5, verbose=0).history["loss"]
print(json.dumps([states[tokens["attention_mask"] > 0].tolist(), losses]))
