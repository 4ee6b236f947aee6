"""Labelled boxes and masks: a file for each format, and `layouts` for where a dataset keeps them."""
