"""Ids to hidden states and logits. Knows nothing of text."""
