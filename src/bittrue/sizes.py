"""Sizes that have names."""

from collections.abc import Mapping, Sequence

Dims = Mapping[str, int | Sequence[int]]  # --dim: a value, or several, for each symbolic size
