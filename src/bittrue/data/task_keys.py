"""A recipe's `[task]`: what the model's outputs mean, where their shapes alone cannot say."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from bittrue.core import schema
from bittrue.data.script import Script

HEADS = ("yolox", "yolov5", "yolov8", "gfl", "boxes", "detr", "rtdetr")
_BOXED = ("detect", "pose", "instances")
EXTENSIBLE_HEADS = ("yolov5", "yolov8", "boxes")  # heads whose rows can end in keypoints or mask coefficients
_KINDS = {  # that a key is for
    **dict.fromkeys(("head", "iou", "order", "units", "gaps", "columns", "bins"), _BOXED),
    **dict.fromkeys(("keypoints", "sigmas"), ("pose",)),
    **dict.fromkeys(("pooling", "normalize"), ("embed",)),
    "ignore": ("segment",),
    "script": ("custom",),
    "class_axis": (*_BOXED, "segment"),
    "values": (*_BOXED, "segment", "classify"),
}
_COLUMNS = 'a list of "box", "score" and perhaps "class" and "batch", once each, with "skip" for others'
_KEYPOINTS = "their count, and the numbers of each: [17, 3] for x, y and visibility, or [17, 2]"
_SIGMAS = "a number above 0 for each keypoint, as in COCO's 0.026 for the nose"
_SCRIPT = 'a file and its subclass of bittrue.Task, as in "task.py:MyTask"'
_CLASSES = 'the names in the model\'s order, as in ["cat", "dog"]'


@dataclass(frozen=True)
class TaskKeys:
    """docs/reference/recipes.md describes them. Those left as None follow from the model."""

    kind: Annotated[str, schema.OneOf(*_BOXED, "segment", "classify", "embed", "rank", "custom")]
    head: Annotated[str, schema.OneOf(*HEADS)] | None = None
    iou: Annotated[float, Field(gt=0, le=1), "a number above 0, up to 1"] | None = None
    order: Annotated[str, schema.OneOf("xyxy", "yxyx", "xywh", "cxcywh")] | None = None
    units: Annotated[str, schema.OneOf("pixels", "fractions")] | None = None
    gaps: bool | None = None
    ignore: Annotated[int, schema.Between(0, 65535)] | None = None
    classes: Annotated[tuple[str, ...], Field(min_length=1), _CLASSES] = ()
    origin: str = field(default="the recipe", compare=False, repr=False)  # for messages
    pooling: Annotated[str, schema.OneOf("mean", "cls", "max", "last", "none")] | None = None
    normalize: bool | None = None
    columns: Annotated[tuple[Literal["box", "score", "class", "batch", "skip"], ...], _COLUMNS] = ()
    values: Annotated[str, schema.OneOf("logits", "probabilities", "classes")] | None = None
    bins: Annotated[str, schema.OneOf("logits", "probabilities")] | None = None
    class_axis: Annotated[str, schema.OneOf("first", "last")] | None = None
    script: Annotated[str, Field(pattern=r"^.+\.py:\w+$"), _SCRIPT] | None = field(default=None, repr=False)
    # These are in a task's signature, and so stay out of the repr, on which older runs resume.
    keypoints: Annotated[tuple[Annotated[int, schema.Between(1, 4096)], Literal[2, 3]], _KEYPOINTS] | None = (
        field(default=None, repr=False)
    )
    sigmas: Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], _SIGMAS] = field(
        default=(), repr=False
    )
    # Only a recipe file fills this, so that opening someone's model cannot run their code.
    code: Script | None = field(default=None, compare=False, repr=False)
    stated: bool = field(default=False, compare=False, repr=False)  # by the model, and not by the user

    @classmethod
    def read(cls, table: dict[str, Any], origin: str, folder: Path | None = None) -> Self:
        """Raises ValueError with the cause. Without a `folder` to start from, no script is read."""
        values = schema.validated(table, schema.keys_of(cls), "[task]")
        if isinstance(table.get("classes"), str):  # more likely a file than a lone class
            raise ValueError(f"classes = {table['classes']!r} is not valid. Give {_CLASSES}")
        named = [word for word in values.get("columns", ("box", "score")) if word != "skip"]
        if not {"box", "score"} <= {*named} or len(named) > len({*named}):
            raise ValueError(f"columns = {table['columns']!r} is not valid. Give {_COLUMNS}")
        if "script" in values:
            values.setdefault("kind", "custom")
        elif values.get("kind") == "custom":
            raise ValueError(f"[task] has no script. Add {_SCRIPT}")
        if "kind" not in values:
            kinds = '"detect", "pose", "instances", "segment", "classify", "embed" or "rank"'
            raise ValueError(f"[task] has no kind. Add kind = {kinds}, or script")
        for key, allowed in _KINDS.items():
            if key in values and values["kind"] not in allowed:
                raise ValueError(f"{key} is for kind = {' or '.join(map(json.dumps, allowed))}. Remove it")
        if values["kind"] == "detect" and "head" not in values:
            raise ValueError(f"[task] has no head. Add one of {', '.join(HEADS)}")
        if values["kind"] in _BOXED[1:] and values.setdefault("head", "yolov8") not in EXTENSIBLE_HEADS:
            raise ValueError(
                f"the head {values['head']} has only boxes. Give one of {', '.join(EXTENSIBLE_HEADS)}"
            )
        for key in ("order", "units"):
            if key in values and values["head"] in ("yolox", "gfl"):
                raise ValueError(f"the head {values['head']} counts in cells. Remove {key}")
        if "bins" in values and values["head"] != "gfl":
            raise ValueError('bins is for head = "gfl". Remove it')
        if values.get("values") == "classes" and values["kind"] != "segment":
            raise ValueError('values = "classes" is for kind = "segment". Give "logits" or "probabilities"')
        if "script" in values and folder is not None:
            path, _, name = values["script"].replace("\\", "/").rpartition(":")
            code = Script.read(folder / path, name)
            values |= {"script": str(code), "code": code}
        return cls(**values, origin=origin)
