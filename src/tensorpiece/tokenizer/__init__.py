"""The `Tokenizer` layer, and all that it runs on."""
