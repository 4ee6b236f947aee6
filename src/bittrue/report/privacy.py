"""Keeping a report safe to share."""

import os
import re

_ROOT = re.compile(r"(?<![\w.~/\\-])(?:/|[A-Za-z]:[/\\])")
_SEPARATOR = re.compile(r"[/\\]")
_LONGEST = 4096


def without_folders(text: str) -> str:
    """Each absolute path as its last name. Tensors have such names too, so only real folders go."""
    kept, at = "", 0
    while root := _ROOT.search(text, at):
        ends = [each.end() for each in _SEPARATOR.finditer(text, root.end(), root.end() + _LONGEST)]
        folders = [end for end in ends if os.path.isdir(text[root.start() : end])]  # noqa: PTH112 - never raises
        kept += text[at : root.start() if folders else root.end()]
        at = max(folders, default=root.end())
    return kept + text[at:]
