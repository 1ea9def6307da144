"""`Model`: a Keras model that takes text. It knows no task."""
