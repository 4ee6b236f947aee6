"""A result's JSON, derived from its fields."""

import dataclasses
from collections.abc import Mapping
from operator import attrgetter
from typing import Any, ClassVar


class Result:
    """The base of what the commands return. A field with `repr=False` stays out of the JSON."""

    # More keys, each a property's name or "key=attribute.path". One may replace or rename a field.
    extra_keys: ClassVar[tuple[str, ...]] = ()

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return _as_dict(self, self.extra_keys)


def _as_dict(value: Any, extra_keys: tuple[str, ...] = ()) -> dict[str, Any]:
    paths = {key.partition("=")[0]: key.rpartition("=")[2] for key in extra_keys}
    for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
        if field.repr and field.name not in paths.values():
            paths.setdefault(field.name, field.name)
    return {key: _plain(attrgetter(path)(value)) for key, path in paths.items()}


def _plain(value: Any) -> Any:
    if hasattr(value, "summary"):
        return value.summary()
    if dataclasses.is_dataclass(value):
        return _as_dict(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = map(_plain, value)
        return list(items) if isinstance(value, list) else tuple(items)
    return value
