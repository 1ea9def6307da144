"""Reads and writes tokenizers. The only importer of transformers."""
