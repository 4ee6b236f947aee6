"""The TOML file that lists the models of one artifact."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

from bittrue.api.requests import CompileRequest
from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.core.options import Flag, flags
from bittrue.data import PRESETS
from bittrue.data.tables import read_text

KEYS = {"path": Flag("path", "MODEL", "model.onnx", "The ONNX file."), **flags(CompileRequest)}
del KEYS["output"]  # of the whole artifact
_SYNONYMS = {
    "calib": "calibration",
    "recipe": "preprocess",
    "shape": "shapes",
    "const": "constants",
    "dim": "dims",
    "file": "path",
}


def read_manifest(path: StrPath) -> list[dict[str, Any]]:
    """One dict of `compile`'s arguments for each model, with paths taken from the manifest's folder."""
    try:
        document = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BittrueError(f"{path}: not valid TOML: {error}. Write `key = value` lines.") from error
    tables = next(iter(document.values()), None)
    tables = [tables] if isinstance(tables, dict) else tables
    is_list = isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)
    if not is_list or [key.lower() for key in document] not in (["model"], ["models"]):
        raise BittrueError(
            f"{path}: a manifest holds [[model]] tables and nothing else, but this has "
            f'{list(document) or "nothing"}. Start each model with [[model]] and path = "model.onnx".'
        )
    assert tables is not None
    return [_entry(table, Path(path).parent, f"{path}, model {n}") for n, table in enumerate(tables, 1)]


def _entry(table: dict[str, Any], folder: Path, where: str) -> dict[str, Any]:
    entry = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        key = _SYNONYMS.get(key, key)
        if key not in KEYS:
            close = difflib.get_close_matches(key, KEYS, 1) or KEYS
            raise BittrueError(f"{where}: unknown key {written!r}. Use {', '.join(close)}.")
        if key in entry:
            raise BittrueError(f"{where}: {key} is given twice. Keep one.")
        if example := _misfit(key, value):
            raise BittrueError(f"{where}: {written} = {value!r} is not valid. Write it as {key} = {example}.")
        is_path = (
            KEYS[key].kind == "path"
            or (key == "preprocess" and value.lower() not in PRESETS)
            or (key == "target" and value.lower().endswith(".toml"))
        )
        entry[key] = str(folder / value) if is_path else value
    if "path" not in entry:
        raise BittrueError(f'{where}: it names no ONNX file. Add path = "model.onnx".')
    return entry


def _misfit(key: str, value: Any) -> str | None:
    """An example of what `key` takes, if `value` is not that."""
    kind, items = type(value), value.values() if isinstance(value, dict) else ()
    match KEYS[key].kind:
        case "text" if key == "version":
            fits, example = kind in (str, int), '"1.10"'
        case "text" | "path":
            fits, example = kind is str, f'"{KEYS[key].metavar}"'
        case "integer":
            fits, example = kind is int, "1"
        case "number":
            fits, example = kind in (int, float), "0.5"
        case "switch":
            fits, example = kind is bool, "true"
        case "names":
            fits, example = _is_list(value, str), '["scores"]'
        case "pairs":
            example = '{ h_out = "h" }' if key == "state" else '{ "head*" = "fp32" }'
            fits = kind is dict and _is_list([*items], str)
        case "values":
            fits, example = kind is dict, "{ sr = 16000 }"
        case "shapes":
            fits, example = kind is dict and all(_is_list(x, int) for x in items), "{ x = [1, 3, 320, 320] }"
        case "sizes":
            fits = kind is dict and all(type(x) is int or _is_list(x, int) for x in items)
            example = "{ length = [16, 32, 64] }"
    return None if fits else example


def _is_list(value: Any, kind: type) -> bool:
    return type(value) is list and all(type(item) is kind for item in value)
