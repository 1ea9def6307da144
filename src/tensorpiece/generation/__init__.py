"""Greedy search, sampling and beam search in a loop of the graph. All they know of a model is its `step`."""
