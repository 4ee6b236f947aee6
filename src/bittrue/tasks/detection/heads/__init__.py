"""How each family of detectors writes its boxes.

A head's format comes from the recipe, the model's facts and the outputs' shapes. Values can only refute it.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from bittrue.data.task_keys import EXTENSIBLE_HEADS, HEADS, TaskKeys
from bittrue.engines.base import Tensors
from bittrue.tasks.detection.heads import detr, end_to_end, gfl, grids, yolo
from bittrue.tasks.detection.heads.head import Head, HeadInfo
from bittrue.tasks.output_facts import MismatchError, NoTaskError

_FINDERS: dict[str, Callable[[TaskKeys, HeadInfo], Head]] = {
    "yolox": yolo.find,
    "yolov5": yolo.find,
    "yolov8": yolo.find,
    "gfl": gfl.find,
    "boxes": end_to_end.find,
    "detr": detr.find,
    "rtdetr": detr.find,
}
_OTHERS = {  # by Ultralytics' task
    "pose": 'keypoints, which need kind = "pose"',
    "segment": 'instance masks, which need kind = "instances"',
    "obb": "oriented boxes",
    "classify": "classes",
}


def find_head(keys: TaskKeys, model: HeadInfo, samples: Sequence[Tensors] = ()) -> Head:
    """The outputs of the `samples` must not refute it."""
    if (stated := model.facts.get("outputs", {}).get("task")) in _OTHERS and keys.kind == "detect":
        raise NoTaskError(f"the model's metadata says that it gives {_OTHERS[stated]}")
    if model.tensors and all(info.dtype.kind in "biu" for info in model.tensors):
        raise MismatchError("they are integers, whose scale is unknown. Give them as floats")
    try:
        return _checked(keys, model, samples)
    except MismatchError as error:
        fitting = " or ".join(f'head = "{name}"' for name in _fitting(keys, model, samples))
        way_out = f". Try {fitting}" if fitting else ""
        if not fitting and ". " not in str(error):
            way_out = ". Use this model's recipe, or choose others with --outputs"
        raise MismatchError(f"the head {keys.head} {error}{way_out}") from error


def _checked(keys: TaskKeys, model: HeadInfo, samples: Sequence[Tensors]) -> Head:
    head = _FINDERS["boxes" if _is_end_to_end(keys, model) else str(keys.head)](keys, model)
    try:
        for outputs in samples:
            head.check(outputs)
    except MismatchError as error:
        raise MismatchError(f"misreads them: {error}") from error
    return head


def _is_end_to_end(keys: TaskKeys, model: HeadInfo) -> bool:
    """Whether a model of a dense family was exported with its own choice of boxes."""
    if {*keys.columns} - {"box", "score"}:
        return True
    known = [model.facts_of(info.name) for info in model.tensors]
    if any(kind in ("index", "batch") for p in known for kind in (p.whole, *(kind for _, kind in p.runs))):
        return True
    if any(info.dtype.kind in "iu" for info in model.tensors):
        return True
    if len(known) != 1 or len(shape := model.tensors[0].shape) < 2 or keys.class_axis:
        return False
    if known[0].runs and (known[0].axis != -1 or (known[0].runs[-1][0] > 1 and not model.extra)):
        return False  # several scores in a row
    width = shape[-1] - model.extra
    if model.facts.get("outputs", {}).get("end2end"):
        return width == 6
    # The families' own exports of chosen boxes, which have no row for each cell.
    rows = ((grids.Part("", math.prod(shape[:-1]), shape[-1], False),),)
    ultralytics = keys.head == "yolov8" and width == 6 and shape[-2] != 4 + model.named + model.extra
    yolov7 = keys.head == "yolov5" and shape[1:] == (7,)
    return (ultralytics or yolov7) and not grids.on_grids(rows, model.size)


def _fitting(keys: TaskKeys, model: HeadInfo, samples: Sequence[Tensors]) -> Sequence[str]:
    names = []
    for name in EXTENSIBLE_HEADS if model.extra else HEADS:
        with suppress(MismatchError, NoTaskError):
            head = _checked(TaskKeys("detect", name), model, samples)
            if (
                name != keys.head
                and head.typical
                and isinstance(head, end_to_end.EndToEnd) == (name == "boxes")
            ):
                names.append(name)
    return names
