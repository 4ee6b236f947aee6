"""Detectors: boxes with a class and a score, scored by COCO's mAP."""

from bittrue.tasks.detection.boxes import Detections, Objects
from bittrue.tasks.detection.task import Detection

__all__ = ["Detection", "Detections", "Objects"]
