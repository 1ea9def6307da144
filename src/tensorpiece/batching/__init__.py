"""From tokenized examples to batches: collators, masking, labels, and helpers for tf.data."""
