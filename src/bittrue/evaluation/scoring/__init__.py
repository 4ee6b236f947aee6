"""Scoring a model on its task, alone or beside a baseline: `evaluate`."""
