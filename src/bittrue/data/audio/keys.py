"""A recipe's keys for recordings. docs/streams.md describes them."""

import re
from collections.abc import Mapping
from typing import Any

TAPERS = ("hann", "sqrt-hann", "hamming")
_MOST = {"rate": 1_000_000, "window": 1 << 24, "hop": 1 << 24, "channels": 64, "windows": 1 << 24}
AUDIO_KEYS = (*_MOST, "taper", "spectrum")


def checked_audio_key(key: str, value: Any) -> Any:
    """Raises ValueError with the cause, as does `check_audio_keys`."""
    if key in _MOST:
        if type(value) in (int, float) and 1 <= value <= _MOST[key] and value == int(value):
            return int(value)
        unit = {"rate": " of samples a second", "channels": "", "windows": ""}.get(key, " of samples")
        wanted = f"a whole number{unit}, from 1 to {_MOST[key]}"
    elif key == "taper":
        if (word := re.sub("[ _]", "-", str(value).strip().lower())) in TAPERS:
            return word
        wanted = "one of " + ", ".join(TAPERS)
    elif isinstance(value, bool):
        return value
    else:
        wanted = "true or false"
    raise ValueError(f"{key} = {value!r} is not valid. Give {wanted}")


def check_audio_keys(given: Mapping[str, Any]) -> None:
    if given.keys().isdisjoint(AUDIO_KEYS):
        return
    if strays := [key for key in given if key not in AUDIO_KEYS]:
        raise ValueError(f"{strays[0]} is not for recordings. Remove it, or the keys that are")
    if missing := [key for key in ("rate", "window", "hop") if key not in given]:
        raise ValueError(f"a recipe for recordings needs rate, window and hop. Add {' and '.join(missing)}")
    if given["hop"] > given["window"]:
        raise ValueError("hop is longer than window, which would skip samples. Swap or correct them")
