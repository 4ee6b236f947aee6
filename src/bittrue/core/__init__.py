"""What every other package uses. The runner-only install takes part of it."""
