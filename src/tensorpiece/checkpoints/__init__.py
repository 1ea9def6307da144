"""Reads and writes weights: safetensors, h5, adapters, and the files of sentence-transformers."""
