"""Images that are stored on their side, with an EXIF tag that says so."""

from contextlib import suppress

from PIL import Image
from PIL.ExifTags import Base

# For each value of the tag, what sets the image upright.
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
_HOLDERS = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")  # the keys of `info` with the tag


def tag_of(image: Image.Image) -> int:
    """From the header. A damaged EXIF block says nothing, as in any viewer."""
    with suppress(Exception):  # Pillow raises many types
        if (tag := Image.Image.getexif(image).get(Base.Orientation)) in _TURNS:  # PNG's own would decode it
            return int(tag)
    return 1


def loaded(image: Image.Image, exif: bool | None) -> Image.Image:
    """Upright; or with the recipe's `exif = false`, as it is stored."""
    tag = tag_of(image)
    image.load()
    if image.format == "TIFF":  # Pillow has turned it
        tag = _INVERSES.get(tag, tag) if exif is False else 1
    elif exif is False:
        tag = 1
    if tag == 1:
        return image
    turned = image.transpose(_TURNS[tag])
    # Without the tag, since a recipe's function may apply it too.
    turned.info = {key: value for key, value in image.info.items() if key not in _HOLDERS}
    return turned
