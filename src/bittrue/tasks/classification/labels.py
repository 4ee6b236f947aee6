"""A classifier's labels and class names, and whether they fit its classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.labels import as_classes, name_key
from bittrue.data.listing import by_number
from bittrue.tasks.class_names import given_names, shifted_names, stated_names, were_given
from bittrue.tasks.task import GroundTruth, labelled_entries

LIST = "the list of classes"


def read(dataset: Dataset, classes: int, offset: int) -> GroundTruth[int]:
    stated = _stated_names(dataset, classes, offset)
    dataset = as_classes(dataset, stated if stated and _may_name(dataset, stated) else ())
    if len(dataset.classes) == classes >= -offset and not dataset.named:
        # These are all of the model's classes, so the offset moves the labels and not the names.
        dataset = replace(dataset, classes=shifted_names(dataset.classes, -offset))
    numbers = [entry.label + offset if isinstance(entry.label, int) else None for entry in dataset.entries]
    return GroundTruth(dataset, numbers, offset)


def read_names(dataset: Dataset, classes: int, offset: int) -> GroundTruth[int]:
    if names := given_names(dataset):
        offset = 0 if len(names) == classes else offset
        _check_count(names, classes, offset, LIST)
    elif names := _stated_names(dataset, classes, 0):
        offset = 0
    else:
        dataset = read(dataset, classes, offset).dataset
        # Folders that are not all of the classes do not tell their numbers.
        names = list(dataset.classes) if len(dataset.classes) + offset == classes else []
    return GroundTruth.unlabelled(replace(dataset, classes=names), offset)


def _stated_names(dataset: Dataset, classes: int, offset: int) -> list[str]:
    """The model's own names, unless the user gives others."""
    names = [] if given_names(dataset) else stated_names(dataset, classes, offset)
    if names and were_given(dataset):
        _check_count(names, classes, offset, f"{LIST} that the model was built with")
    return names if len(names) + offset == classes else []


def _may_name(dataset: Dataset, names: Sequence[str]) -> bool:
    """False for class folders in quite other words than these names, as synsets are."""
    plain = as_classes(dataset)
    known = {name_key(part) for name in names for part in (name, *name.split(","), name.partition(" ")[0])}
    return not plain.guessed_classes or not known.isdisjoint(map(name_key, plain.classes))


def check(dataset: Dataset, classes: int, offset: int, skip: bool) -> None:
    """Before anything runs: each label plus the offset must be one of the classes."""
    given, names = [entry.label for entry in dataset.entries], dataset.classes
    if all(label is None for label in given):
        _check_count(() if dataset.guessed_classes else names, classes, offset, LIST)
        return
    entries = labelled_entries(dataset, given, skip)
    for entry in entries:
        if isinstance(entry.label, str):
            raise BittrueError(
                f"{entry.place}: label {entry.label!r} is not a number. "
                "If it is a name, give --classes: the model's classes, one a line."
            )
    _check_count(names, classes, offset, dataset.source if dataset.guessed_classes else LIST)

    if (dataset.guessed_classes or not (names or offset)) and dataset.written.labels is None:
        _refuse_two_orders(dataset, classes)

    labels = [entry.label for entry in entries if isinstance(entry.label, int)]
    low, high = min(labels), max(labels)
    for entry, label in zip(entries, labels, strict=True):
        if not 0 <= label + offset < classes:
            if high - low >= classes:
                way_out = "check that they are this model's"
            elif offset and low >= 0 and high < classes:
                way_out = "they fit without --label-offset"
            else:
                fitting = -low if low + offset < 0 else classes - 1 - high
                way_out = f"if they start at {-fitting}, pass --label-offset {fitting}"
            shifted = f" with offset {offset}" if offset else ""
            raise BittrueError(
                f"{entry.place or entry.where}: label {label}{shifted} is outside the model's "
                f"{classes} classes (0..{classes - 1}).\nLabels here run from {low} to {high}; {way_out}."
            )


def _refuse_two_orders(dataset: Dataset, classes: int) -> None:
    """A model that was trained on the folders 0 to 11 with torchvision or Keras has 10 as its class 2."""
    folders = sorted({e.label for e in dataset.written.entries if isinstance(e.label, str) and not e.place})
    if len(folders) == classes and folders != sorted(folders, key=by_number):
        raise BittrueError(
            f"{dataset.source}: the model may have these class folders in the order of their numbers, or "
            f"sorted as text ({', '.join(folders[:4])}...) as torchvision and Keras do. Give --classes: the "
            "folders' names in the model's order, one a line."
        )


def _check_count(names: Sequence[str], classes: int, offset: int, origin: str) -> None:
    if names and len(names) + offset != classes:
        way_out = "Give --classes with every class of the model, one a line in its order"
        if classes - len(names) == 1 and classes > 10:
            way_out += "; or if the model's first class is a background, pass --label-offset 1"
        if len(names) == classes:
            way_out = f"With --label-offset {offset} they do not fit: leave it out"
        raise BittrueError(f"{origin} has {len(names)} classes, but the model has {classes}. {way_out}.")


def confirmed(ground_truth: GroundTruth[int], scores: NDArray[Any]) -> NDArray[Any]:
    """The labels as an array, unless the float model's `scores` show that they are not its classes."""
    classes, answers, count = np.array(ground_truth.labels), scores.argmax(axis=1), scores.shape[1]
    hits = {shift: float(np.mean(classes + shift == answers)) for shift in (0, 1, -1)}
    best = max(hits, key=hits.__getitem__)
    if classes.min() >= 0 and classes.max() < count and hits[0] >= max(hits[best] / 2, 0.1):
        return classes
    shifted = hits[best] > 2 * hits[0] and classes.min() + best >= 0 and classes.max() + best < count
    remedy = (
        f"Pass --label-offset {ground_truth.offset + best}"
        if shifted
        else "Check them, --classes and --preprocess"
    )
    low, high = classes.min() - ground_truth.offset, classes.max() - ground_truth.offset
    raise BittrueError(
        f"{ground_truth.dataset.source}: the labels run from {low} to {high}, and the float model, which has "
        f"{count} classes, matches {hits[0]:.0%} of them. {remedy}."
    )
