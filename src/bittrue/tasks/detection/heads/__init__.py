"""How each family of detectors writes its boxes.

A head's reading comes from the recipe, the model's facts and the outputs' shapes. Values can only refute it.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from bittrue.data.task_keys import HEADS, TaskKeys
from bittrue.engines.base import Tensors
from bittrue.tasks.detection.heads import gfl, grids, listed, yolo
from bittrue.tasks.detection.heads.head import Dense, Evidence, Head
from bittrue.tasks.output_facts import MismatchError, NoTaskError

__all__ = ["Dense", "Evidence", "Head", "find_head"]

_FINDERS: dict[str, Callable[[TaskKeys, Evidence], Head]] = {
    "yolox": yolo.find,
    "yolov5": yolo.find,
    "yolov8": yolo.find,
    "gfl": gfl.find,
    "boxes": listed.find,
}
_UNREAD = {"pose": "keypoints", "segment": "instance masks", "obb": "oriented boxes", "classify": "classes"}


def find_head(keys: TaskKeys, evidence: Evidence, trial: Sequence[Tensors] = ()) -> Head:
    """`trial` has the outputs of a few samples, or of none."""
    if (stated := evidence.facts.get("outputs", {}).get("task")) in _UNREAD:
        raise NoTaskError(f"the model's metadata says that it gives {_UNREAD[stated]}")
    if evidence.outputs and all(info.dtype.kind in "biu" for info in evidence.outputs):
        raise MismatchError("they are integers, whose scale is unknown. Give them as floats")
    try:
        return _checked(keys, evidence, trial)
    except MismatchError as error:
        fitting = " or ".join(f'head = "{name}"' for name in _fitting(keys, evidence, trial))
        way_out = f". Try {fitting}" if fitting else ""
        if not fitting and ". " not in str(error):
            way_out = ". Use this model's recipe, or choose others with --outputs"
        raise MismatchError(f"the head {keys.head} {error}{way_out}") from error


def _checked(keys: TaskKeys, evidence: Evidence, trial: Sequence[Tensors]) -> Head:
    head = _FINDERS["boxes" if _has_chosen(keys, evidence) else str(keys.head)](keys, evidence)
    try:
        for outputs in trial:
            head.check(outputs)
    except MismatchError as error:
        raise MismatchError(f"misreads them: {error}") from error
    return head


def _has_chosen(keys: TaskKeys, evidence: Evidence) -> bool:
    """Whether a model of a dense family was exported with its own choice of boxes."""
    if {*keys.columns} - {"box", "score"}:
        return True
    proofs = [evidence.proof(info.name) for info in evidence.outputs]
    if any(kind in ("index", "batch") for p in proofs for kind in (p.whole, *(kind for _, kind in p.runs))):
        return True
    if any(info.dtype.kind in "iu" for info in evidence.outputs):
        return True
    if len(proofs) != 1 or len(shape := evidence.outputs[0].shape) < 2 or keys.class_axis:
        return False
    if proofs[0].runs and (proofs[0].axis != -1 or proofs[0].runs[-1][0] > 1):  # several scores in a row
        return False
    if evidence.facts.get("outputs", {}).get("end2end"):
        return shape[-1] == 6
    # The families' own exports of chosen boxes, which have no row for each cell.
    rows = ((grids.Part("", math.prod(shape[:-1]), shape[-1], False),),)
    ultralytics = keys.head == "yolov8" and shape[-1] == 6 and shape[-2] != 4 + evidence.named
    yolov7 = keys.head == "yolov5" and shape[1:] == (7,)
    return (ultralytics or yolov7) and not grids.on_grids(rows, evidence.size)


def _fitting(keys: TaskKeys, evidence: Evidence, trial: Sequence[Tensors]) -> Sequence[str]:
    names = []
    for name in HEADS:
        with suppress(MismatchError, NoTaskError):
            head = _checked(TaskKeys("detect", name), evidence, trial)
            if name != keys.head and head.typical and isinstance(head, Dense) != (name == "boxes"):
                names.append(name)
    return names
