"""A recipe's `[task]`: what the model's outputs mean, where their shapes alone cannot say."""

import difflib
from dataclasses import dataclass, field, fields
from typing import Any, Self

HEADS = ("yolox", "yolov5", "yolov8", "gfl", "boxes")
TEXT_KINDS = ("classify", "embed", "rank")
_CHOICES = {
    "kind": ("detect", "segment", *TEXT_KINDS),
    "pooling": ("mean", "cls", "max", "last", "none"),
    "head": HEADS,
    "order": ("xyxy", "yxyx"),
    "units": ("pixels", "fractions"),
}
_ONLY = {
    "detect": ("head", "iou", "order", "units", "gaps"),
    "segment": ("ignore",),
    "embed": ("pooling", "normalize"),
}


@dataclass(frozen=True)
class TaskKeys:
    """docs/detection.md and docs/text.md describe them. Those left as None follow from the outputs."""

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

    @classmethod
    def read(cls, table: dict[str, Any], origin: str) -> Self:
        """Raises ValueError with the cause."""
        values = {key: _checked(key, value) for key, value in table.items()}
        if "kind" not in values:
            raise ValueError(
                '[task] has no kind. Add kind = "detect", "segment", "classify", "embed" or "rank"'
            )
        for kind, keys in _ONLY.items():
            if kind != values["kind"] and (strays := [key for key in keys if key in values]):
                raise ValueError(f'{strays[0]} is for kind = "{kind}". Remove it')
        if values["kind"] == "detect" and "head" not in values:
            raise ValueError(f"[task] has no head. Add one of {', '.join(HEADS)}")
        if "order" in values and values["head"] != "boxes":
            raise ValueError('order is for head = "boxes". Remove it')
        if "units" in values and values["head"] in ("yolox", "gfl"):
            raise ValueError(f"the head {values['head']} counts in cells. Remove units")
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
