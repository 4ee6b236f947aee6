"""Rerankers: one number for each sample, scored by its correlation with the labels."""
