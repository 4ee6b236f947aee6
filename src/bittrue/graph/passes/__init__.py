"""The rewrites that bring a graph to canonical form. `importer` gives their order."""
