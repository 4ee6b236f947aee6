"""Detectors: boxes with a class and a score, scored by COCO's mAP."""
