"""`TokenClassifier`."""
