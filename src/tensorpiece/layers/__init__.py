"""Keras layers: shapes, config and saving."""
