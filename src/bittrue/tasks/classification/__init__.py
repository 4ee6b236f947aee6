"""Classifiers: one class for each sample, scored by top-1 and top-5."""
