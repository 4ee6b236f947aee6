"""What people see of a task's answers: descriptions, drawings, JSON records, tables and warnings."""

from __future__ import annotations

import colorsys
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from PIL import Image, ImageDraw, ImageFont

from bittrue.core.text import printable

if TYPE_CHECKING:
    from bittrue.data.feeder import Feeder
    from bittrue.tasks.task import AnyTask, GroundTruth

T = TypeVar("T", bound="AnyTask")
Colour = tuple[int, int, int]

MIN_SCORE = 0.25  # of a box that is shown


@dataclass(frozen=True)
class Finding:
    """A common mistake whose correction raises the score."""

    cause: str  # such as "label offset", "color order", "normalization" or "layout"
    message: str
    value: float  # of the main metric, expected with the correction

    @property
    def top1(self) -> float:
        """A classifier's `value`."""
        return self.value


class Alternative(NamedTuple):
    """Another way to place an image and to read the outputs, for the diagnosis to try."""

    cause: str
    advice: str
    feeder: Feeder
    task: AnyTask


class ReportTable(NamedTuple):
    title: str
    headers: Sequence[str]  # one that starts with `>` is over numbers
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Presenter(Generic[T]):
    """The defaults show an answer as its `str`."""

    task: T
    ground_truth: GroundTruth[Any]

    good_enough: ClassVar[float] = 0.9  # above this main metric, no mistake is looked for
    noticeable: ClassVar[float] = 0  # an answer at a greater distance is listed as changed
    side_by_side: ClassVar[bool] = False  # the report draws a changed answer beside the baseline's

    def describe(self, answer: Any) -> str:
        return str(answer)

    def change(self, answer: Any, reference: Any) -> str:
        return f"{self.describe(reference)} → {self.describe(answer)}"

    def agreement(self, distances: Sequence[float]) -> str:
        """A sentence on how near the answers are to the baseline's, or none to have the changes counted."""
        return ""

    def draw(self, image: Image.Image, answer: Any, zoom: float) -> None:
        """On the sample's image, which has been resized by `zoom`."""
        legend(image, [(self.describe(answer), colour_of(0))])

    def records(self, answer: Any, row: int) -> list[dict[str, Any]]:
        """What `predict` writes as JSON."""
        return [{"answer": json.loads(json.dumps(answer), parse_constant=lambda _: None)}]  # NaN is no JSON

    def details(self, answers: Sequence[Any]) -> tuple[dict[str, Any], list[ReportTable]]:
        """More figures: as JSON keys, and as tables."""
        return {}, []

    def per_class(self, sample_stats: Sequence[Any]) -> list[dict[str, Any]]:
        """For each class: `class`, `name`, how much of it the labels have, and some of the metrics."""
        return []

    def warnings(self, model: str, answers: Sequence[Any]) -> list[str]:
        return []

    def alternatives(self) -> Iterable[Alternative]:
        return ()

    def label_offset(self, answers: Sequence[Any]) -> Finding | None:
        """Another --label-offset, if that explains a low score."""
        return None


def colour_of(number: int) -> Colour:
    """Neighbouring classes get distant hues, all light enough to carry black text."""
    hue, saturation = (0.5 + number * 0.381966) % 1, (0.75, 0.5, 0.62)[number % 3]
    red, green, blue = (round(255 * value) for value in colorsys.hsv_to_rgb(hue, saturation, 1))
    return red, green, blue


def text_size(image: Image.Image) -> int:
    return max(11, round(max(image.size) / 42))


def tag(image: Image.Image, text: str, corner: tuple[float, float], colour: Colour) -> int:
    """Write a label whose bottom left is at `corner`, or as near as the image allows. Returns its height."""
    size, text = text_size(image), printable(text)
    font, margin = _font(size), size // 4
    width, height = font.getlength(text) + 2 * margin, size + margin
    left, top = max(0, min(corner[0], image.width - width)), max(0, corner[1] - height)
    pen = ImageDraw.Draw(image)
    pen.rectangle((left, top, left + width, top + height), colour)
    pen.text((left + margin, top), text, "black", font)
    return height


def legend(image: Image.Image, lines: list[tuple[str, Colour]]) -> None:
    """Labels, down from the top left corner."""
    bottom = 0
    for text, colour in lines:
        height = tag(image, text, (0, bottom), colour)
        bottom = (bottom or height) + height + 1


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
