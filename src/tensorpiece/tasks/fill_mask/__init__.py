"""`MaskedLM`."""
