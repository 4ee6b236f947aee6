"""Showing names and values that came from users' files, so that they stay text."""

import json
import math
from typing import Any


def printable(text: object) -> str:
    """With control characters spelled out, so that none reaches a terminal, a CSV file or XML."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def to_json(value: Any) -> str:
    """Strict JSON, in which a number that is not finite is null."""
    return json.dumps(_finite(value), indent=2, allow_nan=False, default=str)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if hasattr(value, "tolist"):
        return _finite(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
