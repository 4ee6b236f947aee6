"""Images: decoding them, and applying a recipe."""
