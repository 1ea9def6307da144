"""What `compile` sets up: the optimizer, the loss and the metrics."""
