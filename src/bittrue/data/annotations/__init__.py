"""Boxes and masks as people keep them: one file a format, and `layouts` for where the files lie."""
