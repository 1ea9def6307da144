"""The `Encoder` layer: a tokenizer in front of a network."""
