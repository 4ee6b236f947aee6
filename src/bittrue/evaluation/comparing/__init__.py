"""Holding tensors against what they should be: `compare` and `verify`."""
