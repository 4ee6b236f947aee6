"""What a model states, and what its graph proves, about its outputs. docs/spec/format.md lists the keys."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from bittrue.core import extents
from bittrue.core.errors import BittrueError
from bittrue.core.hub import read_config
from bittrue.core.stated import parsed
from bittrue.graph.edit import OPSET, dims, is_static
from bittrue.graph.editor import Editor
from bittrue.graph.facts.provenance import Kind, Provenance, is_plain, spread, tail, trace
from bittrue.graph.passes.sweep import sweep
from bittrue.graph.read import read

_NAME_KEYS = ("names", "id2label", "class_names", "classes", "labels")
_PLACEHOLDER = re.compile(r"(label|class)_?[0-9]+", re.I)  # what exporters write when they know no names
_ULTRALYTICS_TASKS = ("detect", "segment", "pose", "obb", "classify")
_MOST_RUNS = 64
_MOST_FRACTION = 4  # an anchor may reach past the image, but no model's all end within four pixels
_GRID = 8  # this many anchors cannot all be wider than their distance from the left edge


def settle(model: ir.Model, folder: Path | None, stored: Mapping[str, Any]) -> Mapping[str, Any]:
    # Quantizing rewrites a graph, so what was proved of the float one stands.
    known = stored.get("proofs", {})
    names = [str(v.name) for v in model.graph.outputs if not str(v.name).endswith(extents.SUFFIX)]
    proofs = known if all(name in known for name in names) else {**_proofs(model), **known}
    section = {**_stated(model.metadata_props, folder), **stored}
    section["proofs"] = {name: proofs[name] for name in names if proofs.get(name)}
    return {key: value for key, value in section.items() if value}


def _stated(metadata: Mapping[str, str], folder: Path | None) -> dict[str, Any]:
    task, arguments = metadata.get("task", "").lower(), parsed(metadata.get("args", ""))
    listed = [parsed(metadata.get(key, "")) for key in _NAME_KEYS]
    if folder and not any(listed):
        listed.append(read_config(folder, "config.json").get("id2label"))
    return {
        "task": "pose" if "kpt_shape" in metadata else task if task in _ULTRALYTICS_TASKS else None,
        "end2end": metadata.get("end2end", "").lower() == "true"
        or (isinstance(arguments, dict) and arguments.get("nms") is True),
        "names": next(filter(None, map(_names, listed)), None),
    }


def _names(listed: object) -> list[str]:
    if isinstance(listed, dict):
        by_number = {int(key): name for key, name in listed.items() if re.fullmatch("[0-9]{1,5}", str(key))}
        listed = [by_number.get(number, "") for number in range(max(by_number, default=-1) + 1)]
    if not isinstance(listed, list) or not all(isinstance(name, str | int) for name in listed):
        return []
    names = [str(name).encode(errors="replace").decode() for name in listed]
    return [] if all(_PLACEHOLDER.fullmatch(name) for name in names) else names


def _proofs(model: ir.Model) -> dict[str, dict[str, Any]]:
    nodes = tail(model.graph)
    canonical = model.opset_imports.get("") == OPSET and all(
        is_static(value) and node.op_type != "Constant" for node in nodes for value in node.outputs
    )
    if not (canonical or is_plain(nodes)):
        try:
            model = read(model)
            sweep(Editor(model.graph), None)
        except BittrueError:  # ONNX Runtime may still run it
            return {}
    return {str(v.name): _proof(v, x) for v, x in zip(model.graph.outputs, trace(model.graph), strict=True)}


def _proof(value: ir.Value, found: Provenance) -> dict[str, Any]:
    whole = _name(np.bitwise_or.reduce(found.kinds, None))
    proof = {"holds": None if whole == "other" else whole, "axis": found.channels}
    if whole == "index":
        proof["classes"] = _count(found.at_zero)
    elif is_static(value) and len(dims(value)) > 1 and max(found.kinds.size, found.at_zero.size) > 1:
        with suppress(ValueError):  # too large
            proof |= _table(spread(found.kinds, dims(value)), spread(found.at_zero, dims(value)))
    return {key: item for key, item in proof.items() if item is not None}


def _table(kinds: np.ndarray, at_zero: np.ndarray) -> dict[str, Any]:
    """What each column holds, along the one axis on which they differ."""
    axes = range(-kinds.ndim, 0)
    along = {
        axis: list(map(_name, np.bitwise_or.reduce(kinds, tuple(a for a in axes if a != axis))))
        for axis in axes
    }
    # A row of padding is all constant, and does not make its axis that of the columns.
    varied = [axis for axis in axes if len({*along[axis]} - {"constant"}) > 1]
    varied = varied or [axis for axis in axes if len({*along[axis]}) > 1 and "other" not in along[axis]]
    narrow = [axis for axis in (-1, -2) if kinds.shape[axis] in (4, 5, 6)]
    if len(candidates := varied or narrow) != 1:
        return {}
    (axis,) = candidates
    columns, runs = along[axis], [(len(list(run)), kind) for kind, run in groupby(along[axis])]
    rows = np.moveaxis(at_zero, axis, -1).reshape(-1, len(columns))
    proof: dict[str, Any] = {}
    if varied and len(runs) <= _MOST_RUNS:
        proof = {"holds": ", ".join(f"{count} {kind}" for count, kind in runs), "axis": axis}
        if columns.count("index") == 1:
            proof["classes"] = _count(rows[:, columns.index("index")])
    starts = (n for n in range(len(columns) - 3) if {*columns[n : n + 4]} <= {"constant", "other"})
    if (start := next(starts, None)) is not None and (box := _box(rows[:, start : start + 4])):
        proof |= {"box": [axis, start], **box}
    return proof


def _box(anchors: np.ndarray) -> dict[str, Any]:
    """What four columns would be as a box, by the anchors and strides that the graph applies to them."""
    if not np.isfinite(anchors).all() or anchors[:, :2].max() <= 0:
        return {}
    corners = (anchors[:, 2:] >= anchors[:, :2]).all() and len(np.unique(anchors[:, :2], axis=0)) >= _GRID
    units = "pixels" if anchors.max() > _MOST_FRACTION else "fractions"
    return {"units": units, "corners": True if corners else None}


def _count(greatest: np.ndarray) -> int | None:
    return int(most) + 1 if 0 <= (most := float(greatest.max())) < 1 << 30 else None


def _name(bits: Any) -> str:
    return Kind(bits).name.lower() if bits in list(Kind) else "other"
