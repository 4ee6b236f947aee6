"""The recipe that a model states for itself, so that nobody has to write one.

Whatever reads a model turns what it finds into a `Statement`, and records that. From then on the model
carries it as it would any recipe. `data.recipe.recipe_of` puts the user's own before it.
"""

import ast
import json
import re
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from bittrue.core.facts import RECIPE_KEY, Facts, store_facts, stored_facts

SECTION = "stated"  # of the facts

_MOST_TEXT = 1 << 22
_KINDS = {"detect": "detect", "pose": "pose", "segment": "instances"}  # by Ultralytics' task
_LETTERBOX = {"letterbox": True, "std": [255.0], "antialias": False}


@dataclass(frozen=True)
class Statement:
    """A fault names the key that cannot be followed. It stops only the work that needs that part."""

    origin: str  # as in "the recipe comes from ..."
    steps: Mapping[str, Any] = field(default_factory=dict)  # a recipe's keys
    task: Mapping[str, Any] = field(default_factory=dict)  # those of its [task]
    fault: str = ""  # why there are no steps
    task_fault: str = ""  # why there is no task
    size: tuple[int, int] | None = None  # of the input, for a model that leaves it open


def record(metadata: MutableMapping[str, str], statement: Statement | None) -> None:
    """Store it in a model's metadata, unless that has a recipe already."""
    if statement is None or RECIPE_KEY in metadata:
        return
    task = f"\n[task]\n{_lines(statement.task)}" if statement.task else ""
    steps = "" if statement.fault else _lines(statement.steps) or "std = [1.0]\n"
    metadata[RECIPE_KEY] = (steps + task).lstrip()
    kept = {key: getattr(statement, key) for key in ("origin", "task", "fault", "task_fault")}
    store_facts(metadata, **{SECTION: {key: value for key, value in kept.items() if value}})


def record_override(metadata: MutableMapping[str, str]) -> None:
    """Note that the steps which the model carries are now the user's."""
    if section := stored_facts(metadata).get(SECTION):
        store_facts(metadata, **{SECTION: {**section, "overridden": True}})


def origin_of(facts: Facts) -> str | None:
    """What stated the steps that a model carries. None if they are a user's."""
    section = facts.get(SECTION, {})
    return str(section["origin"]) if "origin" in section and not section.get("overridden") else None


def are_alike(*pair: Facts) -> bool:
    """Whether two models stated the same task, in the same way."""
    first, second = ({**facts.get(SECTION, {}), "overridden": None} for facts in pair)
    return first == second


def by_ultralytics(metadata: Mapping[str, str]) -> Statement | None:
    """From the metadata of its exports. The steps and thresholds are those of its own `predict`."""
    if not {"task", "imgsz"} <= metadata.keys():
        return None
    task, size = metadata["task"].lower(), parsed(metadata["imgsz"])
    size = (size[0], size[1]) if _are_counts(size) else None
    found = Statement("Ultralytics' metadata", _LETTERBOX, size=size)
    if (channels := metadata.get("channels", "3")) not in ("1", "3"):
        fault = f"channels = {channels[:20]}, and an image has 1 or 3"
        return Statement(found.origin, fault=fault, task_fault=fault)
    if task == "classify":
        return replace(found, steps={"crop_fraction": 1.0, "std": [255.0]})
    if task == "semantic":
        return replace(found, task={"kind": "segment"})
    if task == "obb":
        return replace(found, task_fault="task = obb, and oriented boxes are not read")
    if task not in _KINDS:
        unknown = f"task = {task[:20]!r}, which is not known"
        return Statement(found.origin, fault=unknown, task_fault=unknown)
    if re.search("rt-?detr", metadata.get("head") or metadata.get("description", ""), re.I):
        return replace(
            found, steps={"std": [255.0], "antialias": False}, task={"kind": "detect", "head": "rtdetr"}
        )
    keys: dict[str, Any] = {"kind": _KINDS[task], "head": "yolov8", "iou": 0.7}
    if task == "pose":
        keys["keypoints"] = shape = parsed(metadata.get("kpt_shape", ""))
        if not (_are_counts(shape) and shape[1] in (2, 3)):
            return replace(
                found, task_fault="kpt_shape is not a count of keypoints, and 2 or 3 numbers for each"
            )
    return replace(found, task=keys)


def parsed(text: str) -> Any:
    """JSON, or a Python literal as Ultralytics writes them. None if it is neither."""
    for parse in (json.loads, ast.literal_eval) if 0 < len(text) <= _MOST_TEXT else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text.strip())
    return None


def _are_counts(pair: Any) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and all(type(n) is int and n > 0 for n in pair)


def _lines(keys: Mapping[str, Any]) -> str:
    """In the one form that the C library reads. tomllib reads long text in single quotes much faster."""
    values = {key: f"'{value}'" if key == "tokenizer" else json.dumps(value) for key, value in keys.items()}
    return "".join(f"{key} = {value}\n" for key, value in values.items())
