"""Where a recipe puts an image in the model's input. Sizes are (height, width), and corners (top, left)."""

from dataclasses import replace
from typing import NamedTuple

from bittrue.data.recipe import ImageRecipe, Size

Pair = tuple[int, int]


class Framing(NamedTuple):
    """The image is resized to `scaled` and laid on a `canvas`, from which `size` is cut."""

    image: Pair
    scaled: Pair
    canvas: Pair
    laid_at: Pair
    size: Pair
    cut_at: Pair

    @classmethod
    def whole(cls, size: Pair) -> "Framing":
        return cls(size, size, size, (0, 0), size, (0, 0))

    @property
    def scale(self) -> tuple[float, float]:
        """A point of the image is at point * scale + shift in the input."""
        return self.scaled[0] / self.image[0], self.scaled[1] / self.image[1]

    @property
    def shift(self) -> Pair:
        return self.laid_at[0] - self.cut_at[0], self.laid_at[1] - self.cut_at[1]


def in_pixels(recipe: ImageRecipe, wanted: Pair) -> ImageRecipe:
    """The same recipe for an input of this size, with no crop_fraction."""
    if not (fraction := recipe.crop_fraction):
        return recipe
    height, width = (int(side / fraction) for side in wanted)
    resize = height if wanted[0] == wanted[1] else (height, width)
    return replace(recipe, resize=resize, crop=wanted, crop_fraction=None)


def frame(recipe: ImageRecipe, image: Pair, wanted: Pair) -> Framing:
    """Sizes and offsets round as torchvision's do, and a letterbox's as in the YOLO that it comes from."""
    recipe = in_pixels(recipe, wanted)
    resize, crop = recipe.resize, recipe.crop
    canvas, laid_at = None, (0, 0)
    if recipe.letterbox:
        canvas = _pair(resize or wanted if isinstance(recipe.letterbox, bool | str) else recipe.letterbox)
        scaled = _inside(image, canvas, down=recipe.letterbox == "top-left")
        if recipe.letterbox != "top-left":
            laid_at = (canvas[0] - scaled[0]) // 2, (canvas[1] - scaled[1]) // 2
    elif isinstance(resize, int):
        long = int(resize * max(image) / min(image))
        scaled = (long, resize) if image[1] <= image[0] else (resize, long)
    else:
        scaled = resize or (image if crop else wanted)
    canvas = canvas or scaled
    size = _pair(crop) if crop else canvas
    top, left = (
        n // 2 if recipe.crop_rounding == "down" else round(n / 2) if n > 0 else int(n / 2)
        for n in (canvas[0] - size[0], canvas[1] - size[1])
    )
    return Framing(image, scaled, canvas, laid_at, size, (top, left))


def _inside(image: Pair, canvas: Pair, down: bool) -> Pair:
    if down:
        height = min(canvas[0], image[0] * canvas[1] // image[1])
        width = min(canvas[1], image[1] * canvas[0] // image[0])
    else:
        ratio = min(canvas[0] / image[0], canvas[1] / image[1])
        height, width = round(image[0] * ratio), round(image[1] * ratio)
    return max(height, 1), max(width, 1)


def _pair(size: Size) -> Pair:
    return (size, size) if isinstance(size, int) else size
