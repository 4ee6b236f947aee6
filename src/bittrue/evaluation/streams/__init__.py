"""Whole streams through a model, with its state fed back."""
