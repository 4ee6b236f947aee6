"""Scoring models, and comparing their tensors."""
