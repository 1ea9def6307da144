"""Spec to buffers for the TF Text kernels. The only code that knows their formats."""
