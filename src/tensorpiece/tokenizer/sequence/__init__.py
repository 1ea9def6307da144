"""Ids to ids: truncation, the template and padding."""
