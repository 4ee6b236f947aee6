"""Embeddings: a vector for each sample, scored by how the cosines of pairs correlate with their labels."""
