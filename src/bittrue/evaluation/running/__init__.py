"""Running a model on samples, and keeping what comes out: `run`, `bench` and `export`."""
