"""Layers for models of one's own, whose answers don't depend on the padding."""
