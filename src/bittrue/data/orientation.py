"""Pictures that are stored on their side, with an EXIF tag that says so."""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image
from PIL.ExifTags import Base

from bittrue.data.recipe import PRESETS, Recipe

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")

# For each value of the tag, what sets the picture upright.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_INVERSES = {6: 8, 8: 6}  # the others undo themselves


def applied(picture: Image.Image, exif: bool | None, tiff_tags: Mapping[int, Any]) -> Image.Image:
    """A loaded picture as the recipe's key `exif` wants it. Pillow has turned a TIFF, and nothing else."""
    tag = 1
    if picture.format == "TIFF":
        stored = tiff_tags.get(Base.Orientation, 1)
        tag = _INVERSES.get(stored, stored) if exif is False else 1
    elif exif:
        tag = picture.getexif().get(Base.Orientation, 1)
    return picture.transpose(_TURNS[tag]) if tag in _TURNS else picture


def warnings(paths: Sequence[str], recipe: Recipe | None) -> list[str]:
    if recipe is None or recipe.exif is not None or not (found := list(filter(_is_left_turned, paths))):
        return []
    way_out = "Add `exif = true` to the recipe to turn them, or `exif = false` to leave them"
    if recipe.function:
        way_out = f"If {recipe.function} does not call PIL.ImageOps.exif_transpose, add that"
    elif recipe in PRESETS.values():
        lines = filter(None, recipe.to_toml().splitlines())
        way_out += f". The preset is a .toml file with these lines: {'; '.join(lines)}"
    return [
        f"{len(found)} of {len(paths)} pictures, starting with {found[0]}, have an EXIF orientation that was "
        f"not applied. {way_out}."
    ]


def _is_left_turned(path: str) -> bool:
    try:
        with Image.open(path, formats=FORMATS) as picture:
            tags = Image.Image.getexif(picture)  # PNG's own method would decode the picture
            return picture.format != "TIFF" and tags.get(Base.Orientation) in _TURNS
    except Exception:  # decoders raise many types, and reading the sample reports them
        return False
