"""`TextEmbedder`."""
