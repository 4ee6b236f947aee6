"""A recipe's `[task]`: what the model's outputs mean, where their shapes alone cannot say."""

import difflib
import json
from dataclasses import dataclass, field, fields
from typing import Any, Self

HEADS = ("yolox", "yolov5", "yolov8", "gfl", "boxes")
TEXT_KINDS = ("classify", "embed", "rank")
_CHOICES = {
    "kind": ("detect", "segment", *TEXT_KINDS),
    "pooling": ("mean", "cls", "max", "last", "none"),
    "head": HEADS,
    "order": ("xyxy", "yxyx", "xywh", "cxcywh"),
    "units": ("pixels", "fractions"),
    "values": ("logits", "probabilities", "classes"),
    "bins": ("logits", "probabilities"),
    "class_axis": ("first", "last"),
}
_COLUMNS = ("box", "score", "class", "batch", "skip")
_KINDS = {  # that a key is for
    **dict.fromkeys(("head", "iou", "order", "units", "gaps", "columns", "bins"), ("detect",)),
    **dict.fromkeys(("pooling", "normalize"), ("embed",)),
    "ignore": ("segment",),
    "class_axis": ("detect", "segment"),
    "values": ("detect", "segment", "classify"),
}


@dataclass(frozen=True)
class TaskKeys:
    """docs/detection.md and docs/text.md describe them. Those left as None follow from the model."""

    kind: str
    head: str | None = None
    iou: float | None = None
    order: str | None = None
    units: str | None = None
    gaps: bool | None = None
    ignore: int | None = None
    classes: tuple[str, ...] = ()
    origin: str = field(default="the recipe", compare=False, repr=False)  # for messages
    pooling: str | None = None
    normalize: bool | None = None
    columns: tuple[str, ...] = ()
    values: str | None = None
    bins: str | None = None
    class_axis: str | None = None

    @classmethod
    def read(cls, table: dict[str, Any], origin: str) -> Self:
        """Raises ValueError with the cause."""
        values = {key: _checked(key, value) for key, value in table.items()}
        if "kind" not in values:
            raise ValueError(
                '[task] has no kind. Add kind = "detect", "segment", "classify", "embed" or "rank"'
            )
        for key, kinds in _KINDS.items():
            if key in values and values["kind"] not in kinds:
                raise ValueError(f"{key} is for kind = {' or '.join(map(json.dumps, kinds))}. Remove it")
        if values["kind"] == "detect" and "head" not in values:
            raise ValueError(f"[task] has no head. Add one of {', '.join(HEADS)}")
        for key in ("order", "units"):
            if key in values and values["head"] in ("yolox", "gfl"):
                raise ValueError(f"the head {values['head']} counts in cells. Remove {key}")
        if "bins" in values and values["head"] != "gfl":
            raise ValueError('bins is for head = "gfl". Remove it')
        if values.get("values") == "classes" and values["kind"] != "segment":
            raise ValueError('values = "classes" is for kind = "segment". Give "logits" or "probabilities"')
        return cls(**values, origin=origin)


def _checked(key: str, value: Any) -> Any:
    if key in _CHOICES:
        if (word := str(value).strip().lower()) in _CHOICES[key]:
            return word
        wanted = "one of " + ", ".join(_CHOICES[key])
    elif key == "iou":
        if type(value) in (int, float) and 0 < value <= 1:
            return float(value)
        wanted = "a number above 0, up to 1"
    elif key in ("gaps", "normalize"):
        if isinstance(value, bool):
            return value
        wanted = "true or false"
    elif key == "ignore":
        if type(value) is int and 0 <= value <= 65535:
            return value
        wanted = "a whole number from 0 to 65535"
    elif key == "columns":
        words = [str(word).strip().lower() for word in value] if isinstance(value, list) else []
        named = [word for word in words if word != "skip"]
        if {"box", "score"} <= {*named} <= {*_COLUMNS} and len(named) == len({*named}):
            return tuple(words)
        wanted = 'a list of "box", "score" and perhaps "class" and "batch", once each, with "skip" for others'
    elif key == "classes":
        if isinstance(value, list) and value and all(isinstance(name, str) for name in value):
            return tuple(value)
        wanted = 'the names in the model\'s order, as in ["cat", "dog"]'
    else:
        keys = [f.name for f in fields(TaskKeys) if f.compare]
        close = difflib.get_close_matches(key, keys, 1)
        raise ValueError(
            f"unknown key {key!r} in [task]. Use {close[0] if close else 'one of ' + ', '.join(keys)}"
        )
    raise ValueError(f"{key} = {value!r} is not valid. Give {wanted}")
