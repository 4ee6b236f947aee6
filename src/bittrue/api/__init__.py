"""The functions that join several stages: `quantize`, `compile`, `deploy`, `inspect` and `estimate`."""
