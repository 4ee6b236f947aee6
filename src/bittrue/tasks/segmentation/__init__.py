"""Semantic segmentation: a class for each pixel, scored by mIoU."""
