"""Greedy search, sampling and beam search in a `tf.while_loop`. All they know of a model is its `step`."""
