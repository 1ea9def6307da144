"""`TextGenerator`."""
