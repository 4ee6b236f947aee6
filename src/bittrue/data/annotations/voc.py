"""PASCAL VOC's XML: a file for each image."""

from pathlib import Path
from xml.etree import ElementTree

from bittrue.core.errors import BittrueError
from bittrue.core.files import read_bytes
from bittrue.data.annotations.boxes import Box, check_size
from bittrue.data.dataset import Entry
from bittrue.data.image.framing import Pair
from bittrue.data.tables import MAX_TEXT_BYTES, as_integer


def read(path: Path, entry: Entry, size: Pair) -> list[Box]:
    root = _parse(path)
    height, width = (as_integer(_text(root, f"size/{side}")) for side in ("height", "width"))
    if height and width:
        check_size(entry, size, (height, width), str(path))
    # The challenge's own files number pixels from 1, and include the last. Labelling tools give edges.
    first = int("VOC" in _text(root, "source/database"))
    boxes = []
    for number, item in enumerate(root.findall("object"), 1):
        place, name = f"{path} object {number}", _text(item, "name")
        try:
            keys = ("xmin", "ymin", "xmax", "ymax")
            left, top, right, bottom = (float(_text(item, f"bndbox/{key}").replace(",", ".")) for key in keys)
        except ValueError as error:
            raise BittrueError(f"{place} must have a <bndbox> with {', '.join(keys)}. Fix it.") from error
        if not name:
            raise BittrueError(f"{place} has no <name>. Give its class.")
        difficult = _text(item, "difficult").lower() in ("1", "true")
        boxes.append(Box(place, name, (left - first, top - first, right, bottom), difficult, difficult))
    return boxes


def _parse(path: Path) -> ElementTree.Element:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise BittrueError(f"{path}: a text file may hold {MAX_TEXT_BYTES >> 20} MiB at most. Check it.")
    try:
        root = ElementTree.fromstring(read_bytes(path).lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise BittrueError(f"{path}: not valid XML: {error}. Fix it.") from error
    if root.tag != "annotation":
        raise BittrueError(f"{path}: not VOC's format, which starts with <annotation>. Convert it.")
    return root


def _text(parent: ElementTree.Element, key: str) -> str:
    return (parent.findtext(key) or "").strip()
