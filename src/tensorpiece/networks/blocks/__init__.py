"""The pieces that families compose. No block knows which family it is in, or reads a checkpoint."""
