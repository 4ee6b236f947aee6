"""The TOML file that lists the models of one artifact."""

from pathlib import Path
from typing import Annotated, Any

from bittrue.api.requests import CompileRequest
from bittrue.core import schema
from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.core.options import Flag, flags
from bittrue.core.schema import TomlTable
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
_TYPES: dict[str, Any] = {  # by a flag's kind, or by its key
    **{"text": str, "path": str, "integer": int, "number": float, "switch": bool},
    "names": Annotated[tuple[str, ...], 'a list, as in ["scores"]'],
    "pairs": Annotated[dict[str, str], 'a table, as in { "head*" = "fp32" }'],
    "values": Annotated[dict[str, Any], "a table, as in { sr = 16000 }"],
    "shapes": Annotated[dict[str, tuple[int, ...]], "a table, as in { x = [1, 3, 320, 320] }"],
    "sizes": Annotated[dict[str, int | tuple[int, ...]], "a table, as in { length = [16, 32, 64] }"],
    "state": Annotated[dict[str, str], 'a table, as in { h_out = "h" }'],
    "version": Annotated[str | int, 'text in quotes, as in "1.10"'],
}


def read_manifest(path: StrPath) -> list[dict[str, Any]]:
    """One dict of `compile`'s arguments for each model, with paths taken from the manifest's folder."""
    with schema.naming(path):
        document = schema.parse(read_text(path))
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


def _entry(table: TomlTable, folder: Path, where: str) -> TomlTable:
    with schema.naming(where):
        named = {_SYNONYMS.get(key, key): value for key, value in schema.lowered(table).items()}
        if len(named) < len(table):
            raise ValueError("a key is given twice. Keep one")
        entry = schema.validated(named, {key: _TYPES.get(key, _TYPES[KEYS[key].kind]) for key in KEYS})
        if "path" not in entry:
            raise ValueError('it names no ONNX file. Add path = "model.onnx"')
    return {key: str(folder / value) if _is_path(key, value) else value for key, value in entry.items()}


def _is_path(key: str, value: Any) -> bool:
    return (
        KEYS[key].kind == "path"
        or (key == "preprocess" and value.lower() not in PRESETS)
        or (key == "target" and value.lower().endswith(".toml"))
    )
