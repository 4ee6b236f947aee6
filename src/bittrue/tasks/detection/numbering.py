"""Which of the model's classes each of the labels' categories is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bittrue.core.errors import BittrueError
from bittrue.data.annotations.boxes import Annotations, Box
from bittrue.data.labels import name_key
from bittrue.tasks.class_names import COCO, COCO_BY_ID, VOC

_GIVE_CLASSES = "Give --classes with every class of the model, one a line in its order"


class Numbering(NamedTuple):
    numbers: Mapping[int | str, int]  # by category, before the offset
    names: Sequence[str]  # by that number
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class ModelClasses:
    """What is known of a model's classes."""

    count: int | None
    names: Sequence[str]
    gaps: bool
    offset: int

    def fit(self, count: int) -> bool:
        return self.count in (None, count, count + self.offset)

    @property
    def usual(self) -> Sequence[str]:
        """The best-known set of this size. It serves only for labels that have its names."""
        sets = [COCO_BY_ID] if self.gaps else [COCO, COCO_BY_ID, VOC]
        return next((names for names in sets if self.fit(len(names))), ())


def numbering(labels: Annotations, model: ModelClasses) -> Numbering:
    used = {box.category: box for boxes in reversed(labels.boxes) for box in reversed(boxes or ())}
    if model.names and not model.fit(len(model.names)):
        raise _count_error("the list of classes", len(model.names), model)
    if any(isinstance(category, str) for category in used):
        found = _by_names({c: str(c) for c in used}, used, labels, model)
    elif labels.categories:
        found = _by_ids(dict(sorted(labels.categories.items())), used, labels, model)
    else:
        if used and (tuple(model.names) == COCO_BY_ID or (model.gaps and not model.names)):
            raise BittrueError(
                f"the numbers in {labels.origin} have no names, and the model's have gaps, so they may "
                "differ. Give the data.yaml that names them as --labels; or if they are the model's own, set "
                "gaps = false in the recipe's [task]."
            )
        found = Numbering({c: int(c) for c in used}, model.names)
    _check_range(
        found, used, model, model.count or len(found.names) + max(model.offset, 0) * bool(found.names)
    )
    return found


def _by_ids(
    categories: dict[int, str], used: Mapping[int | str, Box], labels: Annotations, model: ModelClasses
) -> Numbering:
    # Roboflow starts with a category that only groups the others.
    if labels.image_ids and model.count == len(categories) - 1 and min(categories) not in used:
        del categories[min(categories)]
    names, first = list(categories.values()), min(min(categories), 1)
    span = max(categories) + 1 - first
    gapped = span > len(names) and model.fit(span) and (model.gaps or model.count is not None)
    # A set of lines may have numbers past its names. Those that an offset does not fix are refused later.
    strays: dict[int | str, int] = {c: int(c) for c in used if c not in categories}
    if not model.names and gapped:
        by_id = [categories.get(first + number, "") for number in range(min(span, 1 << 16))]
        return Numbering({**{c: c - first for c in categories}, **strays}, by_id)
    if not model.names and model.fit(len(names)) and not (model.gaps and tuple(names) == COCO):
        return Numbering({**{c: number for number, c in enumerate(categories)}, **strays}, names)
    if strays:
        box = used[min(strays.values())]
        raise BittrueError(f"{box.place}: class {box.category} has no name in {labels.origin}. Add it there.")
    return _by_names(dict(categories.items()), used, labels, model)


def _by_names(
    categories: Mapping[int | str, str],
    used: Mapping[int | str, Box],
    labels: Annotations,
    model: ModelClasses,
) -> Numbering:
    names, warnings = model.names, []
    wanted = {name_key(categories[category]) for category in used}
    listed = list(labels.categories.values())
    if not names and listed and model.fit(len(listed)) and not model.gaps:
        names = listed
    elif not names and model.usual and 2 * len(wanted & set(model.usual)) > len(wanted):
        names = model.usual
        warnings = [
            f"the labels have the names of {'PASCAL VOC' if names == VOC else 'COCO'}, so the model's "
            "classes were taken to be in its order. If they are not, give --classes."
        ]
    elif not names and not listed and model.count == len(wanted) == 1:
        names = [next(iter(categories.values()))]
    elif not names and not listed and model.fit(len(wanted)):
        raise BittrueError(f"{labels.origin} names its classes, but not their order. {_GIVE_CLASSES}.")
    elif not names:
        raise _count_error(labels.origin, len(listed or wanted), model)
    index = {name_key(name): number for number, name in reversed(list(enumerate(names)))}
    for category, box in used.items():
        if name_key(name := categories[category]) not in index:
            way_out = "Fix the label or the list" if model.names else f"{_GIVE_CLASSES}; or fix the label"
            raise BittrueError(f"{box.place}: {name!r} is none of the model's classes. {way_out}.")
    numbers = {c: index[name_key(name)] for c, name in categories.items() if name_key(name) in index}
    return Numbering(numbers, names, warnings)


def _count_error(origin: str, count: int, model: ModelClasses) -> BittrueError:
    way_out = _GIVE_CLASSES
    if model.count in (count + 1, len(COCO_BY_ID) + 1):
        way_out += "; or if its first class is a background, pass --label-offset 1"
    if model.count in (count + 1, count - 1):
        way_out += ". Check the recipe's head too: yolov5 has a column for objectness, and yolov8 has none"
    return BittrueError(f"{origin} has {count} classes, but the model has {model.count}. {way_out}.")


def _check_range(found: Numbering, used: Mapping[int | str, Box], model: ModelClasses, count: int) -> None:
    """`count` is 0 if nothing tells it."""
    numbers = {category: found.numbers[category] for category in used}
    for category, number in numbers.items():
        if not 0 <= number + model.offset < (count or 1 << 30):
            low, high = min(numbers.values()), max(numbers.values())
            way_out = "Fix the label"
            if low > 0 and high == count and not model.offset:
                way_out += "; or if the labels start at 1, pass --label-offset -1"
            elif low >= 0 and high < (count or 1 << 30):
                way_out = "The labels fit without --label-offset"
            shifted = f" with offset {model.offset}" if model.offset else ""
            classes = f"{count} classes (0..{count - 1})" if count else "classes"
            raise BittrueError(
                f"{used[category].place}: class {category!r}{shifted} is outside the model's {classes}. "
                f"{way_out}."
            )
