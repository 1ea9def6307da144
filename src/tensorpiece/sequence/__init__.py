"""Ids to ids: truncation, windows, template, padding and labels. Knows nothing of text."""
