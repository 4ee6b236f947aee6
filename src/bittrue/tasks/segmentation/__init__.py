"""Semantic segmentation: a class for each pixel, scored by mIoU."""

from bittrue.tasks.segmentation.masks import Mask
from bittrue.tasks.segmentation.task import Segmentation

__all__ = ["Mask", "Segmentation"]
