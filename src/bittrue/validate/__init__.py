"""Running, comparing, scoring and timing models. Each command's function has the module of its name."""
