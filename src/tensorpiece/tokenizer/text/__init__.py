"""Strings to ragged ids and back."""
