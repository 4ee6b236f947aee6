"""Trying plans on samples that they were not fitted to: which refinements help, and which layers to raise."""
