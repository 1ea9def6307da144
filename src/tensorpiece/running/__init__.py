"""Runs a spec on inputs of any shape: what the layers call, with nothing of Keras's saving in it."""
