"""The TOML file that lists the models of one artifact."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

from bittrue.data import PRESETS
from bittrue.data.text import read_text
from bittrue.errors import BittrueError
from bittrue.files import StrPath

# A key's TOML types, and an example for messages.
_KEYS: dict[str, tuple[tuple[type, ...], str]] = {
    "path": ((str,), '"model.onnx"'),
    "name": ((str,), '"detector"'),
    "id": ((int,), "7"),
    "version": ((str, int), '"1.10"'),
    "calibration": ((str,), '"calib/"'),
    "preprocess": ((str,), '"recipe.toml"'),
    "camera": ((str,), '"rgb"'),
    "shapes": ((dict,), "{ x = [1, 3, 320, 320] }"),
    "batch": ((int,), "1"),
    "outputs": ((list,), '["scores"]'),
    "precision": ((str,), '"int8"'),
    "layer_precision": ((dict,), '{ "head*" = "fp32" }'),
    "effort": ((str,), '"fast"'),
    "ranges": ((str,), '"percentile"'),
    "max_drop": ((float, int), "0.5"),
    "min_sqnr": ((float, int), "30"),
    "target": ((str,), '"host"'),
    "limit": ((int,), "100"),
}
_SYNONYMS = {"calib": "calibration", "recipe": "preprocess", "shape": "shapes", "file": "path"}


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
        if key not in _KEYS:
            close = difflib.get_close_matches(key, _KEYS, 1) or _KEYS
            raise BittrueError(f"{where}: unknown key {written!r}. Use {', '.join(close)}.")
        if key in entry:
            raise BittrueError(f"{where}: {key} is given twice. Keep one.")
        types, example = _KEYS[key]
        if type(value) not in types or not _items_fit(key, value):
            raise BittrueError(f"{where}: {written} = {value!r} is not valid. Write it as {key} = {example}.")
        is_path = (
            key in ("path", "calibration")
            or (key == "preprocess" and value.lower() not in PRESETS)
            or (key == "target" and value.lower().endswith(".toml"))
        )
        entry[key] = str(folder / value) if is_path else value
    if "path" not in entry:
        raise BittrueError(f'{where}: it names no ONNX file. Add path = "model.onnx".')
    return entry


def _items_fit(key: str, value: Any) -> bool:
    if key == "shapes":
        return all(type(shape) is list and all(type(n) is int for n in shape) for shape in value.values())
    if key in ("outputs", "layer_precision"):
        return all(type(item) is str for item in (value if key == "outputs" else value.values()))
    return True
