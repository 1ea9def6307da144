"""Tokenizing with gathers and arithmetic alone, for runtimes and systems that lack TF Text's kernels.

This folder has what all components share. Each component's own portable steps are in its file under `text/`.
"""
