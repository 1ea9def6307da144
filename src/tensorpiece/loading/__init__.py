"""Checkpoint or vocabulary to spec. The only code that imports transformers."""
