"""`ZeroShotClassifier`."""
