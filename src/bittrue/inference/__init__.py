"""Running samples through a model."""
