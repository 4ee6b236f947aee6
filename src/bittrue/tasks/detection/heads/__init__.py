"""How each family of detectors writes its boxes. A head finds its outputs by their shapes and values."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from bittrue.data.task_keys import HEADS, TaskKeys
from bittrue.tasks.detection.heads import gfl, listed, yolo
from bittrue.tasks.detection.heads.head import Dense, Evidence, Head
from bittrue.tasks.placed import MisfitError

__all__ = ["Dense", "Evidence", "Head", "find_head"]

_FINDERS: dict[str, Callable[[TaskKeys, Evidence], Head]] = {
    "yolox": yolo.find,
    "yolov5": yolo.find,
    "yolov8": yolo.find,
    "gfl": gfl.find,
    "boxes": listed.find,
}


def find_head(keys: TaskKeys, evidence: Evidence) -> Head:
    if evidence.outputs and all(info.dtype.kind in "biu" for info in evidence.outputs):
        raise MisfitError("they are integers, whose scale is unknown. Give them as floats")
    try:
        return _FINDERS[str(keys.head)](keys, evidence)
    except MisfitError as error:
        fitting = " or ".join(f'head = "{name}"' for name in _fitting(evidence))
        way_out = f"Try {fitting}" if fitting else "Use this model's recipe, or choose others with --outputs"
        raise MisfitError(f"the head {keys.head} {error}. {way_out}") from error


def _fitting(evidence: Evidence) -> Sequence[str]:
    names = []
    for name in HEADS:
        with suppress(MisfitError):
            if _FINDERS[name](TaskKeys("detect", name), evidence).typical:
                names.append(name)
    return names
