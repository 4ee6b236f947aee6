"""Running the float model on the samples, and keeping statistics of what it computes."""
