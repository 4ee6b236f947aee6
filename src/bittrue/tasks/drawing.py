"""Answers, drawn on images."""

import colorsys
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from bittrue.core.text import printable

Colour = tuple[int, int, int]


def colour_of(number: int) -> Colour:
    """Neighbouring classes get distant hues, all light enough to carry black text."""
    hue, saturation = (0.5 + number * 0.381966) % 1, (0.75, 0.5, 0.62)[number % 3]
    red, green, blue = (round(255 * value) for value in colorsys.hsv_to_rgb(hue, saturation, 1))
    return red, green, blue


def text_size(image: Image.Image) -> int:
    return max(11, round(max(image.size) / 42))


def tag(image: Image.Image, text: str, corner: tuple[float, float], colour: Colour) -> int:
    """Write on a plate that stands on `corner`, or as near as the image allows. Returns its height."""
    size, text = text_size(image), printable(text)
    font, margin = _font(size), size // 4
    width, height = font.getlength(text) + 2 * margin, size + margin
    left, top = max(0, min(corner[0], image.width - width)), max(0, corner[1] - height)
    pen = ImageDraw.Draw(image)
    pen.rectangle((left, top, left + width, top + height), colour)
    pen.text((left + margin, top), text, "black", font)
    return height


def legend(image: Image.Image, lines: list[tuple[str, Colour]]) -> None:
    """Plates down from the top left corner."""
    bottom = 0
    for text, colour in lines:
        height = tag(image, text, (0, bottom), colour)
        bottom = (bottom or height) + height + 1


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
