"""The one check of the TOML files that people type: recipes, target profiles and manifests.

A key's type is an annotation that pydantic validates. The last of its `Annotated` metadata says in words
what the key takes. Faults are raised as ValueError, and `naming` turns them into errors that name the file.
"""

import contextlib
import dataclasses
import difflib
import math
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import core_schema

from bittrue.core.errors import BittrueError

TomlTable = dict[str, Any]
Positive = Annotated[int | float, Field(gt=0, lt=math.inf), "a positive number, without quotes or a unit"]

_PLAIN = {
    bool: "true or false, without quotes",
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
}


class Between(NamedTuple):
    """Limits for a whole number."""

    least: int
    most: int

    def __get_pydantic_core_schema__(self, *_: Any) -> Any:
        return core_schema.no_info_before_validator_function(
            lambda x: int(x) if isinstance(x, float) and x.is_integer() else x,
            core_schema.int_schema(ge=self.least, le=self.most),
        )

    def __str__(self) -> str:
        return f"a whole number from {self.least} to {self.most}"


class OneOf:
    """The words that a string may be, and other spellings of them."""

    def __init__(self, *words: str, **spellings: str) -> None:
        self.words, self.spellings = words, spellings

    def __get_pydantic_core_schema__(self, *_: Any) -> Any:
        words = core_schema.literal_schema([*self.words, *self.spellings])
        return core_schema.no_info_after_validator_function(lambda x: self.spellings.get(x, x), words)

    def __str__(self) -> str:
        return f"one of {', '.join(self.words)}"


@contextlib.contextmanager
def naming(where: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BittrueError(f"{where}: {error}.") from error


def parse(text: str) -> TomlTable:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"not valid TOML: {error}. Write `key = value` lines") from error


def keys_of(kind: Any) -> dict[str, Any]:
    """The type of each field of a dataclass. Those that take no part in comparisons are not keys."""
    return {field.name: field.type for field in dataclasses.fields(kind) if field.compare}


def lowered(table: Any, name: str = "") -> TomlTable:
    """The table with each key in lower case."""
    if not isinstance(table, dict):
        raise ValueError(f"{name} is a table. Write the line [{name.strip('[]')}], with its keys below")
    result = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(result) < len(table):
        raise ValueError("a key is given twice. Keep one")
    return result


def known(table: Any, keys: Collection[str], name: str = "") -> TomlTable:
    """The table, if it has no key but these."""
    result = lowered(table, name)
    for key in (key for key in result if key not in keys):
        close = difflib.get_close_matches(key, keys, 1) or [other for other in keys if other in key]
        advice = close[0] if close else f"one of {', '.join(keys)}"
        raise ValueError(f"unknown key {key!r}{name and f' in {name}'}. Use {advice}")
    return result


def validated(table: Any, types: Mapping[str, Any], name: str = "") -> TomlTable:
    """The table with each value in the form that its type has."""
    return {key: _value(key, value, types[key]) for key, value in known(table, types, name).items()}


def _value(key: str, value: Any, kind: Any) -> Any:
    adapter = TypeAdapter(kind)
    for form in _forms(value):
        with contextlib.suppress(ValidationError):
            return adapter.validate_python(form, strict=True)
    expected = _described(kind)
    if isinstance(value, str) and re.fullmatch(r"[0-9.]+", value) and "quotes" not in expected:
        expected += ", without quotes"
    raise ValueError(f"{key} = {value!r} is not valid. Give {expected}")


def _forms(value: Any) -> Iterator[Any]:
    """What a value may stand for: "RGB" for "rgb", [224] for 224, and 255 for [255]."""
    for form in (_plain(value, fold=False), _plain(value, fold=True)):
        yield form
        yield form[0] if isinstance(form, tuple) and len(form) == 1 else (form,)


def _plain(value: Any, *, fold: bool) -> Any:
    if isinstance(value, list):
        return tuple(_plain(item, fold=fold) for item in value)
    if isinstance(value, dict):
        return {key: _plain(item, fold=fold) for key, item in value.items()}
    return re.sub("[ _]", "-", value.strip().lower()) if fold and isinstance(value, str) else value


def _described(kind: Any) -> str:
    parts = get_args(kind)
    if get_origin(kind) is Annotated:
        return str(parts[-1])
    return _described(parts[0]) if parts else _PLAIN[kind]
